"""No geometry leads a compiled window outside its arrays. `.ci/sanitize` runs these under AddressSanitizer too."""

import itertools

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.cpu.native import _pooling

LIMIT = _pooling.LIMIT


def patches_by_indexing(images, axes, padding):
    """Shape (batch, down, across, taps down, taps across, channels)."""
    places = []
    for size, (taps, stride, dilation, before, outputs) in zip(images.shape[1:3], axes, strict=True):
        at = np.arange(outputs)[:, None] * stride - before + np.arange(taps) * dilation
        places.append(np.where((at >= 0) & (at < size), at, size))
    padded = np.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=padding)
    return padded[:, places[0][:, None, :, None], places[1][None, :, None, :]]


def random_cases():
    """Geometries that no padding would give, with windows partly or wholly outside the image."""
    random = np.random.default_rng(0)
    for _ in range(200):
        shape = (*random.choice([0, 1, 2, 3, 3, 5, 5], 3), random.choice([0, 1, 2, 3, 5, 8, 17]))
        options = [1, 2, 2, 3], [1, 1, 2, 3, LIMIT], [1], [0, 0, 0, 1, 1, 4, LIMIT], [0, 1, 2, 3, 3, 6]
        axes = [[int(random.choice(values)) for values in options] for _ in range(2)]
        yield random.integers(-9, 9, shape).astype(random.choice(["float32", "float64"])), axes


@pytest.mark.usefixtures("path")
def test_pooling_of_any_geometry_sees_only_the_image():
    for images, axes in random_cases():
        largest = patches_by_indexing(images, axes, -np.inf).max((3, 4))
        np.testing.assert_array_equal(_pooling.max_pool(images, axes), largest)
        seen = np.isfinite(largest)
        g = np.where(seen, largest, 0)
        np.testing.assert_array_equal(_pooling.max_pool_grad_grad(images, images, axes), g)
        assert np.vdot(_pooling.max_pool_grad(images, g, axes), images) == np.vdot(g, g)

        sums, areas = (patches_by_indexing(x, axes, 0).sum((3, 4)) for x in (images, np.ones_like(images)))
        means = sums / np.maximum(areas, 1)
        np.testing.assert_array_equal(_pooling.avg_pool(images, axes)[seen], means[seen])
        spread = _pooling.avg_pool_grad(g, images.shape, axes)
        assert np.vdot(spread, images) == pytest.approx(np.vdot(g, means), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("number", [-1, LIMIT + 1, 2**63 - 1, 2**64, None])
@pytest.mark.parametrize("place", range(5))
def test_a_number_out_of_range_is_refused(place, number):
    axis = [number if at == place else 1 for at in range(5)]
    with pytest.raises((ValueError, OverflowError, TypeError)):
        _pooling.max_pool(np.ones((1, 2, 2, 1)), [axis, [1] * 5])


@pytest.mark.parametrize(
    "shape", [(1, -1, 1, 1), (-1, 1, 1, 1), (1, 1, 1, -1), (1, LIMIT, LIMIT, LIMIT), (1, 1, 1)]
)
def test_a_gradient_of_an_impossible_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"negative|window|too big|unpack|more than"):
        _pooling.avg_pool_grad(np.ones((1, 1, 1, 1)), shape, [[1] * 5] * 2)


def with_gradients(f, *arrays):
    inputs = [tw.constant(array) for array in arrays]
    with tw.GradientTape() as tape:
        tape.watch(inputs)
        y = f(*inputs)
    return [result.numpy() for result in (y, *tape.gradient(y, inputs))]


@pytest.mark.parametrize("channels", [3, 16])
def test_the_largest_strides_dilations_and_windows_give_the_right_values(channels):
    x = np.random.default_rng(0).integers(-9, 9, (2, 3, 3, channels)).astype(np.float32)
    w = np.ones((3, 3, channels, channels), np.float32)
    sums = np.broadcast_to(x.sum(3, keepdims=True), x.shape)
    y, dx, _ = with_gradients(lambda x, w: tw.nn.conv2d(x, w, 1, "SAME", dilations=LIMIT // 2), x, w)
    np.testing.assert_array_equal(y, sums)
    np.testing.assert_array_equal(dx, channels)
    y, dx, _ = with_gradients(lambda x, w: tw.nn.conv2d(x, w, LIMIT, "VALID"), x, w)
    np.testing.assert_array_equal(y, sums.sum((1, 2), keepdims=True))
    np.testing.assert_array_equal(dx, channels)
    for pool, whole in (tw.nn.max_pool, np.max), (tw.nn.avg_pool, np.mean):
        y, dx = with_gradients(lambda x, pool=pool: pool(x, LIMIT, 1, "SAME"), x)
        np.testing.assert_allclose(y, np.broadcast_to(whole(x, (1, 2), keepdims=True), x.shape), rtol=1e-6)
        assert dx.sum() == pytest.approx(x.size)


@pytest.mark.parametrize("number", [0, -1, LIMIT + 1, 2**64, 1.5])
def test_attributes_out_of_range_are_invalid_arguments(number):
    x = tw.ones((1, 2, 2, 1))
    for call in [
        lambda: tw.nn.conv2d(x, tw.ones((1, 1, 1, 1)), [number], "SAME"),
        lambda: tw.nn.conv2d(x, tw.ones((1, 1, 1, 1)), 1, "SAME", dilations=[number]),
        lambda: tw.nn.max_pool(x, [number], 1, "SAME"),
        lambda: tw.nn.avg_pool(x, 1, [number], "SAME"),
    ]:
        with pytest.raises(tw.errors.InvalidArgumentError, match=rf"got \({number},\)"):
            call()


def test_padding_beyond_any_memory_is_resource_exhausted():
    padding = [[0, 0], [LIMIT // 2, 0], [LIMIT // 2, 0], [0, 0]]
    with pytest.raises(tw.errors.ResourceExhaustedError, match="Conv2D"):
        tw.nn.conv2d(tw.ones((1, 1, 1, 1)), tw.ones((1, 1, 1, 16)), 1, padding)


def test_every_mix_of_empty_axes_gives_zeros():
    for batch, height, taken, given in itertools.product([0, 2], [0, 3], [0, 16], [0, 16]):
        x, w = np.zeros((batch, height, 3, taken), np.float32), np.zeros((3, 3, taken, given), np.float32)
        results = with_gradients(lambda x, w: tw.nn.conv2d(x, w, 1, "SAME"), x, w)
        assert [r.shape for r in results] == [(batch, height, 3, given), x.shape, w.shape]
        assert not any(r.any() for r in results)
        for pool in tw.nn.max_pool, tw.nn.avg_pool:
            assert {r.shape for r in with_gradients(lambda x, pool=pool: pool(x, 2, 1, "SAME"), x)} == {
                x.shape
            }


@pytest.mark.parametrize("strides", [1, 2])
def test_both_precisions_agree_on_strided_tensors_of_every_small_size(strides):
    random = np.random.default_rng(0)
    for height, width, taps, padding in itertools.product([3, 4], [3, 7], [1, 2, 3], ["SAME", "VALID"]):
        x, w = (random.integers(-3, 3, shape) for shape in [(16, width, height, 2), (16, 16, taps, 3)])

        def convolve(x, w, padding=padding):
            return tw.nn.conv2d(tw.transpose(x), tw.transpose(w), strides, padding)

        single, double = (
            with_gradients(convolve, x.astype(t), w.astype(t)) for t in (np.float32, np.float64)
        )
        for actual, expected in zip(single, double, strict=True):
            np.testing.assert_array_equal(actual, expected)
