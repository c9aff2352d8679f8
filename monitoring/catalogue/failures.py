"""Which built-in metrics tell of a failure. Each needs a drill, and `tapewatch top` lists those that rose."""

import re

from ..registry import CollectionRegistry
from . import BUILTINS

# They are found by name, so that a new subsystem's `…/errors` is included without an edit here.
_WORDS = re.compile(
    r"error|fail|reject|unconfirmed|discard|cancel|drop|overflow|passed_over|nonfinite|timeout|numerics/|faults/"
)

FAILURES = [
    metric
    for metric in BUILTINS
    if _WORDS.search(metric.name) and metric.on(CollectionRegistry()).descriptor.is_counter
]
