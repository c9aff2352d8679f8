"""The alerts, and the file of rules that holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ..monitoring import catalogue as c
from .promql import name
from .recorder import Recorder
from .thresholds import Thresholds

PREFIX = "Tapewatch"
_WHERE = "{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}"


@dataclass(frozen=True)
class Alert:
    name: str
    """Without the prefix. It is also the heading of the alert's entry in the runbook."""
    severity: Literal["warning", "critical"]
    expr: str
    summary: str
    """A template, which follows `where`."""
    lasting: int = 0
    where: str = _WHERE


def alerts(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    for group in (_endings, _progress, _learning, _speed, _memory, _gpus, _errors):
        yield from group(limits, rules)


def _running(rules: Recorder) -> str:
    return f"{rules.latest(c.TRAIN_RUNNING)} == 1"


def _paused(rules: Recorder) -> str:
    """Models that are evaluating or saving, or were so lately that their peers may not have stepped since."""
    phases = f'{name(c.TRAIN_PHASE)}{{phase=~"evaluation|checkpoint"}}'
    return f"max_over_time({phases}[{rules.limits.scrape_gap}s]) == 1"


def _endings(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    state, kept = name(c.RUN_STATE), f"{limits.error_window}s"
    # The highest value, so that a job that is started again at the same address does not hide its failure.
    failed = f'(max_over_time({state}{{state=~"failed|killed"}}[{kept}]) == 1)'
    cause = f'label_replace(last_over_time({name(c.RUN_CAUSE)}[{kept}]), "cause", "$1", "value", "(.*)")'
    yield Alert(
        "RunFailed",
        "critical",
        f"{failed} * on (job, instance) group_left (cause) topk by (job, instance) (1, {cause})"
        f" or ignoring (cause) {failed}",
        'the run {{ if eq $labels.state "killed" }}was killed{{ else }}failed{{ end }}'
        "{{ with $labels.cause }} ({{ . }}){{ end }}",
    )
    running = f'{state}{{state="running"}}'
    yield Alert(
        "RunVanished",
        "critical",
        f"last_over_time({running}[{limits.scrape_gap + limits.error_window}s]) == 1 unless {rules.latest(running)}"
        # A container that is killed whole may be back at its address within seconds.
        f" or min_over_time({running}[{kept}]) == 1 and on (job, instance) changes({name(c.RUN_START)}[{kept}]) > 0"
        # A Pushgateway serves a group for ever.
        f" or {rules.latest(running)} == 1"
        f" and on (job, instance) time() - {rules.latest('push_time_seconds')} > {limits.scrape_gap}",
        "a run has gone without an ending",
        # When Prometheus itself comes back, it may evaluate the rules before it has scraped anything.
        limits.scrape_gap // 3,
    )
    yield Alert(
        "ProcessUnresponsive",
        "critical",
        f"{rules.age(c.PROCESS_HEARTBEAT)} > {limits.unresponsive} and on (job, instance) {rules.latest(running)} == 1",
        "a {{ $labels.role }} process has sent no heartbeat for {{ $value | humanizeDuration }}",
    )


def _progress(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    running, paused = _running(rules), _paused(rules)
    yield Alert(
        "RunStalled",
        "critical",
        # While one rank evaluates or saves, the others wait for it in their next step.
        f"{rules.age(c.TRAIN_LAST_PROGRESS)} > {limits.stall} and {running} unless ignoring (rank, phase) {paused}"
        f" or {rules.age(c.TRAIN_PHASE_START)} > {limits.longest_pause} and {running} and ignoring (phase) {paused}",
        "model {{ $labels.model }} has completed no step for {{ $value | humanizeDuration }}",
    )
    yield Alert(
        "StepsFailing",
        "warning",
        rules.recent(c.TRAIN_FAILED_STEPS),
        "{{ $value }} step(s) of model {{ $labels.model }} failed",
    )


def _learning(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    window, raw = f"{limits.window}s", name(c.TRAIN_LOSS)
    yield Alert(
        "LossNotFinite",
        "critical",
        # Only NaN and infinity stay non-zero when multiplied by 0. The replays tell of a bad step whose loss
        # the next one replaced before any scrape.
        f"count without (model) ({rules.latest(c.TRAIN_LOSS)} * 0 != 0"
        f" or {rules.latest(c.TRAIN_GRADIENT_NORM)} * 0 != 0) or {rules.recent(c.NUMERICS_REPLAYS)}",
        "a loss or gradient was NaN or infinite",
    )
    yield Alert(
        "GradientsNotFinite",
        "critical",
        f"sum without (group) ({rules.recent(c.TRAIN_NONFINITE_GRADIENTS)})",
        "gradients of model {{ $labels.model }} held NaN or infinity",
    )
    finite = rules.of_process("process:tapewatch_train_loss:finite", f"{raw} and {raw} * 0 == 0")
    steps = f"{name(c.TRAIN_STEPS)}[{window}]"
    best = rules.lowest(
        "process:tapewatch_train_loss:lowest_mean",
        f"avg_over_time({finite}[{window}])",
        unless=f"resets({steps}) > 0",
    )
    yield Alert(
        "LossDiverged",
        "warning",
        # Even the window's lowest loss must be high, so that noise and spikes do not count.
        f"min_over_time({raw}[{window}])"
        f" > {best} + clamp_min(({limits.loss_factor} - 1) * abs({best}), {limits.loss_floor})"
        f" and {rules.latest(c.TRAIN_LOSS)} * 0 == 0 and increase({steps}) > 0",
        'the loss of model {{ $labels.model }} has risen to {{ $value | printf "%.3g" }}, and stays there',
        limits.sustained,
    )
    norms, window = name(c.LAYER_GRADIENT_NORM), f"{limits.window}s"
    # Over a window, so that one sample cannot count, such as the first step's behind a layer that starts at zero.
    highest, lowest = f"max_over_time({norms}[{window}])", f"min_over_time({norms}[{window}])"
    others = "ignoring (layer) group_left"
    vanishing = f"{highest} < {others} max without (layer) ({lowest}) / {limits.gradient_spread}"
    exploding = (
        f"{lowest} > {limits.gradient_factor} * clamp_min({rules.latest(c.LAYER_WEIGHT_NORM)}, 1)"
        f" and {lowest} > {others} quantile without (layer) (0.5, {highest})"
    )
    yield Alert(
        "LayerGradients",
        "warning",
        f'(label_replace({vanishing}, "trend", "vanish", "", "")'
        f' or label_replace({exploding}, "trend", "explode", "", ""))'
        f" and on (job, instance, rank) {_running(rules)}",
        "gradients {{ $labels.trend }} in layer {{ $labels.layer }} of {{ $labels.root }}",
        limits.sustained,
    )


def _speed(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    window, step = f"{limits.window}s", name(c.TRAIN_STEP_DURATION)
    stepping, waiting = rules.rate(c.TRAIN_STEP_DURATION, "_sum"), rules.rate(c.TRAIN_DATA_WAIT, "_sum")
    rules.record("model:tapewatch_train_examples:rate", rules.rate(c.TRAIN_EXAMPLES))
    step_time = rules.record(
        f"model:{step}:mean", f"{stepping} / {rules.rate(c.TRAIN_STEP_DURATION, '_count')}"
    )
    # Slow steps would in time raise the run's mean to their own level, so the lowest mean is kept. A run's
    # first few steps say too little to be held against the rest.
    usual = rules.lowest(
        f"process:{step}:lowest_mean",
        rules.of_process(f"process:{step}:overall_mean", f"{step}_sum / ({step}_count > 0)"),
        unless=f"{step}_sum < {limits.window} or resets({step}_count[{window}]) > 0",
    )
    yield Alert(
        "SlowSteps",
        "warning",
        f"{step_time} > {limits.slow_floor} > {limits.slow_factor} * {usual} and {_running(rules)}",
        "steps of model {{ $labels.model }} have slowed to {{ $value | humanizeDuration }}",
        limits.sustained,
    )
    input_share = rules.record(
        "model:tapewatch_train_data_wait:ratio", f"{waiting} / ({waiting} + {stepping})"
    )
    yield Alert(
        "InputBound",
        "warning",
        f"{input_share} > {limits.input_share} and {_running(rules)}",
        "model {{ $labels.model }} waits for data {{ $value | humanizePercentage }} of the time",
        limits.sustained,
    )
    own_wait = _peer_wait(rules)

    def lag(apart: str) -> str:
        """Against the mean of the others, so that one rank with little to do does not accuse all the rest."""
        peers, each = f"without ({apart}) ({own_wait})", f"ignoring ({apart})"
        return (
            f"(sum {peers} - {each} group_right () {own_wait}) / {each} group_left () (count {peers} - 1 > 0)"
            f" - {own_wait} > {limits.straggler_share}"
        )

    # Two ranks of one number are of different runs, and then only those behind one instance are known to be peers.
    mixed = f"ignoring (instance, rank) count without (instance) ({own_wait}) > 1"
    yield Alert(
        "Straggler",
        "warning",
        f"{lag('instance, rank')} unless {mixed} or {lag('rank')} and {mixed}",
        "rank {{ $labels.rank }} keeps its peers waiting {{ $value | humanizePercentage }} of the time",
        limits.sustained,
        where="{{ $labels.instance }}",
    )
    traces = name(c.FUNCTION_TRACES)
    yield Alert(
        "RetraceStorm",
        "warning",
        # A `tw.function(f)` that is made at each step has nothing but first calls.
        f'sum without (reason) (increase({traces}{{reason!="first_call"}}[{window}])) > {limits.retraces}'
        f" or sum without (reason) (increase({traces}[{window}])) > {limits.traces}",
        '{{ $labels.function }} was retraced {{ $value | printf "%.0f" }} times in ' + window,
        limits.sustained,
    )


def _peer_wait(rules: Recorder) -> str:
    """The share of its time that each rank waits. The run's name keeps two runs of one job apart."""

    def wait(matcher: str) -> str:
        series = f"{name(c.COLLECTIVE_WAIT)}_sum{{{matcher}}}"
        # `rate()` reads low when scrapes at the window's edge failed, and this is compared with a fixed share.
        return f"sum without (collective) (clamp_min(deriv({series}[{rules.limits.window}s]), 0))"

    def joined(labels: str, matcher: str) -> str:
        info = rules.latest("target_info", f"{{{matcher}}}")
        return f"* on (job, instance) group_left ({labels}) topk by (job, instance) (1, {info})"

    # The rank is on the series under `tapewatch run` or a file_sd list, and else only on target_info.
    ranked, unranked, named = 'rank!=""', 'rank=""', 'tapewatch_run_name!=""'
    return rules.record(
        "rank:tapewatch_collective_wait:ratio",
        f"{wait(ranked)} {joined('tapewatch_run_name', named)} or ignoring (tapewatch_run_name) {wait(ranked)}"
        f" or {wait(unranked)} {joined('rank, tapewatch_run_name', ranked)}",
    )


def _memory(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    growth = f"by {{{{ $value | humanize1024 }}}}B in {limits.window}s"
    yield Alert(
        "MemoryGrowth",
        "warning",
        f"{rules.rise_of_low_point(c.TENSOR_LIVE)} > {limits.memory_growth}",
        "tensors on {{ $labels.device }} keep growing, " + growth,
        limits.sustained,
    )
    steps = f"{name(c.TRAIN_STEPS)}[{limits.window}s]"
    yield Alert(
        "ResidentMemoryGrowth",
        "warning",
        # Before its first step, a run is loading its data and its model.
        f"{rules.rise_of_low_point(c.PROCESS_RESIDENT_MEMORY)} > {limits.resident_growth}"
        f" unless on (job, instance) max by (job, instance) (max_over_time({steps})) == 0",
        "the {{ $labels.role }} processes' resident memory keeps growing, " + growth,
        limits.sustained,
    )


def _gpus(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    window = f"{limits.window}s"
    yield Alert(
        "GpuIdle",
        "warning",
        f"avg_over_time({name(c.GPU_UTILIZATION)}[{window}]) < {limits.gpu_idle_share}"
        f" and on (job, instance) {_running(rules)} unless on (job, instance) {_paused(rules)}",
        "GPU {{ $labels.gpu }} works only {{ $value | humanizePercentage }} of the time",
        limits.sustained,
    )
    # A busy GPU sits at its power cap, and the other reasons are settings.
    throttled = f'{name(c.GPU_THROTTLED)}{{reason=~"thermal|power_brake|hardware"}}'
    yield Alert(
        "GpuThrottled",
        "warning",
        f"avg_over_time({throttled}[{window}]) > {limits.throttled_share}",
        "GPU {{ $labels.gpu }} is slowed ({{ $labels.reason }}) {{ $value | humanizePercentage }} of the time",
        limits.sustained,
    )
    uncorrected = rules.recent(c.GPU_ECC_ERRORS, '{kind="uncorrected"}')
    yield Alert(
        "GpuFailing",
        "critical",
        f"{uncorrected} or max_over_time({name(c.GPU_LOST)}[{limits.error_window}s]) == 1",
        "GPU {{ $labels.gpu }} {{ if $labels.kind }}had an uncorrected memory error{{ else }}is lost{{ end }}",
    )


def _errors(limits: Thresholds, rules: Recorder) -> Iterator[Alert]:
    yield Alert(
        "OpErrors",
        "warning",
        rules.recent(c.OP_ERRORS),
        "{{ $labels.op }} failed {{ $value }} time(s) with {{ $labels.code }}",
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
            "summary": f"{alert.where}: {alert.summary}.",
            "runbook_url": f"{limits.runbook}#{alert.name.lower()}",
        },
    }
