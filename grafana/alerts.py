"""The recording and alert rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ..monitoring import catalogue as c
from .promql import Metric, name
from .thresholds import Thresholds

PREFIX = "Tapewatch"


@dataclass(frozen=True)
class Alert:
    name: str
    """Without the prefix. It is also the heading of the alert's entry in the runbook."""
    severity: Literal["warning", "critical"]
    expr: str
    summary: str
    """A template, which follows the name of the instance."""
    lasting: int = 0


@dataclass
class Recorder:
    """Collects the recording rules that the alerts' expressions ask for."""

    limits: Thresholds
    rules: dict[str, str] = field(default_factory=dict)

    def record(self, series: str, expr: str) -> str:
        self.rules[series] = expr
        return series

    def rate(self, metric: Metric, suffix: str = "") -> str:
        return f"rate({name(metric)}{suffix}[{self.limits.window}s])"

    def recent(self, counter: Metric) -> str:
        """The series of `counter` that rose within `error_window`, and by how much.

        `increase()` misses the value with which a series appears, and a restart that comes back to the same
        count. So the counter is recorded with its process's id, and compared with its own past or else with 0.
        """
        raw = name(counter)
        series = self.record(
            f"process:{raw.removesuffix('_total')}:count",
            f"{raw} * on (job, instance) group_left (service_instance_id) topk by (job, instance) (1, target_info)"
            f" or ignoring (service_instance_id) {raw}",
        )
        window = f"{self.limits.error_window}s"
        now = f"last_over_time({series}[{window}])"
        before = f"last_over_time({series}[{self.limits.longest_outage}s] offset {window})"
        return f"sum without (service_instance_id) (({now} - {before} >= 0) or {now}) > 0"


