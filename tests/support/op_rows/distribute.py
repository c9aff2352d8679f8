"""Collectives, in a process that is alone. `tests/runtime/distribute` runs them among real ranks."""

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, case, given, x

SHAPES = [(2, 3), (), (0, 3)]

ROWS = [
    Row(
        "CollectiveReduceV2",
        tw.distribute.all_reduce,
        lambda v, reduction="sum": v,
        [
            *(case(x(*shape)) for shape in SHAPES),
            case(x(3), reduction="mean", only=dt.FLOATS),
            case(x(3), reduction="max", smooth=False),
        ],
        [
            bad(x(3), reduction="median", says="reduction must be one of sum, mean, min, max, got 'median'"),
            bad(x(3), reduction="mean", only={tw.int32}, says="a mean needs float32 or float64, got int32"),
        ],
    ),
    Row(
        "CollectiveBcast",
        tw.distribute.broadcast,
        lambda v: v,
        [case(x(*shape)) for shape in SHAPES],
        [bad(x(3), root=1, says="root must be a rank from 0 to 0, got 1")],
    ),
    Row(
        "CollectiveWeightedMean",
        lambda weight, *values, **options: tw.distribute.average_gradients(values, weight, **options),
        lambda weight, *values: list(values),
        [case(given(3, tw.int32), *(x(*shape) for shape in SHAPES))],
        [
            bad(given(0), x(3), says="weights must be finite, at least 0 and not all 0, got [0.0]"),
            bad(given(float("nan")), x(3), says="got [nan]"),
            bad(given([1, 2]), x(3), says="the weight"),
            bad(given(1), x(3), bucket_bytes=0, says="bucket_bytes must be a whole number above 0, got 0"),
        ],
        dtypes=dt.FLOATS,
    ),
    Row("CollectiveBarrier", lambda: tw.distribute.barrier() or [], list, [case()], dtypes={tw.float32}),
]
