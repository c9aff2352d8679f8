"""Copies, ufuncs and vectorized functions, on every instruction set. `.ci/sanitize` runs these too."""

import math

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.cpu.native import _channels, _functions, _softmax, _strided

pytestmark = pytest.mark.usefixtures("path")


def random_shape(random):
    while True:
        shape = random.choice([1, 1, 2, 3, 5, 16, 17, 47, 130, 600, 40_001], random.integers(5)).tolist()
        if math.prod(shape) < 150_000:
            return shape


def random_view(random, shape, dtype):
    """Values that broadcast to the shape, with their axes in any order in memory, some sliced and some backward."""
    shape = [1 if random.random() < 0.2 else size for size in shape[random.choice([0, 0, 0, 1]) :]]
    order = random.permutation(len(shape)) if random.random() < 0.4 else np.arange(len(shape))
    steps = random.choice([1] * 9 + [2, -1], len(shape)).tolist()
    stored = random.integers(1, 99, [shape[axis] * abs(steps[axis]) for axis in order], np.int8)
    return np.asarray(stored, dtype).transpose(np.argsort(order))[
        (*(slice(None, None, s) for s in steps), ...)
    ]


def test_a_copy_between_any_strides_equals_numpys_and_writes_nothing_else(set_threads):
    random = np.random.default_rng(0)
    set_threads(3)
    for _ in range(300):
        shape, dtype = random_shape(random), random.choice(["f4", "f4", "f8", "i4", "u1", "c8"])
        source = random_view(random, shape, dtype)
        copy = _strided.contiguous(source)
        assert copy.flags.c_contiguous
        assert np.array_equal(copy, source)
        frames = [np.zeros([*shape[:-1], *(size + 2 for size in shape[-1:])], dtype) for _ in range(2)]
        inside = (..., slice(1, -1))[: len(shape) + 1]
        frames[0][inside] = source
        _strided.copy_into(frames[1][inside], source)
        assert np.array_equal(*frames)


def test_a_copy_keeps_every_bit():
    bits = np.array([[0x7F800001], [0x80000000], [0xFFC00123]], np.uint32)  # NaNs and -0.
    for source in (bits, np.tile(bits, 20), np.asfortranarray(np.tile(bits, 20))):
        copied = _strided.copy_into(np.empty((3, 20), np.float32), source.view(np.float32))
        np.testing.assert_array_equal(copied.view(np.uint32), np.tile(bits, 20))


@pytest.mark.parametrize(
    "target", [np.empty((3, 4)), np.empty(5), np.broadcast_to(np.empty(5), (3, 5)), None]
)
def test_a_copy_to_an_unfit_target_is_refused(target):
    with pytest.raises((ValueError, TypeError)):
        _strided.copy_into(target, np.ones((3, 5)))


def test_a_shared_ufunc_equals_numpys_for_any_broadcast(set_threads):
    random = np.random.default_rng(0)
    set_threads(3)
    for _ in range(300):
        ufunc = random.choice([np.subtract, np.divide, np.less, np.sqrt, _functions.tanh])
        shape, dtype = random_shape(random), random.choice(["f4", "f4", "f8"])
        inputs = [random_view(random, shape, dtype) for _ in range(ufunc.nin)]
        expected, shared = ufunc(*inputs), _strided.SharedUfunc(ufunc)
        assert np.array_equal(actual := shared(*inputs), expected)
        assert actual.dtype == expected.dtype
        if (inputs[0].shape, inputs[0].dtype) == (expected.shape, expected.dtype):
            donor = inputs[0].copy()
            assert shared(donor, *inputs[1:], donor) is donor
            assert np.array_equal(donor, expected)


def test_a_choice_equals_numpys_for_any_broadcast(set_threads):
    random = np.random.default_rng(0)
    set_threads(3)
    for _ in range(200):
        shape, dtype = random_shape(random), random.choice(["f4", "f4", "f8", "i8", "u1"])
        flags = random_view(random, shape, np.int8)
        flags &= 1
        inputs = flags.view(bool), random_view(random, shape, dtype), random_view(random, shape, dtype)
        assert np.array_equal(_strided.where(*inputs), np.where(*inputs))
    with pytest.raises(ValueError, match="broadcast"):
        _strided.where(np.ones(2, bool), np.ones(3), np.ones(3))


def test_extremes_along_any_axes_equal_numpys_and_keep_nan(set_threads):
    random = np.random.default_rng(0)
    set_threads(3)
    for shape in [(70, 9, 131), (3, 5000, 2), (4099, 17, 1), (2, 1, 40_001)]:
        x = random.standard_normal(shape).astype(random.choice(["f4", "f8"]))
        x.flat[random.integers(x.size, size=9)] = [np.nan, np.inf, -np.inf] * 3
        for axis in (0, 1, -1, (0, 1), (2, 1), (0, 2)):
            np.testing.assert_array_equal(tw.reduce_max(x, axis), x.max(axis), strict=True)
            np.testing.assert_array_equal(
                tw.reduce_min(x, axis, True), x.min(axis, keepdims=True), strict=True
            )


