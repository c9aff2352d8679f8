"""Results that the plain formula gets wrong, against values that are known exactly."""

import math

import numpy as np
import pytest

import tapewatch.runtime as tw


def gradient(f, x):
    x = tw.constant(x)
    with tw.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x).numpy()


def test_a_mean_goes_on_past_the_count_at_which_float32_stops_counting():
    assert tw.reduce_mean(tw.ones([2**24 + 2**20, 2]), 0).numpy().tolist() == [1, 1]


LENGTH = 300_000
SUMS = {
    "leading axis": lambda x: tw.reduce_sum(x, 0),
    "transposed": lambda x: tw.reduce_sum(tw.transpose(x), 1),
    "strided": lambda x: tw.reduce_sum(x[::-1, ::-1], 0, keepdims=True),
    "running": lambda x: tw.cumsum(x)[-1],
    "product": lambda x: tw.matmul(x, tw.ones_like(x), transpose_a=True),
    "gathered": lambda x: gradient(lambda row: tw.gather(row, tw.zeros([LENGTH], tw.int32)) * x, x[:1]),
}


@pytest.mark.parametrize("name", SUMS)
def test_double_precision_does_not_drift_either(name):
    """One running sum would be off by 5e-12."""
    np.testing.assert_allclose(SUMS[name](tw.fill([LENGTH, 2], np.float64(0.1))), LENGTH * 0.1, rtol=5e-14)


@pytest.mark.parametrize(
    "spread", [tw.broadcast_to, tw.tile, lambda x, n: tw.gather(x, tw.zeros(n, tw.int32))]
)
def test_a_float16_gradient_counts_past_2048(spread):
    assert gradient(lambda x: spread(x, [5000]), np.ones(1, np.float16)) == 5000


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_a_tensor_with_thousands_of_uses_gets_their_exact_sum(dtype):
    x, weight = tw.constant(dtype(1)), tw.constant(dtype(0.1))
    with tw.GradientTape() as tape:
        tape.watch(x)
        uses = [tw.identity(x) for _ in range(10_000)]
    result = tape.gradient(uses, x, [weight] * len(uses))
    np.testing.assert_allclose(result, dtype(10_000 * weight.numpy().item()), rtol=1e-6)


def test_sums_keep_infinities_and_survive_a_partial_sum_that_overflows():
    assert (
        tw.reduce_sum([3e38, 3e38, -3e38]).numpy() == tw.reduce_mean([3e38] * 3).numpy() == np.float32(3e38)
    )
    values = np.array([1, math.inf, 1, 1])
    assert tw.cumsum(values).numpy().tolist() == [1, math.inf, math.inf, math.inf]
    assert gradient(lambda x: tw.gather(x, [0] * 4) * values, np.ones(1)) == math.inf


def test_an_integer_mean_does_not_wrap():
    values = np.array([[2**62, 2**62, 2**62 + 2], [-(2**62), -(2**62), -(2**62) - 2]])
    assert tw.reduce_mean(values, 1).numpy().tolist() == [2**62, -(2**62)]


ENDS = [(np.float32, 1e19), (np.float32, 8e37), (np.float32, 1e-30), (np.float32, 2.0**-149)]
ENDS += [(np.float64, 1e200), (np.float64, 4e307), (np.float64, 1e-200), (np.float64, 2.0**-1074)]


@pytest.mark.parametrize(("dtype", "scale"), ENDS)
def test_directions_do_not_depend_on_the_scale(dtype, scale):
    x, direction = np.array([3 * scale, 4 * scale], dtype), [0.6, 0.8]
    np.testing.assert_allclose(tw.nn.l2_normalize(x, epsilon=0), direction, rtol=1e-6)
    np.testing.assert_allclose(gradient(tw.norm, x), direction, rtol=1e-6)
    np.testing.assert_allclose(gradient(tw.math.reduce_std, x), [-0.5, 0.5], rtol=1e-6)
    np.testing.assert_allclose(tw.nn.LayerNorm(epsilon=0)(x), [-1, 1], rtol=1e-6)
    if scale > 1:
        np.testing.assert_allclose(tw.clip_by_norm(x, 1), direction, rtol=1e-6)
        np.testing.assert_allclose(tw.nn.embedding_lookup(x[None], 0, max_norm=1), direction, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "scale"), ENDS[::2])
