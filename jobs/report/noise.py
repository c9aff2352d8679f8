"""Tells a change in a timing from its noise."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

_RESAMPLES, _OUTSIDE = 1000, 5
"""Five resamples in a thousand lie beyond each end, which makes a 99% interval."""


class Change(NamedTuple):
    """`low` and `high` bound the growth, as a share of `before`."""

    before: float
    after: float
    growth: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def change(before: Sequence[float], after: Sequence[float], quantile: float = 0.5) -> Change:
    """Of a quantile, with a bootstrap's interval. It is seeded, so that two records always give one answer."""

    def level(values: Sequence[float]) -> float:
        return sorted(values)[round(quantile * (len(values) - 1))]

    draw = random.Random(0).choices
    growths = sorted(
        growth(level(draw(before, k=len(before))), level(draw(after, k=len(after))))
        for _ in range(_RESAMPLES)
    )
    old, new = level(before), level(after)
    return Change(old, new, growth(old, new), growths[_OUTSIDE], growths[-1 - _OUTSIDE])


def growth(before: float, after: float) -> float:
    return after / before - 1 if before > 0 else math.inf if after > 0 else 0.0
