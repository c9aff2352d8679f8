"""Can the other dashboards be believed?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..layout import Dashboard, Panel, age, incidents, latency, rate, totals

# `up` covers every target of the server, so it is narrowed to those that have served tapewatch's metrics.
_OURS = f"and on (job, instance) last_over_time({q.value(c.EXPORT_ATTEMPTS)}[$__range])"

# fmt: off
DASHBOARD = Dashboard("exporters", "Exporter health", "Whether the metrics arrive, and arrive whole.", {
    "At a glance": [
        Panel("Targets", "Whether the latest scrape worked; a run that has exited is down too.", "none",
              {"{{instance}}": f"up{{{q.CHOSEN}}} {_OURS}"}, "stat", words=("Down", "Up")),
        incidents("Failed exports", "Exports in this time range that were not wholly accepted.", c.EXPORT_FAILURES),
        incidents("Rejected points", "Data points in this time range that were refused for good.",
                  c.EXPORT_REJECTED_POINTS),
        incidents("Overflows", "Lookups in this time range that went to an overflow cell.", c.MONITORING_OVERFLOWS),
    ],
    "Delivery": [
        age("Since the last success", "This stays under the export interval while all is well.",
            c.EXPORT_LAST_SUCCESS, "instance, rank, exporter"),
        Panel("Failures by reason", "Exports so far that were not wholly accepted.", "short",
              {"{{exporter}} {{reason}}": f"{q.total(c.EXPORT_FAILURES, 'exporter, reason')} > 0"}, if_empty="None"),
        totals("Unconfirmed exports", "Exports that were sent but not answered, and so may have arrived.",
               c.EXPORT_UNCONFIRMED, "exporter"),
    ],
    "Cost": [
        rate("Exports", "Scrapes, pushes and writes begun each second.", c.EXPORT_ATTEMPTS, "exporter"),
        latency("Export time", "Time of an export with its retries.", c.EXPORT_DURATION, "exporter"),
        Panel("Series per scrape", "Samples on each target's page; steady growth means a label without bounds.",
              "short", {"{{instance}}": f"scrape_samples_scraped{{{q.CHOSEN}}} {_OURS}"}),
    ],
    "Lost detail": [
        totals("Overflows by metric", "Lookups merged into one cell because the metric had reached max_cells.",
               c.MONITORING_OVERFLOWS, "metric"),
        totals("Dropped samples", "NaN or infinite samples that a sampler dropped.",
               c.MONITORING_DROPPED_SAMPLES, "metric"),
        totals("Callback errors", "Failed calls of a callback gauge's function.",
               c.MONITORING_CALLBACK_ERRORS, "metric"),
    ],
})