def test_a_power_has_the_signs_and_special_values_of_c():
    values = [
        0.0,
        0.5,
        1,
        2,
        3,
        2.5,
        1e-45,
        2**23 - 0.5,
        2**23 + 1,
        2**24 - 1,
        2**24 + 2,
        3e38,
        np.inf,
        np.nan,
    ]
    x = np.float32(values + [-value for value in values])
    with np.errstate(all="ignore"):
        grid = [each.ravel() for each in np.meshgrid(x, x)]
        expected, actual = np.power(*grid, dtype=np.float64).astype(np.float32), _functions.power(*grid)
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-44)
    np.testing.assert_array_equal(*(np.signbit(z[~np.isnan(expected)]) for z in (actual, expected)))


def test_gradients_of_activations_for_any_layout():
    y, g = np.random.default_rng(0).random((2, 3, 37), np.float32)
    for a, b in [(y, g), (y[:, ::2], g[:, ::-2]), (y, g[0, 0])]:
        np.testing.assert_array_equal(_functions.tanh_grad(a, b), b * (1 - a * a), strict=True)
        np.testing.assert_array_equal(_functions.sigmoid_grad(a, b), b * a * (1 - a), strict=True)


def test_a_shared_ufunc_leaves_other_inputs_to_numpy():
    add, x = _strided.SharedUfunc(np.add), np.arange(6.0).reshape(2, 3)
    for y in (x.astype("f4"), x.astype(int), x.astype(">f8"), 2.0, np.empty((0, 2, 3))):
        np.testing.assert_array_equal(add(x, y), x + y, strict=True)
    for arguments in [(x, x.T), (x, x, np.empty(3)), (x,), (x, None)]:
        with pytest.raises((ValueError, TypeError)):
            add(*arguments)


def test_large_ops_that_copy_equal_numpys(set_threads):
    set_threads(2)
    x = np.arange(7 * 90 * 130, dtype=np.float32).reshape(7, 90, 130)
    turned = tw.transpose(x, [2, 0, 1])
    np.testing.assert_array_equal(tw.reshape(turned, [-1]), x.transpose(2, 0, 1).ravel())
    np.testing.assert_array_equal(tw.broadcast_to(x[:, :1], x.shape), np.broadcast_to(x[:, :1], x.shape))
    for axis in (0, 1, -1):
        parts = [x, x.take([], axis), x.take([2, 1], axis)]
        np.testing.assert_array_equal(tw.concat(parts, axis), np.concatenate(parts, axis))
    with pytest.raises(tw.errors.InvalidArgumentError, match="Concat"):
        tw.concat([x, x[:1]], 1)


EXACT = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_function_is_right_to_a_few_units_in_the_last_place(name):
    everywhere = np.arange(0, 2**32, 214_741, np.uint32).view(np.float32)
    special = np.float32([0, -0.0, 1, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9, 10.05, 1e-45])
    x = np.concatenate(
        [everywhere, special, *(np.linspace(-end, end, 9999, dtype="f4") for end in (11, 110))]
    )
    with np.errstate(all="ignore"):
        actual, exact = getattr(_functions, name)(x), EXACT[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        assert (np.abs(actual - exact) / np.spacing(np.abs(rounded)))[finite].max() < 6
        np.testing.assert_array_equal(actual[~finite], rounded[~finite])
        np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
        np.testing.assert_array_equal(getattr(_functions, name)(x[::-3]), actual[::-3])
        np.testing.assert_allclose(getattr(_functions, name)(x.astype(np.float64)), exact, 1e-14, 1e-300)


@pytest.mark.parametrize("width", [1, 2, 7, 16, 17, 100, 513, 20_001])
def test_softmax_of_any_width_with_masks_and_nan(width, set_threads):
    set_threads(3)
    x = 5 * np.random.default_rng(0).standard_normal((max(40_000 // width, 5), width), np.float32)
    x[0, 1:], x[1, -1], x[2], x[3, 0] = -np.inf, np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        shifted = x.astype(np.float64) - x.max(1, keepdims=True)
        expected = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    np.testing.assert_allclose(_softmax.softmax(x, True), expected, 1e-6, 1e-6)
    np.testing.assert_allclose(_softmax.softmax(np.asfortranarray(x)), np.exp(expected), 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_biases_and_relu_for_any_number_of_channels(dtype, set_threads):
    random = np.random.default_rng(0)
    set_threads(3)
    for rows, channels in [(1, 1), (70_001, 1), (5, 3), (4001, 21), (300, 63), (600, 64), (2, 33_001)]:
        x, bias = (random.standard_normal(shape).astype(dtype) for shape in [(rows, channels), channels])
        x[-1, -1] = np.nan
        np.testing.assert_array_equal(_channels.bias_add(x, bias), x + bias)
        np.testing.assert_array_equal(_channels.relu(x), np.maximum(x, 0))
        np.testing.assert_array_equal(_channels.relu_grad(x + 1, x), np.where(x > 0, x + 1, 0))
        np.testing.assert_array_equal(
            _channels.add_bias_in_place(x.copy(), bias, True), np.maximum(x + bias, 0)
        )
