"""The built-in metrics of `tw.data`. A stage is named by its method, as in `batch` or `map(decode)`, or by `name=`."""

from ..buckets import ExplicitBuckets
from ..builtin import Builtin, declare_label_values
from ..metrics import Counter, DoubleCounter, Sampler

declare_label_values(site={"data"})

# fmt: off

DATA_ELEMENTS = Builtin(Counter, "/tapewatch/data/elements", "Elements that a stage of a data set gave.", "stage")
DATA_STAGE_TIME = Builtin(
    DoubleCounter, "/tapewatch/data/stage_time", "Time in a stage of a data set, without the stages before it.",
    "stage", unit="s")
DATA_WAIT_TIME = Builtin(
    DoubleCounter, "/tapewatch/data/wait_time", "Time that loops waited for the next element of a data set.",
    unit="s")
DATA_PREFETCH_FILL = Builtin(
    Sampler, "/tapewatch/data/prefetch_fill", ExplicitBuckets([0, 0.25, 0.5, 0.75, 1]),
    "How full a prefetch buffer was when an element was asked of it, from 0 to 1.", "stage")
DATA_ERRORS = Builtin(
    Counter, "/tapewatch/data/errors", "Failures of a data set, at the stage where they began.", "stage", "code")