def alerts(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    running = f"{name(c.TRAIN_RUNNING)} == 1"
    window, step = f"{limits.window}s", name(c.TRAIN_STEP_DURATION)
    stepping, waiting = rules.rate(c.TRAIN_STEP_DURATION, "_sum"), rules.rate(c.TRAIN_DATA_WAIT, "_sum")
    rules.record("model:tapewatch_train_examples:rate", rules.rate(c.TRAIN_EXAMPLES))
    step_time = rules.record(
        "model:tapewatch_train_step_duration_seconds:mean",
        f"{stepping} / {rules.rate(c.TRAIN_STEP_DURATION, '_count')}",
    )
    input_share = rules.record(
        "model:tapewatch_train_data_wait:ratio", f"{waiting} / ({waiting} + {stepping})"
    )
    # The rank is a target label where a file_sd list gives it, and else only on target_info.
    peer_wait = f"sum without (collective) ({rules.rate(c.COLLECTIVE_WAIT, '_sum')})"
    own_wait = rules.record(
        "rank:tapewatch_collective_wait:ratio",
        f'{peer_wait} * on (job, instance) group_left (rank) topk by (job, instance) (1, target_info{{rank!=""}})'
        f' or {peer_wait} and on (job, instance) {name(c.COLLECTIVE_WAIT)}_sum{{rank!=""}}',
    )
    ranks, each_rank = f"without (instance, rank) ({own_wait})", "ignoring (instance, rank)"
    low_point = f"min_over_time({name(c.TENSOR_LIVE)}[{window}]"
    traces = name(c.FUNCTION_TRACES)

    yield Alert(
        "RunStalled",
        "critical",
        f"time() - {name(c.TRAIN_LAST_PROGRESS)} > {limits.stall} and {running}",
        "model {{ $labels.model }} has completed no step for {{ $value | humanizeDuration }}",
    )
    yield Alert(
        "LossNotFinite",
        "critical",
        # Only NaN and infinity stay non-zero when multiplied by 0. The replays tell of a bad step whose loss
        # the next one replaced before any scrape.
        f"count without (model) ({name(c.TRAIN_LOSS)} * 0 != 0 or {name(c.TRAIN_GRADIENT_NORM)} * 0 != 0)"
        f" or {rules.recent(c.NUMERICS_REPLAYS)}",
        "a loss or gradient was NaN or infinite",
    )
    yield Alert(
        "OpErrors",
        "warning",
        rules.recent(c.OP_ERRORS),
        "{{ $labels.op }} failed {{ $value }} time(s) with {{ $labels.code }}",
    )
    yield Alert(
        "SlowSteps",
        "warning",
        f"{step_time} > {limits.slow_floor} > {limits.slow_factor} * {step}_sum / {step}_count and {running}",
        "steps of model {{ $labels.model }} have slowed to {{ $value | humanizeDuration }}",
        limits.sustained,
    )
    yield Alert(
        "InputBound",
        "warning",
        f"{input_share} > {limits.input_share} and {running}",
        "model {{ $labels.model }} waits for data {{ $value | humanizePercentage }} of the time",
        limits.sustained,
    )
    yield Alert(
        "Straggler",
        "warning",
        # Against the mean of the others, so that one rank with little to do does not accuse all the rest.
        f"(sum {ranks} - {each_rank} group_right () {own_wait}) / {each_rank} group_left () (count {ranks} - 1 > 0)"
        f" - {own_wait} > {limits.straggler_share}",
        "rank {{ $labels.rank }} keeps its peers waiting {{ $value | humanizePercentage }} of the time",
        limits.sustained,
    )
    yield Alert(
        "MemoryGrowth",
        "warning",
        # Memory swings within each step. Its low point rises only if something is kept.
        f"{low_point}) - {low_point} offset {window}) > {limits.memory_growth}",
        "tensors on {{ $labels.device }} keep growing, by {{ $value | humanize1024 }}B in " + window,
        limits.sustained,
    )
    yield Alert(
        "RetraceStorm",
        "warning",
        # A `tw.function(f)` that is made at each step has nothing but first calls.
        f'sum without (reason) (increase({traces}{{reason!="first_call"}}[{window}])) > {limits.retraces}'
        f" or sum without (reason) (increase({traces}[{window}])) > {limits.traces}",
        '{{ $labels.function }} was retraced {{ $value | printf "%.0f" }} times in ' + window,
        limits.sustained,
    )
    yield Alert(
        "PassFailure",
        "warning",
        rules.recent(c.PASS_ERRORS),
        "the pass {{ $labels.pass_name }} failed with {{ $labels.code }}",
    )
    yield Alert(
        "CheckpointFailing",
        "critical",
        rules.recent(c.CHECKPOINT_ERRORS),
        "a checkpoint failed to {{ $labels.operation }} with {{ $labels.code }}",
    )
    yield Alert(
        "ExportFailing",
        "warning",
        rules.recent(c.EXPORT_FAILURES),
        "{{ $value }} {{ $labels.exporter }} export(s) failed: {{ $labels.reason }}",
    )
    yield Alert(
        "CardinalityOverflow",
        "warning",
        rules.recent(c.MONITORING_OVERFLOWS),
        "{{ $labels.metric }} has reached max_cells, and merges new label values",
    )


def rule_file(limits: Thresholds) -> dict[str, Any]:
    """One group, since a group's rules run in order: each alert sees what has just been recorded."""
    recorder = Recorder(limits)
    alerting = [_rule(alert, limits) for alert in alerts(limits, recorder)]
    recording = [{"record": series, "expr": expr} for series, expr in recorder.rules.items()]
    return {"groups": [{"name": "tapewatch", "rules": [*recording, *alerting]}]}


def _rule(alert: Alert, limits: Thresholds) -> dict[str, Any]:
    return {
        "alert": PREFIX + alert.name,
        "expr": alert.expr,
        **({"for": f"{alert.lasting}s"} if alert.lasting else {}),
        "labels": {"severity": alert.severity},
        "annotations": {
            "summary": "{{ $labels.instance }}: " + alert.summary + ".",
            "runbook_url": f"{limits.runbook}#{alert.name.lower()}",
        },
    }