def test_lengths_follow_the_scale(dtype, scale):
    x = np.array([3 * scale, 4 * scale], dtype)
    lengths = tw.norm(x), tw.linalg.global_norm([x[:1], x[1:]]), tw.abs(tw.norm(tw.complex(x[:1], x[1:])))
    np.testing.assert_allclose(lengths, 5 * scale, rtol=1e-6)
    np.testing.assert_allclose(tw.norm(x, ord=3), 91 ** (1 / 3) * scale, rtol=1e-6)
    np.testing.assert_allclose(tw.math.reduce_std(x), scale / 2, rtol=1e-6)


def test_finite_gradients_are_clipped_even_if_float32_cannot_hold_their_norm():
    (a, b), norm = tw.clip_by_global_norm([[2.4e38], [3.2e38]], 1e-3)
    np.testing.assert_allclose([a, b], [[6e-4], [8e-4]], rtol=1e-6)
    assert norm.numpy() == math.inf


def test_no_limit_clips_nothing():
    assert gradient(lambda x: tw.clip_by_norm(x, math.inf), [3.0, 0.0]).tolist() == [1, 1]


@pytest.mark.parametrize("size", [1e20, 3e38])
def test_adam_steps_by_its_rate_however_large_the_gradient(size):
    v, adam = tw.Variable([0.0, 0.0]), tw.optimizers.Adam(0.5)
    for _ in range(3):
        adam.apply_gradients([([size, -size], v)])
    np.testing.assert_allclose(v, [-1.5, 1.5], rtol=1e-4)
    adam.apply_gradients([([math.inf, math.nan], v)])
    assert np.isnan(v).all()


def test_adam_without_epsilon_stays_finite_where_squares_vanish():
    v = tw.Variable([0.0, 0.0])
    tw.optimizers.Adam(0.5, epsilon=0).apply_gradients([([0, 1e-25], v)])
    np.testing.assert_allclose(v, [0, -0.25], atol=0.25)


@pytest.mark.parametrize("level", [100.1, 1e6])
def test_batch_norm_is_blind_to_an_offset(level):
    noise = np.random.default_rng(0).normal(size=(16, 32, 32, 3)) * [0, 1, 30]
    x = (level + noise).astype(np.float32)
    wide, layer = x.astype(np.float64), tw.nn.BatchNorm(momentum=0)
    mean, variance = wide.mean((0, 1, 2)), wide.var((0, 1, 2))
    np.testing.assert_allclose(layer(x, training=True), (wide - mean) / np.sqrt(variance + 1e-3), atol=2e-6)
    np.testing.assert_allclose([layer.moving_mean, layer.moving_variance], [mean, variance], 1e-6, 1e-12)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_has_its_limiting_slopes_far_out(approximate):
    assert gradient(lambda x: tw.nn.gelu(x, approximate), [-3e38, -1e20, 1e20, 3e38]).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.float32, 2.0**20, 2.0**20 + 1),
        (np.float32, -1e6 - 1, -1e6),
        (np.float32, -3e38, 3e38),
        (np.float64, 1e15, 1e15 + 1),
        (np.float64, -1.7e308, 1.7e308),
        (np.int32, 2**31 - 8, 2**31 - 1),
        (np.int64, -(2**63), 2**63 - 1),
    ],
)
def test_uniform_values_fill_their_range_evenly_and_stop_short_of_its_end(dtype, low, high, traced):
    def draw(low, high):
        return tw.random.uniform([20_000], low, high, dtype)

    with tw.Context():
        tw.random.set_seed(0)
        values = (
            tw.function(draw)(*map(tw.constant, (dtype(low), dtype(high)))) if traced else draw(low, high)
        ).numpy()
    assert dtype(low) <= values.min() <= values.max() < dtype(high)
    assert 0.44 < np.mean(values < low / 2 + high / 2) < 0.6


def test_a_range_may_span_more_than_its_dtype_holds():
    np.testing.assert_allclose(tw.range(-3e38, 3e38, 2.5e38), [-3e38, -0.5e38, 2e38], rtol=1e-6)


@pytest.mark.parametrize(
    "position",
    [
        lambda x, dtype: tw.argmax(x, 1, dtype),
        lambda x, dtype: tw.argmin(x, 1, dtype),
        lambda x, dtype: tw.random.categorical(x, 1, dtype),
    ],
)
def test_a_position_that_int32_cannot_hold_is_refused(position):
    def trace(size, dtype):
        return tw.function(lambda x: position(x, dtype)).get_concrete_function(tw.TensorSpec([1, size]))

    trace(2**31, tw.int32), trace(2**31 + 1, tw.int64)
    with pytest.raises(tw.errors.InvalidArgumentError, match="do not fit int32"):
        trace(2**31 + 1, tw.int32)
