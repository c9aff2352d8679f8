"""The built-in metrics of the exporters, and of monitoring itself."""

from .. import incidents
from ..builtin import Builtin, declare_label_values
from ..metrics import Counter, DoubleGauge, Sampler
from .limits import TEN_MICROSECONDS_TO_100_S

declare_label_values(exporter={"prometheus", "otlp", "pushgateway", "textfile"})

# fmt: off

# Exporters
EXPORT_ATTEMPTS = Builtin(
    Counter, "/tapewatch/export/attempts", "Scrapes, pushes and writes begun. Retries are part of one.", "exporter")
EXPORT_FAILURES = Builtin(
    Counter, "/tapewatch/export/failures", "Exports that were not wholly accepted.", "exporter", "reason",
    label_values={"reason": {
        "connection", "timeout", "throttled", "unavailable", "unauthorized", "redirect", "rejected", "partial",
        "too_large", "bad_reply", "file", "internal"}})
EXPORT_UNCONFIRMED = Builtin(
    Counter, "/tapewatch/export/unconfirmed",
    "Failed exports that were sent but not answered, and so may have arrived.", "exporter")
EXPORT_REJECTED_POINTS = Builtin(
    Counter, "/tapewatch/export/rejected_points", "Data points refused for good, and never resent.", "exporter")
EXPORT_DURATION = Builtin(
    Sampler, "/tapewatch/export/duration", TEN_MICROSECONDS_TO_100_S,
    "Time of an export with its retries, whether or not it failed.", "exporter", unit="s")
EXPORT_LAST_SUCCESS = Builtin(
    DoubleGauge, "/tapewatch/export/last_success_timestamp",
    "Unix time at which an export was last wholly accepted.", "exporter", unit="s")

# Monitoring itself
MONITORING_DROPPED_SAMPLES = Builtin(Counter, *incidents.DROPPED_SAMPLES)
MONITORING_OVERFLOWS = Builtin(Counter, *incidents.OVERFLOWS)
MONITORING_CALLBACK_ERRORS = Builtin(Counter, *incidents.CALLBACK_ERRORS)
