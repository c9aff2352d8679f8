"""No input crashes a compiled kernel. `.ci/sanitize` runs these again under AddressSanitizer."""

import contextlib
import importlib
import importlib.machinery
import inspect
import itertools
import pkgutil
from types import SimpleNamespace

import numpy as np
import pytest

from tapewatch.runtime.backends.cpu import native
from tapewatch.runtime.backends.cpu.native import (
    _attention,
    _chains,
    _channels,
    _cross_entropy,
    _extremes,
    _gates,
    _heap,
    _normalization,
    _paths,
    _pooling,
    _products,
    _recurrence,
    _softmax,
    _strided,
    _sums,
    _threads,
    _updates,
)

REFUSALS = (TypeError, ValueError, IndexError, OverflowError, MemoryError)
AXES = ((3, 2, 1, 1, 3), (2, 2, 1, 0, 2))  # Over images of 5 by 4.
IMAGES, POOLED = (2, 5, 4, 9), (2, 3, 2, 9)


def add_bias_in_place(x, bias):
    return _channels.add_bias_in_place(np.array(x, x.dtype.newbyteorder("="), order="C"), bias, True)


def scatter_add(rows, values):
    target = np.zeros((5, 3), np.float32 if values.itemsize == 4 else np.float64)
    _sums.scatter_add(target, rows, values)
    return target


def holder(array):
    """As much of a variable as an update looks at."""
    return SimpleNamespace(_array=array, _memory=SimpleNamespace(adopt=np.asarray))


def update(gradient, *state):
    group = tuple(holder(np.abs(x).astype(x.dtype.newbyteorder("="), order="C")) for x in state)
    _updates.apply((group,), (gradient,), holder(np.array(0)), 0.9, 0.1, 0.5, 0.5, 0.5)
    return np.array([member._array for member in group])


# For each compiled function, calls with the shapes of their arrays. A list stands for indices of that shape.
CALLS = {
    _channels.relu: [(_channels.relu, (3, 7))],
    _channels.relu_grad: [(_channels.relu_grad, (3, 7), (3, 7))],
    _channels.bias_add: [(_channels.bias_add, (2, 3, 11), (11,))],
    _cross_entropy.sparse_cross_entropy: [
        (_cross_entropy.sparse_cross_entropy, (2, 3, 5), [2, 3]),
        (_cross_entropy.sparse_cross_entropy, (2, 3, 5), [2, 3], (2, 3)),
    ],
    _products.matmul: [],  # It takes any dtype and many shapes, so it has tests of its own below.
    _products.product: [],
    _sums.total: [(_sums.total, (3, 700)), (lambda x: _sums.total(x, (0, 2), True, True), (300, 3, 5, 2))],
    _sums.squares: [(_sums.squares, (3, 700)), (lambda x: _sums.squares(x, 0, np.ones(())), (9, 600))],
    _sums.cumsum: [(_sums.cumsum, (3, 600)), (lambda x: _sums.cumsum(x, -1, True, True), (4, 7))],
    _sums.scatter_add: [(scatter_add, [9], (9, 3))],
    _sums.all_between: [],
    _updates.apply: [(update, *[(3, 7)] * count) for count in (2, 3, 4)],
    _pooling.max_pool: [(lambda x: _pooling.max_pool(x, AXES), IMAGES)],
    _pooling.max_pool_grad: [(lambda x, g: _pooling.max_pool_grad(x, g, AXES), IMAGES, POOLED)],
    _pooling.max_pool_grad_grad: [(lambda x, t: _pooling.max_pool_grad_grad(x, t, AXES), IMAGES, IMAGES)],
    _pooling.avg_pool: [(lambda x: _pooling.avg_pool(x, AXES), IMAGES)],
    _pooling.avg_pool_grad: [(lambda g: _pooling.avg_pool_grad(g, IMAGES, AXES), POOLED)],
    _channels.add_bias_in_place: [(add_bias_in_place, (2, 3, 11), (11,))],
    # These take no arrays, or have tests of their own in the files beside this one.
    **{f: [] for f in (_recurrence.forward, _recurrence.backward, _recurrence.Run)},
    **{f: [] for f in (_products.Plan, _softmax.softmax, _strided.SharedUfunc)},
    **{f: [] for f in (_attention.attention, _chains.Chain, _normalization._Job)},
    **{f: [] for f in (_strided.contiguous, _strided.copy_into, _strided.where, _extremes.extremes)},
    **{f: [] for module in (_gates, _normalization) for f in vars(module).values() if inspect.isbuiltin(f)},
    **{f: [] for module in (_heap, _paths, _threads) for f in vars(module).values() if inspect.isbuiltin(f)},
}
SUMMED = {shape for f in (_sums.total, _sums.squares, _sums.cumsum) for _, shape in CALLS[f]}
CASES = [
    pytest.param(call, shapes, dtype, id=f"{kernel.__name__}-{len(shapes)}-{dtype}")
    for kernel, calls in CALLS.items()
    for call, *shapes in calls
    for dtype in ["float32", "float64"]
]
each_case = pytest.mark.parametrize(("call", "shapes", "dtype"), CASES)


