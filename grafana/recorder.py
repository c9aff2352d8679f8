"""The PromQL that alerts are made of. None of it depends on every scrape succeeding.

A failed scrape ends each of the target's series, so a bare selector would restart an alert's `for`. An alert
therefore reads only ranges, or what this module has recorded from them.
"""

from dataclasses import dataclass, field

from .promql import Metric, name
from .thresholds import Thresholds

_ID = "service_instance_id"


@dataclass
class Recorder:
    """Collects the recording rules that the alerts' expressions ask for."""

    limits: Thresholds
    rules: dict[str, str] = field(default_factory=dict)

    def record(self, series: str, expr: str) -> str:
        self.rules[series] = expr
        return series

    def latest(self, series: Metric | str, matchers: str = "") -> str:
        """The value at the last scrape that worked, if that was within `scrape_gap`."""
        selector = series if isinstance(series, str) else name(series)
        return f"last_over_time({selector}{matchers}[{self.limits.scrape_gap}s])"

    def rate(self, metric: Metric, suffix: str = "") -> str:
        return f"rate({name(metric)}{suffix}[{self.limits.window}s])"

    def age(self, moment: Metric) -> str:
        """How old a timestamp was when it was last scraped. It stops growing when the endpoint goes away."""
        raw = name(moment)
        series = f"process:{raw.removesuffix('_timestamp_seconds')}:age_seconds"
        return self.latest(self.record(series, f"timestamp({raw}) - {raw}"))

    def rise_of_low_point(self, gauge: Metric) -> str:
        """Memory swings within each step. Its low point rises, window on window, only if something is kept."""
        window = f"{self.limits.window}s"
        return (
            f"min_over_time({name(gauge)}[{window}]) - min_over_time({name(gauge)}[{window}] offset {window})"
        )

    def of_process(self, series: str, expr: str) -> str:
        """Records `expr` with its process's id, so that a new process at the same address has no past."""
        return self.record(
            series,
            f"({expr}) * on (job, instance) group_left ({_ID}) topk by (job, instance) (1, target_info)"
            f" or ignoring ({_ID}) ({expr})",
        )

    def lowest(self, series: str, value: str, unless: str) -> str:
        """The lowest that `value`, which has its process's id, has been. It starts afresh while `unless` holds."""
        before = f"last_over_time({series}[{self.limits.longest_outage}s])"
        self.record(series, f"({before} < {value} unless ignoring ({_ID}) ({unless})) or {value}")
        # For a moment after a restart there are two processes. The higher value is less likely to fire an alert.
        return f"max without ({_ID}) ({self.latest(series)})"

    def recent(self, counter: Metric, matchers: str = "") -> str:
        """The series of `counter` that rose within `error_window`, and by how much.

        `increase()` misses the value with which a series appears, so a counter is compared with its own past
        or else with 0. The recorded series shows a restart that comes back to the same count. The raw one
        shows a count that was scraped just once, between two evaluations of the rules.
        """
        raw, window = name(counter), f"{self.limits.error_window}s"
        recorded = self.of_process(f"process:{raw.removesuffix('_total')}:count", raw)

        def rise(series: str) -> str:
            now = f"last_over_time({series}{matchers}[{window}])"
            before = f"last_over_time({series}{matchers}[{self.limits.longest_outage}s] offset {window})"
            return f"sum without ({_ID}) (({now} - {before} >= 0) or {now}) > 0"

        return f"{rise(recorded)} or {rise(raw)}"
