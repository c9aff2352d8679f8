"""Convolution and pooling, against TensorFlow and at their edges."""

import itertools
import tracemalloc

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff.checker import check_gradients

STRIDES = [1, 2, (1, 3), (1, 3, 2, 1)]
PADDINGS = ["SAME", "VALID"]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def value_and_gradients(library, f, arrays):
    inputs = [library.constant(array) for array in arrays]
    with library.GradientTape() as tape:
        tape.watch(inputs)
        y = f(library.nn, *inputs)
    weights = library.constant(normal(*y.shape, dtype=arrays[0].dtype))
    return [result.numpy() for result in (y, *tape.gradient(y, inputs, weights))]


def assert_agree(tf, f, *arrays):
    ours, theirs = (value_and_gradients(library, f, arrays) for library in (tw, tf))
    for actual, expected in zip(ours, theirs, strict=True):
        tolerance = 50 * np.finfo(expected.dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize(("strides", "padding"), list(itertools.product(STRIDES, PADDINGS)))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_convolution_agrees_with_tensorflow(tf, strides, padding, dtype):
    for filters in [(3, 3, 1, 16), (3, 3, 16, 32), (2, 4, 16, 5), (1, 1, 3, 2), (5, 1, 2, 48), (2, 2, 1, 1)]:
        x = normal(3, 7, 8, filters[2], dtype=dtype)
        assert_agree(tf, lambda nn, x, w: nn.conv2d(x, w, strides, padding), x, normal(*filters, dtype=dtype))


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize(
    ("padding", "dilations"),
    [
        ("SAME", 2),
        ("VALID", (3, 1)),
        ([[0, 0], [1, 0], [4, 2], [0, 0]], 1),
        ([[0, 0], [9, 9], [0, 1], [0, 0]], 1),
    ],
)
def test_dilations_and_explicit_padding_agree_with_tensorflow(tf, channels, padding, dilations):
    x, w = normal(2, 9, 8, channels), normal(3, 2, channels, channels)
    assert_agree(tf, lambda nn, x, w: nn.conv2d(x, w, 1, padding, dilations=dilations), x, w)


@pytest.mark.parametrize("shape", [(23, 14, 14, 16), (2, 61, 47, 32), (3, 2, 1, 16)])
def test_blocks_of_any_size_join_up(tf, shape):
    assert_agree(tf, lambda nn, x, w: nn.conv2d(x, w, 1, "SAME"), normal(*shape), normal(3, 3, shape[3], 32))


@pytest.mark.parametrize(("strides", "padding"), list(itertools.product([1, 2], PADDINGS)))
def test_grouped_convolution_agrees_with_tensorflow(tf, strides, padding):
    def by_group(nn, x, w):  # TensorFlow has no gradient of a grouped convolution on the CPU.
        if nn is tw.nn:
            return nn.conv2d(x, w, strides, padding)
        pairs = zip(tf.split(x, 3, 3), tf.split(w, 3, 3), strict=True)
        return tf.concat([nn.conv2d(*pair, strides, padding) for pair in pairs], 3)

    x, w = normal(2, 7, 8, 6), normal(3, 2, 2, 15)
    assert_agree(tf, by_group, x, w)
    np.testing.assert_allclose(by_group(tw.nn, x, w), tf.nn.conv2d(x, w, strides, padding), atol=1e-5)


@pytest.mark.parametrize(("stride", "dilations"), [(1, None), (2, None), (1, [2, 3])])
@pytest.mark.parametrize(("multiplier", "padding"), list(itertools.product([1, 3], PADDINGS)))
def test_depthwise_convolution_agrees_with_tensorflow(tf, stride, dilations, multiplier, padding):
    def depthwise(nn, x, w):
        return nn.depthwise_conv2d(x, w, [1, stride, stride, 1], padding, dilations=dilations)

    assert_agree(tf, depthwise, normal(2, 9, 8, 19), normal(3, 2, 19, multiplier))


def test_grouped_and_depthwise_layers_have_the_weights_and_results_of_keras(tf):
    x = normal(2, 6, 5, 6)
    for name, options in [
        ("Conv2D", {"filters": 9, "groups": 3}),
        ("DepthwiseConv2D", {"depth_multiplier": 2}),
    ]:
        ours, theirs = (
            getattr(library, name)(kernel_size=3, padding="same", activation="relu", **options)
            for library in (tw.nn, tf.keras.layers)
        )
        ours(x), theirs.build(x.shape)
        ours.bias.assign(normal(*ours.bias.shape))
        theirs.set_weights([ours.kernel.numpy(), ours.bias.numpy()])
        np.testing.assert_allclose(ours(x), tf.keras.ops.convert_to_numpy(theirs(x)), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tw.nn.conv2d(x, tw.ones((1, 1, 2, 4)), 1, "SAME"), "3 groups cannot share 4 outputs"),
        (lambda x: tw.nn.conv2d(x, tw.ones((1, 1, 4, 4)), 1, "SAME"), "has 6 channels, but filters"),
        (lambda x: tw.nn.depthwise_conv2d(x, tw.ones((1, 1, 3, 2)), 1, "SAME"), "differ in their channels"),
        (lambda x: tw.nn.Conv2D(4, 1, groups=3), "3 groups cannot share 4 filters"),
        (lambda x: tw.nn.Conv2D(4, 1, groups=4)(x), "4 groups cannot share the channels"),
    ],
)
def test_groups_that_do_not_divide_the_channels_are_refused(call, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        call(tw.ones((1, 2, 2, 6)))


@pytest.mark.parametrize(("strides", "padding"), list(itertools.product(STRIDES, PADDINGS)))
@pytest.mark.parametrize("pool", ["max_pool2d", "avg_pool2d", "max_pool", "avg_pool"])
def test_pooling_agrees_with_tensorflow(tf, pool, strides, padding):
    for ksize, channels in [(2, 16), (3, 11), ((1, 4), 1), ((1, 7, 2, 1), 8)]:
        x = normal(2, 7, 8, channels)
        assert_agree(tf, lambda nn, x, ksize=ksize: getattr(nn, pool)(x, ksize, strides, padding), x)


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda x, w: tw.nn.conv2d(x, w, (2, 1), "SAME", dilations=(1, 2)), [(2, 4, 3, 2), (3, 2, 2, 3)]),
        (lambda x, w: tw.nn.conv2d(x, w, 2, "SAME"), [(1, 3, 3, 4), (2, 2, 2, 6)]),
        (lambda x, w: tw.nn.depthwise_conv2d(x, w, 1, "SAME"), [(1, 3, 3, 2), (2, 2, 2, 2)]),
        (lambda x: tw.nn.max_pool(x, 3, 2, "SAME"), [(2, 4, 5, 9)]),
        (lambda x: tw.nn.avg_pool(x, 3, 2, "SAME"), [(2, 4, 5, 9)]),
    ],
)
def test_third_derivatives_hold_in_every_mix_of_modes(f, shapes):
    check_gradients(
        lambda *xs: tw.nn.tanh(0.3 * f(*xs)), [normal(*s, dtype=np.float64) for s in shapes], order=3
    )