def arrays_of(shapes, dtype):
    random = np.random.default_rng(0)
    return [
        random.integers(0, 5, shape)
        if isinstance(shape, list)
        else random.standard_normal(shape).astype(dtype)
        for shape in shapes
    ]


def layouts(array):
    """The same values, laid out in memory in every awkward way."""
    yield np.repeat(array, 2, -1)[..., ::2]
    yield np.flip(np.flip(array).copy())
    yield np.asfortranarray(array)
    yield array.astype(array.dtype.newbyteorder())
    yield np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)  # Read-only.
    yield np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def replaced(arrays, index, value):
    return [*arrays[:index], value, *arrays[index + 1 :]]


def test_every_compiled_kernel_has_a_case():
    modules = [
        importlib.import_module(f"{native.__name__}.{m.name}") for m in pkgutil.iter_modules(native.__path__)
    ]
    compiled = [m for m in modules if isinstance(m.__loader__, importlib.machinery.ExtensionFileLoader)]
    functions = {f for m in compiled for f in vars(m).values() if getattr(f, "__module__", "") == m.__name__}
    assert functions == set(CALLS)


@each_case
def test_the_layout_of_an_input_changes_nothing_and_no_input_is_written(call, shapes, dtype):
    arrays = arrays_of(shapes, dtype)
    expected = call(*arrays)
    for index, array in enumerate(arrays):
        for variant in layouts(array):
            np.testing.assert_array_equal(call(*replaced(arrays, index, variant)), expected, strict=True)
        repeated = np.broadcast_to(array.flat[0], array.shape)
        np.testing.assert_array_equal(
            *(call(*replaced(arrays, index, x)) for x in (repeated, repeated.copy()))
        )
    for array, original in zip(arrays, arrays_of(shapes, dtype), strict=True):
        np.testing.assert_array_equal(array, original)


@each_case
def test_an_input_of_another_shape_is_refused_unless_it_is_the_only_one(call, shapes, dtype):
    arrays = arrays_of(shapes, dtype)
    for index, array in enumerate(arrays):
        for shape in [(), (0,), (1,), (0,) * array.ndim, (*array.shape, 0), (*array.shape[:-1], 2)]:
            with contextlib.suppress(*REFUSALS) if len(arrays) == 1 else pytest.raises(REFUSALS):
                call(*replaced(arrays, index, np.ones(shape, array.dtype)))


@each_case
def test_an_input_of_another_kind_is_refused(call, shapes, dtype):
    arrays = arrays_of(shapes, dtype)
    for index, array in enumerate(arrays):
        takes_complex = len(arrays) == 1 and shapes[0] in SUMMED
        for wrong in (array.astype("U1" if takes_complex else np.complex128), array.astype(object), "text"):
            with pytest.raises((*REFUSALS, AttributeError)):
                call(*replaced(arrays, index, wrong))
        for narrow in (np.int8, np.float16, np.float32):  # These may be widened, but never read as they are.
            with contextlib.suppress(*REFUSALS):
                call(*replaced(arrays, index, array.astype(narrow)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32"])
@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)))
def test_a_product_of_whole_numbers_equals_numpys(dtype, flags):
    for rows, inner, columns in [*itertools.product([0, 1, 2, 9], repeat=3), (128, 64, 128), (128, 65, 128)]:
        shapes = (rows, inner)[:: -1 if flags[0] else 1], (inner, columns)[:: -1 if flags[1] else 1]
        a, b = ((10 * x).round().astype(dtype) for x in arrays_of(shapes, "float64"))
        for x, y in [
            (a, b),
            *((x, b) for x in layouts(a)),
            *((a, y) for y in (*layouts(b), b.real.astype("f8"))),
        ]:
            expected = (x.T if flags[0] else x) @ (y.T if flags[1] else y)
            np.testing.assert_array_equal(_products.matmul(x, y, *flags), expected, strict=True)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (4, 3), (0, 3), (3, 3, 3)])
