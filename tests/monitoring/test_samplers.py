import math
import sys

import numpy as np
import pytest

from tapewatch import monitoring as m
from tapewatch.monitoring.testing import Samples

BIG = sys.float_info.max


def filled(metric, samples):
    for sample in samples:
        metric.get_cell().add(sample)
    return metric.get_cell().value()


@pytest.mark.parametrize("seed", range(25))
def test_a_sampler_agrees_with_numpy(registry, seed):
    random = np.random.default_rng(seed)
    limits = np.unique(random.normal(size=random.integers(1, 40)))
    samples = np.concatenate([random.normal(size=200), limits, np.nextafter(limits, np.inf)])
    got = filled(m.Sampler("/s", m.ExplicitBuckets(limits), "", registry=registry), samples)
    assert got.bucket == list(
        np.bincount(np.digitize(samples, limits, right=True), minlength=len(limits) + 1)
    )
    assert got.bucket_limit == [*limits, BIG]
    assert (got.min, got.max, got.num) == (samples.min(), samples.max(), samples.size)
    assert (got.sum, got.sum_squares) == pytest.approx((samples.sum(), samples @ samples))
    for quantile in (0, 0.07, 0.5, 0.99, 1):
        exact = np.quantile(samples, quantile, method="inverted_cdf")
        low, high = Samples._of(got).quantile_bounds(quantile)
        assert low <= exact <= high
        assert not np.any((low < limits) & (limits < high))


@pytest.mark.parametrize("seed", range(25))
def test_a_percentile_sampler_agrees_with_numpy(registry, seed):
    random = np.random.default_rng(seed)
    size, samples = int(random.integers(1, 100)), random.lognormal(size=random.integers(1, 200))
    ranks = [0, 25, 50, 99, 100]
    got = filled(
        m.PercentileSampler("/p", "", percentiles=ranks, max_samples=size, registry=registry), samples
    )
    window = np.sort(samples[-size:])
    assert got.points == [(p, window[min(p * window.size // 100, window.size - 1)]) for p in ranks]
    assert (got.min_value, got.max_value) == (window[0], window[-1])
    assert (got.num_samples, got.total_samples) == (window.size, samples.size)
    assert (got.mean, got.stddev, got.accumulator) == pytest.approx(
        (window.mean(), window.std(), samples.sum())
    )


def test_a_window_gives_the_values_that_tensorflow_does(registry):
    sampler = m.PercentileSampler(
        "/p", "", percentiles=[0, 25, 50, 99, 100], max_samples=4, registry=registry
    )
    got = filled(sampler, range(1, 7))
    assert ([point.value for point in got.points], got.mean, got.accumulator) == ([3, 4, 5, 6, 6], 4.5, 21)
    assert 0 < got.start_nstime <= got.end_nstime


@pytest.mark.parametrize("sample", [1.0, BIG])
def test_equal_samples_have_that_mean_and_no_spread(registry, sample):
    got = filled(m.PercentileSampler("/p", "", registry=registry), [sample] * (10 if sample == 1 else 4))
    assert (got.mean, got.stddev) == (sample, 0)


def test_an_empty_window_has_no_points(registry):
    got = filled(m.PercentileSampler("/p", "", registry=registry), [])
    assert (got.points, got.num_samples) == ([], 0)
    assert all(map(math.isnan, (got.min_value, got.max_value, got.mean, got.stddev)))


def test_a_limit_belongs_to_its_own_bucket(registry):
    sampler = m.Sampler("/s", m.ExponentialBuckets(1, 2, 2), "", registry=registry)
    assert filled(sampler, [-BIG, 1, 2, 2, BIG]).bucket == [2, 2, 1]


def test_a_last_limit_of_infinity_is_the_bucket_that_is_always_there():
    assert m.ExplicitBuckets([1, math.inf]).limits == m.ExplicitBuckets([1]).limits == (1, BIG)


@pytest.mark.parametrize("limits", [[], [1, 1], [2, 1], [math.nan], [-math.inf, 0], range(1025)])
def test_bad_limits_are_refused(limits):
    with pytest.raises(ValueError, match=r"strictly increase|1 to 1,024"):
        m.ExplicitBuckets(limits)


@pytest.mark.parametrize("arguments", [(0, 2, 3), (1, 1, 3), (1, 2, 0), (1, 1.1, 1025), (1, 1e200, 3)])
def test_bad_exponential_buckets_are_refused(arguments):
    with pytest.raises(ValueError, match="ExponentialBuckets"):
        m.ExponentialBuckets(*arguments)


@pytest.mark.parametrize("ranks", [[], [50, 50], [90, 50], [-1], [101], [math.nan]])
def test_bad_percentiles_are_refused(registry, ranks):
    with pytest.raises(ValueError, match="strictly ascend within"):
        m.PercentileSampler("/p", "", percentiles=ranks, registry=registry)


@pytest.mark.parametrize("size", [0, 1_000_001, 1.5])
def test_a_bad_window_is_refused(registry, size):
    with pytest.raises(ValueError, match="max_samples must be an int from 1 to 1,000,000"):
        m.PercentileSampler("/p", "", max_samples=size, registry=registry)
