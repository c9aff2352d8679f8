"""The counters in which a metric reports its own trouble. They are defined here because every metric needs them."""

from typing import NamedTuple


class Incident(NamedTuple):
    """The arguments of a Counter."""

    name: str
    description: str
    label: str = "metric"


DROPPED_SAMPLES = Incident(
    "/tapewatch/monitoring/dropped_samples",
    "NaN or infinite values that a sampler or a double counter dropped.",
)
OVERFLOWS = Incident(
    "/tapewatch/monitoring/overflows",
    "Lookups sent to the overflow cell because a metric had reached max_cells.",
)
CALLBACK_ERRORS = Incident(
    "/tapewatch/monitoring/callback_errors",
    "Readings of a callback gauge's cell that failed or came too late.",
)