def test_a_product_of_unfit_shapes_is_refused(shape):
    with pytest.raises(ValueError, match=r"matrices|inner sizes"):
        _products.matmul(np.ones((3, 3)), np.ones(shape))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_sums_take_every_term_once_whatever_the_shape_and_axes(dtype):
    random = np.random.default_rng(0)
    for _ in range(150):
        shape = random.choice([0, 1, 1, 2, 3, 5, 17, 257, 515, 2050], random.integers(5))
        if shape.prod() > 600_000:
            continue
        x = random.integers(-3, 4, shape).astype(dtype) * (1 + 2j if "complex" in dtype else 1)
        x = np.asarray(x)  # Small whole numbers, whose sums are exact in any order.
        axes = tuple(random.permutation(x.ndim)[: random.integers(x.ndim + 1)].tolist())
        np.testing.assert_array_equal(_sums.total(x, axes), x.sum(axes), strict=True)
        centers = np.asarray(x.sum(axes, keepdims=True))
        distances = x.astype(complex) - centers
        expected = (distances.real**2 + distances.imag**2).sum(axes, keepdims=True)
        np.testing.assert_array_equal(_sums.squares(x, axes, centers), expected, strict=True)
        for axis in axes[:1]:
            backward = np.flip(np.flip(x, axis).cumsum(axis), axis)
            np.testing.assert_array_equal(_sums.cumsum(x, axis), x.cumsum(axis), strict=True)
            np.testing.assert_array_equal(_sums.cumsum(x, axis, True, True), backward - x, strict=True)


@pytest.mark.parametrize("axis", [2, -3, 64, 2**64, (0, 0), (1, -1), 0.0, True, "0", [0], ((0,),)])
def test_sums_refuse_a_bad_axis(axis):
    for kernel in (_sums.total, _sums.squares, _sums.cumsum):
        with pytest.raises((*REFUSALS, AttributeError)):
            kernel(np.ones((2, 3)), axis)


def test_squares_refuse_centers_that_differ_within_a_sum():
    with pytest.raises(ValueError, match="broadcast"):
        _sums.squares(np.ones((2, 3)), 1, np.ones((2, 3)))


def test_bounds_are_checked_for_every_value_and_fail_for_nan():
    assert _sums.all_between(np.arange(1.0, 9)[::2], 0, 8)
    assert not any(_sums.all_between(np.array([1, 1, last]), 0, 8) for last in (0, 8, np.nan))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (2**40, 0), (0, 2**20)])
def test_empty_inputs_give_empty_or_zero_results(shape):
    x = np.empty(shape, np.float32)
    results = _channels.relu(x), _channels.relu_grad(x, x), _softmax.softmax(x), update(x, x, x, x)[0]
    assert {y.shape for y in (*results, _channels.bias_add(x, np.ones(shape[1], np.float32)))} == {shape}
    np.testing.assert_array_equal(_sums.total(x, 0), np.zeros(shape[1], np.float32), strict=True)
    assert np.isnan(_sums.total(x, average=True))
    assert _cross_entropy.sparse_cross_entropy(x[:0], np.empty(0, int)).shape == (0,)


@pytest.mark.parametrize("index", [-1, 5, 2**31, 2**62, 2**63 - 1, -(2**63)])
def test_indices_outside_their_array_are_refused(index):
    with pytest.raises(IndexError, match=f"label {index} of example 1"):
        _cross_entropy.sparse_cross_entropy(np.ones((2, 5)), np.array([0, index]))
    with pytest.raises(IndexError, match=f"row {index} is outside"):
        scatter_add(np.array([0, index]), np.ones((2, 3)))


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda out: _channels.add_bias_in_place(out, np.ones(16, np.float32), True), (7, 16)),
        (lambda out: _sums.scatter_add(out, np.array([1]), np.ones((1, 16), np.float32)), (7, 16)),
    ],
)
def test_a_target_that_cannot_be_written_in_place_is_refused(call, shape):
    target = np.zeros(shape, np.float32)
    for variant in (
        *layouts(target),
        target.astype(np.float16),
        target[..., 1:].copy(),
        target.ravel(),
        None,
    ):
        with pytest.raises(REFUSALS):
            call(variant)


def test_an_update_with_unfit_state_is_refused_and_writes_nothing():
    gradient, weight, counter = np.ones((3, 7)), holder(np.zeros((3, 7))), holder(np.array(0))
    strided, backward, fortran, swapped, _, misaligned = layouts(gradient)
    unfit = [(holder(x),) for x in (strided, backward, fortran, swapped, misaligned, None, [1.0])]
    for group in [*unfit, (), (weight,) * 4, None, [weight]]:
        with pytest.raises(REFUSALS):
            _updates.apply(((weight,), group), (gradient, gradient), counter, 1, 1)
    for groups, gradients in [(((weight,),), ()), ((), (gradient,)), (((weight,),), (None,))]:
        with pytest.raises(REFUSALS):
            _updates.apply(groups, gradients, counter, 1, 1)
    assert not weight._array.any()
    assert counter._array == 0
