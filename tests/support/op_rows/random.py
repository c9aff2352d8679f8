"""Random ops. Each check compares the draws with the distribution that they should follow."""

import math
from statistics import NormalDist

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, case, given, ints, x

MANY = 4000


def assert_follows(values, shape, cdf, points):
    """The share of draws below each point is within five standard errors of the expected one."""
    assert values.shape == tuple(shape)
    for point in points if values.size else ():
        share = cdf(point)
        assert abs(np.mean(values < point) - share) <= 5 * math.sqrt(share * (1 - share) / values.size), point


def uniform(values, shape, minval=0, maxval=1, **rest):
    points = np.linspace(minval, maxval, 6)
    assert_follows(values, shape, lambda point: (point - minval) / (maxval - minval), points)


def normal(values, shape, mean=0, stddev=1, **rest):
    assert_follows(values, shape, NormalDist(mean, stddev).cdf, mean + stddev * np.arange(-2, 2.5, 0.5))


def truncated(values, shape, mean=0, stddev=1, **rest):
    cdf, points = NormalDist(mean, stddev).cdf, mean + stddev * np.arange(-2, 2.5, 0.5)
    low, high = cdf(points[0]), cdf(points[-1])
    assert_follows(values, shape, lambda point: (cdf(point) - low) / (high - low), points)


def shuffled(values, original):
    assert values.shape == original.shape
    if original.ndim:
        assert sorted(map(str, values.astype(original.dtype).tolist())) == sorted(map(str, original.tolist()))
    if original.size > 20:
        assert not np.array_equal(values, original)


def categorical(values, logits, num_samples, **rest):
    assert values.shape == (len(logits), num_samples)
    for draws, row in zip(values, logits, strict=True):
        weights = [math.exp(logit - max(row)) for logit in row]
        points = range(len(row) + 1)
        assert_follows(
            draws, [num_samples], lambda n, weights=weights: sum(weights[:n]) / sum(weights), points
        )


def asked_dtype(default, dtype=None, **keywords):
    return dtype or default


def sampler(op, call, check, **scaled):
    return Row(
        op,
        call,
        None,
        [
            case(shape=[MANY]),
            case(shape=[2, MANY], dtype=tw.float64, seed=1, **scaled),
            case(shape=[0, 2]),
            case(shape=[]),
            case(ints([MANY])),
        ],
        [
            bad(shape=[-1], says="(-1,)"),
            bad(shape=None, says="got None"),
            bad(shape=[2], dtype=tw.complex64, says="got complex64"),
        ],
        dtypes={tw.float32},
        result=asked_dtype,
        check=check,
        sized_by_values=True,
    )


ROWS = [
    sampler("RandomUniform", tw.random.uniform, uniform, minval=-3, maxval=2),
    sampler("RandomStandardNormal", tw.random.normal, normal, mean=3, stddev=2),
    sampler("TruncatedNormal", tw.random.truncated_normal, truncated, mean=3, stddev=2),
    Row(
        "RandomUniformInt",
        tw.random.uniform,
        None,
        [
            case(shape=[MANY], minval=-2, maxval=3, dtype=tw.int32),
            case(ints([MANY]), ints(5), ints(15), dtype=tw.int64),
            case(shape=[0], maxval=1, dtype=tw.int32),
        ],
        [
            bad(shape=[1], minval=3, maxval=3, dtype=tw.int32, says="got 3 and 3"),
            bad(shape=[1], maxval=2**40, dtype=tw.int32, says="within int32"),
        ],
        dtypes={tw.int32},
        result=asked_dtype,
        check=uniform,
        sized_by_values=True,
    ),
    Row(
        "RandomShuffle",
        tw.random.shuffle,
        None,
        [case(x(30, 2)), case(x()), case(x(0, 2))],
        check=shuffled,
        derivatives=False,
    ),
    Row(
        "Multinomial",
        tw.random.categorical,
        None,
        [
            case(given([[0, 1, -math.inf, 2], [-math.inf, 1000, 1000, -math.inf]]), num_samples=MANY),
            case(x(2, 1), num_samples=3, dtype=tw.int32),
            case(x(0, 2), num_samples=3),
            case(x(2, 2), num_samples=0),
        ],
        [
            bad(x(3), num_samples=1, says="logits must have rank 2, got shape (3,)"),
            bad(x(2, 0), num_samples=1, says="(2, 0) have no classes"),
            bad(x(2, 2), num_samples=-1, says="-1"),
            bad(given([[0, 0], [math.nan, 0]]), num_samples=1, says="row 1 of logits"),
            bad(given([[-math.inf]]), num_samples=1, says="largest value is -inf"),
        ],
        dtypes=dt.FLOATS,
        result=lambda _, dtype=tw.int64, **keywords: dtype,
        check=categorical,
    ),
]
