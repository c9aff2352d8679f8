"""The bucket limits of the built-in samplers. A released sampler may gain limits, but never lose one."""

from collections.abc import Sequence

from ..buckets import ExplicitBuckets


def seconds(first_power: int, last_power: int, steps: Sequence[float] = (1, 2.5, 5)) -> ExplicitBuckets:
    """Each step times each power of ten. Parsing the text gives limits that print as short as they read."""
    limits = [float(f"{step}e{power}") for power in range(first_power, last_power) for step in steps]
    return ExplicitBuckets([*limits, float(f"1e{last_power}")])


MICROSECOND_TO_10_S = seconds(-6, 1)
TEN_MICROSECONDS_TO_100_S = seconds(-5, 2)

# From 1 ms on, neighbours are at most 25% apart, so that a quantile can show a modest slowdown.
_FINE = seconds(-3, 2, steps=(1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8))
STEP_TIME = ExplicitBuckets(sorted({*TEN_MICROSECONDS_TO_100_S.limits, *_FINE.limits}))
