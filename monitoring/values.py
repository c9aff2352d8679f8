"""What samplers hold, as read at one moment."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Histogram(NamedTuple):
    """A Sampler's cell, with the fields of TensorFlow's HistogramProto.

    `bucket[i]` counts the samples above `bucket_limit[i - 1]` and at most `bucket_limit[i]`. The last limit is
    the largest float. While empty, `min` is the largest float and `max` its negative.
    """

    min: float
    max: float
    num: int
    sum: float
    sum_squares: float
    bucket_limit: list[float]
    bucket: list[int]


class PercentilePoint(NamedTuple):
    percentile: float
    value: float


class Percentiles(NamedTuple):
    """A PercentileSampler's cell. `total_samples` and `accumulator` cover its life, the rest its window."""

    min_value: float
    max_value: float
    mean: float
    stddev: float
    num_samples: int
    total_samples: int
    accumulator: float
    start_nstime: int
    end_nstime: int
    points: list[PercentilePoint]


Value: TypeAlias = int | float | bool | str | Histogram | Percentiles


def summarize_window(
    window: list[float], percentiles: Sequence[float], total: int, accumulator: float, start: int, end: int
) -> Percentiles:
    count = len(window)
    if not count:
        return Percentiles(math.nan, math.nan, math.nan, math.nan, 0, total, accumulator, start, end, [])
    window.sort()
    # Scaling by a power of two rounds nothing, and keeps the sum finite for samples near the largest float.
    scale = 2.0 ** count.bit_length()
    mean = math.fsum(sample / scale for sample in window) / count * scale
    root = math.sqrt(count)
    stddev = math.hypot(*(sample / root - mean / root for sample in window))
    points = [PercentilePoint(p, window[min(int(p * count / 100), count - 1)]) for p in percentiles]
    return Percentiles(window[0], window[-1], mean, stddev, count, total, accumulator, start, end, points)
