"""Products and convolutions on odd shapes, on every instruction set. `.ci/sanitize` runs these too.

The values are small whole numbers, whose sums are exact in any order.
"""

import itertools

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.cpu.native import _paths, _products

SIZES = [0, 1, 1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 49, 64, 65, 100, 129, 257, 321, 700]
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def whole(random, shape, dtype=np.float32):
    return random.integers(-3, 4, shape).astype(dtype)


def laid_out(random, shape, dtype):
    """Contiguous, transposed, a slice of a wider array, backward, or with gaps along both axes."""
    *batch, rows, columns = shape
    return [
        lambda: whole(random, shape, dtype),
        lambda: whole(random, (*batch, columns, rows), dtype).mT,
        lambda: whole(random, (*batch, rows, columns + 3), dtype)[..., 1:-2],
        lambda: whole(random, shape, dtype)[..., ::-1, :],
        lambda: whole(random, (*batch, 2 * rows, 2 * columns), dtype)[..., ::2, ::2],
    ][random.choice([0, 0, 1, 1, 2, 3, 4])]()


@each_dtype
@pytest.mark.usefixtures("path")
def test_matrices_of_any_size_and_layout(dtype, set_threads):
    random = np.random.default_rng(0)
    long = [(3, 9001, 5), (70, 5000, 66), (600, 4200, 260), (1600, 9, 20), (1, 3000, 1), (77, 1100, 1)]
    for rows, depth, columns in [*random.choice(SIZES, (150, 3)), *long]:
        set_threads(random.choice([1, 3]))
        a, b = laid_out(random, (rows, depth), dtype), laid_out(random, (depth, columns), dtype)
        np.testing.assert_array_equal(_products.product(a, b), a.copy() @ b.copy(), strict=True)


@pytest.mark.usefixtures("path")
def test_batches_broadcast_along_any_axes(set_threads):
    random = np.random.default_rng(0)
    set_threads(3)
    for _ in range(150):
        batch, (rows, columns) = random.integers(1, 4, random.integers(7)), random.choice([1, 2, 9, 35], 2)
        depth = random.choice([0, 1, 3, 20, 1100 if len(batch) < 3 else 5])
        own = [
            [random.choice([size, size, 1]) for size in batch[random.choice([0, 0, 1, 9]) :]] for _ in "ab"
        ]
        a = laid_out(random, (*own[0], rows, depth), np.float32)
        b = laid_out(random, (*own[1], depth, columns), np.float32)
        np.testing.assert_array_equal(_products.product(a, b), a @ b, strict=True)


def test_batches_that_do_not_broadcast_are_refused():
    with pytest.raises(ValueError, match="batches"):
        _products.product(np.ones((2, 3, 3)), np.ones((3, 3, 3)))


@pytest.mark.usefixtures("path")
def test_nan_and_infinity_reach_their_row_and_column_alone():
    a, b = np.ones((19, 40), np.float32), np.ones((40, 21), np.float32)
    a[18, 39], b[0, 20] = np.inf, np.nan
    expected = np.full((19, 21), 40, np.float32)
    expected[18], expected[:, 20] = np.inf, np.nan
    for x, y in itertools.product([a, np.asfortranarray(a)], [b, np.asfortranarray(b)]):
        np.testing.assert_array_equal(_products.product(x, y), expected)


@pytest.mark.parametrize("shape", [(300, 700, 333), (40, 20_000, 50), (500, 5000, 400), (3000, 600, 1)])
def test_neither_threads_nor_transposes_change_a_bit_of_a_product(shape, set_threads):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(each, np.float32) for each in (shape[:2], shape[1:]))
    set_threads(1)
    expected = _products.product(a, b)
    for count in (2, 7):
        set_threads(count)
        np.testing.assert_array_equal(_products.product(a, b), expected)
        np.testing.assert_array_equal(_products.product(a, np.asfortranarray(b)), expected)


