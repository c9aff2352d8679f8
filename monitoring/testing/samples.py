"""What a sampler took over some period, in a form that can be added and subtracted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import compress
from typing import Self

from ..values import Histogram, Percentiles


@dataclass(frozen=True)
class Samples:
    """`num` samples that total `sum`. A figure that the source does not report is NaN."""

    num: int = 0
    sum: float = 0.0
    sum_squares: float = 0.0
    buckets: Mapping[float, int] = field(default_factory=dict)
    """The count of each bucket that is not empty, by upper limit. The last limit is infinity."""
    # These may cover more than the period, so they only ever narrow what the buckets say.
    _limits: tuple[float, ...] = field(default=(), repr=False, compare=False)
    _floor: float = field(default=-math.inf, repr=False, compare=False)
    _ceiling: float = field(default=math.inf, repr=False, compare=False)
    _window: Percentiles | None = field(default=None, repr=False, compare=False)

    @classmethod
    def _bucketed(cls, counts: Mapping[float, int], total: float) -> Self:
        occupied = {limit: count for limit, count in counts.items() if count}
        return cls(sum(counts.values()), total, math.nan, occupied, tuple(sorted(counts)))

    @classmethod
    def _of(cls, value: Histogram | Percentiles) -> Self:
        if isinstance(value, Percentiles):
            return cls(value.total_samples, value.accumulator, math.nan, _window=value)
        limits = (*value.bucket_limit[:-1], math.inf)
        occupied = dict(compress(zip(limits, value.bucket, strict=True), value.bucket))
        return cls(value.num, value.sum, value.sum_squares, occupied, limits, value.min, value.max)

    def __add__(self, other: "Samples") -> "Samples":
        if not (self.num and other.num):
            return self if self.num else other
        same_limits = self._limits == other._limits
        return Samples(
            self.num + other.num,
            self.sum + other.sum,
            self.sum_squares + other.sum_squares,
            self._merge(other, 1) if same_limits else {},
            self._limits if same_limits else (),
            min(self._floor, other._floor),
            max(self._ceiling, other._ceiling),
        )

    def __sub__(self, earlier: "Samples") -> "Samples":
        if self.num == earlier.num:
            return Samples()
        return replace(
            self,
            num=self.num - earlier.num,
            sum=self.sum - earlier.sum,
            sum_squares=self.sum_squares - earlier.sum_squares,
            buckets=self._merge(earlier, -1),
        )

    def quantile_bounds(self, quantile: float) -> tuple[float, float]:
        """The range that must hold the least sample with this share of all samples at or below it.

        A percentile sampler gives its own point instead, as a range of no width.
        """
        if not 0 <= quantile <= 1:
            raise ValueError(f"a quantile is from 0 to 1, such as 0.99; got {quantile}")
        if not self.num:
            raise ValueError("there are no samples, so there is no quantile")
        share = Fraction(str(quantile))  # As written: in floats, 0.07 * 100 is above 7.
        if self._window is not None:
            point = self._window_point(self._window, float(share * 100))
            return point, point
        remaining = max(1, math.ceil(share * self.num))
        low = -math.inf
        for high in self._limits:
            remaining -= self.buckets.get(high, 0)
            if remaining <= 0:
                return max(low, self._floor), min(high, self._ceiling)
            low = high
        raise ValueError(
            "a quantile needs fixed buckets that all the series share, or one cell of a percentile sampler"
        )

    def _window_point(self, window: Percentiles, percentile: float) -> float:
        if window.num_samples != self.num:
            raise ValueError(
                f"the percentile sampler's window holds {window.num_samples} samples, "
                f"which are not the {self.num} taken while watching"
            )
        points = dict(window.points)
        if percentile not in points:
            raise ValueError(f"the percentile sampler keeps percentiles {list(points)}, not {percentile:g}")
        return points[percentile]

    def _merge(self, other: "Samples", sign: int) -> dict[float, int]:
        counts = ((at, self.buckets.get(at, 0) + sign * other.buckets.get(at, 0)) for at in self._limits)
        return {limit: count for limit, count in counts if count}