def pooled_with_derivatives(x):
    """The maximum of a single window, its gradient, and the position from which its tangent is taken."""
    x = tw.constant(x)
    positions = np.broadcast_to(np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1), x.shape)
    with tw.autodiff.ForwardAccumulator(x, positions) as forward, tw.GradientTape() as tape:
        tape.watch(x)
        y = tw.nn.max_pool2d(x, 2, 2, "VALID")
    return y.numpy().ravel(), tape.gradient(y, x).numpy().reshape(4, -1), forward.jvp(y).numpy().ravel()


@pytest.mark.parametrize(
    ("window", "winner"),
    [
        ([np.nan, 1, 2, 3], 0),
        ([1, np.inf, np.nan, 3], 2),
        ([1, np.nan, 2, np.nan], 1),
        ([3, 2, 1, np.nan], 3),
        ([1, 5, 5, 5], 1),
        ([-np.inf] * 4, 0),
    ],
)
def test_the_first_nan_or_else_the_first_largest_value_wins(window, winner):
    x = np.tile(np.float32(window).reshape(1, 2, 2, 1), 9)  # A vector of channels, and one more.
    y, gradient, position = pooled_with_derivatives(x)
    np.testing.assert_array_equal(y, window[winner])
    np.testing.assert_array_equal(gradient, np.tile(np.eye(4)[winner][:, None], 9))
    np.testing.assert_array_equal(position, winner)


