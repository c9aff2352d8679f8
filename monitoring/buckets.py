"""Bucket limits for samplers."""

import math
import sys
from collections.abc import Iterable
from itertools import accumulate, islice, pairwise, repeat
from operator import mul

MAX_BUCKETS = 1024


class Buckets:
    """Upper limits, each belonging to its own bucket. A last bucket takes whatever is above them."""

    def __init__(self, limits: Iterable[float]) -> None:
        bounds = [float(limit) + 0.0 for limit in islice(limits, MAX_BUCKETS + 2)]  # -0.0 + 0.0 is 0.0
        if bounds and bounds[-1] >= sys.float_info.max:
            bounds.pop()
        if not 1 <= len(bounds) <= MAX_BUCKETS:
            got = "more" if bounds else "none"
            raise ValueError(f"a sampler takes 1 to {MAX_BUCKETS:,} finite bucket limits, got {got}")
        self.limits = (*bounds, sys.float_info.max)
        for low, high in pairwise(self.limits):
            if not (math.isfinite(low) and low < high):
                raise ValueError(f"bucket limits must be finite and strictly increase, got {low} then {high}")

    def __repr__(self) -> str:
        return f"ExplicitBuckets({list(self.limits[:-1])})"


class ExplicitBuckets(Buckets):
    """The limits as given."""


class ExponentialBuckets(Buckets):
    """`bucket_count` limits: `scale`, `scale * growth_factor`, and so on."""

    def __init__(self, scale: float, growth_factor: float, bucket_count: int) -> None:
        if not (scale > 0 and growth_factor > 1 and 1 <= bucket_count <= MAX_BUCKETS):
            raise ValueError(
                f"ExponentialBuckets needs scale > 0, growth_factor > 1 and a bucket_count from 1 to "
                f"{MAX_BUCKETS:,}, got ({scale}, {growth_factor}, {bucket_count})"
            )
        # Repeated multiplication rounds as TensorFlow does, which a power would not.
        limits = list(accumulate(repeat(float(growth_factor), bucket_count - 1), mul, initial=float(scale)))
        if math.isinf(limits[-1]):
            raise ValueError(
                f"ExponentialBuckets({scale}, {growth_factor}, {bucket_count}) overflows a float"
            )
        super().__init__(limits)