def convolution_by_taps(x, w, g, strides, dilations, pads):
    """The result and both gradients, one tap of one group at a time."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)])
    y, dx, dw = np.zeros_like(g), np.zeros_like(padded), np.zeros_like(w)
    taken, groups = w.shape[2], x.shape[3] // w.shape[2]
    given = w.shape[3] // groups
    for i, j, group in np.ndindex(*w.shape[:2], groups):
        places = (
            slice(tap * gap, tap * gap + (count - 1) * stride + 1, stride)
            for tap, gap, count, stride in zip((i, j), dilations, g.shape[1:3], strides, strict=True)
        )
        seen = (slice(None), *places, slice(group * taken, (group + 1) * taken))
        own = slice(group * given, (group + 1) * given)
        y[..., own] += padded[seen] @ w[i, j, :, own]
        dx[seen] += g[..., own] @ w[i, j, :, own].T
        dw[i, j, :, own] = np.tensordot(padded[seen], g[..., own], [(0, 1, 2)] * 2)
    (top, _), (left, _) = pads
    return y, dx[:, top : top + x.shape[1], left : left + x.shape[2]], dw


def check_convolution(random, image, window, channels, strides, dilations, pads, dtype):
    groups, taken, given = channels
    x = whole(random, (*image, groups * taken), dtype)
    w = whole(random, (*window, taken, groups * given), dtype)
    inputs = [tw.constant(x), tw.constant(w)]
    with tw.GradientTape() as tape:
        tape.watch(inputs)
        y = tw.nn.conv2d(*inputs, strides, [[0, 0], *pads, [0, 0]], dilations=dilations)
    g = whole(random, tuple(y.shape), dtype)
    actual = [y, *tape.gradient(y, inputs, tw.constant(g))]
    for ours, expected in zip(actual, convolution_by_taps(x, w, g, strides, dilations, pads), strict=True):
        np.testing.assert_array_equal(ours.numpy(), expected, strict=True)


@each_dtype
@pytest.mark.usefixtures("path")
def test_convolutions_of_any_geometry_and_grouping(dtype):
    random = np.random.default_rng(0)
    groupings = [(1, 1, 1), (1, 3, 20), (1, 17, 5), (1, 50, 67), (2, 3, 5), (3, 2, 1), (19, 1, 1), (3, 1, 2)]
    for _ in range(90):
        window, strides, dilations = (random.choice([1, 1, 2, 3, 3, most], 2).tolist() for most in (5, 4, 6))
        window[1] = int(random.choice([window[1]] * 9 + [17]))
        pads = random.choice([0, 0, 1, 1, 2, 9], (2, 2)).tolist()
        least = [
            (taps - 1) * gap + 1 - sum(both) for taps, gap, both in zip(window, dilations, pads, strict=True)
        ]
        image = random.integers(1, 4), *(max(size, 1) + random.integers(8) for size in least)
        channels = groupings[random.integers(len(groupings))]
        check_convolution(random, image, window, channels, strides, dilations, pads, dtype)


@pytest.mark.parametrize("channels", [(1, 3, 21), (1, 130, 70), (2, 24, 9), (300, 1, 1)])
@pytest.mark.parametrize("image", [(7, 27, 25), (40, 6, 5)])
def test_convolutions_that_are_shared_among_threads(image, channels, set_threads):
    set_threads(3)
    for strides in ([1, 1], [2, 2]):
        random, pads = np.random.default_rng(0), [[1, 1], [1, 1]]
        check_convolution(random, image, (3, 3), channels, strides, [1, 1], pads, np.float32)


def test_a_plan_refuses_what_reaches_outside_its_arrays():
    def grid(count, a=0, b=0, out=0):
        return [1, 1, count, 0, 0, a, 0, 0, b, 0, 0, out]

    numbers = [0, 0, 0, *grid(1), *grid(2, a=3, out=4), *grid(3, a=1, b=4), 4, 0, 1]
    shapes = (2, 3), (3, 4), (2, 4)
    plan, a, b = _products.Plan([numbers], *shapes), np.arange(6.0).reshape(2, 3), np.ones((3, 4))
    np.testing.assert_array_equal(plan.run(a, b), a @ b)
    for at in [0, 1, 2, *(at for at, number in enumerate(numbers) if number > 1), 40, 41]:
        for wrong in (numbers[at] + 2, -1, 2**62):
            with pytest.raises(ValueError, match="a product"):
                _products.Plan([[*numbers[:at], wrong, *numbers[at + 1 :]]], *shapes)
    for operands in [(a.T, b), (a, b[:2]), (a.astype("f4"), b), (a.astype(int), b), (None, b)]:
        with pytest.raises((ValueError, TypeError)):
            plan.run(*operands)


def test_an_instruction_set_that_the_processor_lacks_is_refused():
    with pytest.raises(ValueError, match="not in"):
        _paths.use("avx1024")
    assert _paths.current() == _paths.available()[-1]