@pytest.mark.parametrize("channels", [3, 16])
def test_a_nan_reaches_exactly_the_outputs_that_see_it(channels):
    x = normal(2, 5, 5, 1)
    x[0, 4, 4] = np.nan
    expected = np.zeros((2, 5, 5, channels), bool)
    expected[0, 3:, 3:] = True
    y = tw.nn.conv2d(x, np.zeros((3, 3, 1, channels), np.float32), 1, "SAME")
    np.testing.assert_array_equal(np.isnan(y.numpy()), expected)


@pytest.mark.parametrize("channels", [8, 16])
def test_convolution_needs_no_temporary_that_grows_with_the_batch(channels):
    x, w = tw.constant(normal(256, 14, 14, channels)), tw.constant(normal(3, 3, channels, channels))
    tw.nn.conv2d(x[:1], w, 1, "SAME")  # The first convolution reserves a block that it never touches.
    with tw.GradientTape() as tape:
        tape.watch([x, w])
        tracemalloc.start()
        try:
            y = tw.nn.conv2d(x, w, 1, "SAME")
            with tape.stop_recording():
                tape.gradient(y, [x, w], x)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert 2 * x.numpy().nbytes < peak < 2.5 * x.numpy().nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tw.nn.conv2d(x, tw.ones((1, 1, 4, 2)), 1, "SAME", "NCHW"), "Conv2D: only NHWC"),
        (
            lambda x: tw.nn.conv2d(x, tw.ones((1, 1, 4, 2)), [2, 1, 1, 1], "SAME"),
            r"strides .* \(2, 1, 1, 1\)",
        ),
        (
            lambda x: tw.nn.max_pool(x, [1, 1, 1, 2], 1, "SAME"),
            "MaxPool: ksize along the batch and the channels",
        ),
        (
            lambda x: tw.nn.avg_pool(x, 2, 1, [[0, 0], [1, 1], [1, 1], [0, 0]]),
            "AvgPool: pooling takes the padding",
        ),
    ],
)
def test_options_that_we_lack_are_unimplemented_and_counted(call, message, metrics):
    with pytest.raises(tw.errors.UnimplementedError, match=message):
        call(tw.ones((1, 4, 4, 4)))
    assert metrics.delta("/tapewatch/op/errors", code="UNIMPLEMENTED") == 1


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        ("Conv2D", [(None, 7, None, 3), (3, 3, 3, 5)], {}, (None, 3, None, 5)),
        ("Conv2D", [None, None], {}, (None,) * 4),
        ("Conv2D", [(2, 7, 8, None), None], {"padding": "SAME"}, (2, 4, 4, None)),
        ("Conv2DBackpropInput", [(3, 3, 3, 5), (2, 3, 3, 5)], {"input_sizes": None}, (2, None, None, None)),
        ("Conv2DBackpropFilter", [None, None], {"filter_sizes": (3, 3, 3, 5)}, (3, 3, 3, 5)),
        ("MaxPool", [(None, 7, 8, 3)], {"ksize": (2,)}, (None, 3, 4, 3)),
        ("MaxPoolGrad", [None, (2, 3, 4, 3)], {"ksize": (2,)}, (None,) * 4),
        ("AvgPoolGrad", [(None, 3, 4, 3)], {"ksize": (2,), "shape": (None, 7, 8, 3)}, (None, 7, 8, 3)),
    ],
)
def test_shape_rules_keep_what_is_known(op, inputs, attrs, expected):
    definition = tw.registered_ops()[op].definition
    attrs = {**definition.attrs, "strides": (2,), "padding": "VALID", **attrs}
    (spec,) = definition._output_specs([tw.TensorSpec(shape) for shape in inputs], attrs)
    assert spec == tw.TensorSpec(expected)
