"""Holds every alert to two promises: it rides out failed scrapes, and it tells ranks of one instance apart."""

import json
import subprocess

import pytest

from support.programs import require
from tapewatch.grafana.alerts import PREFIX, Recorder, alerts, rule_file
from tapewatch.grafana.thresholds import Thresholds

INTERVAL, END = 30, 3600
ONSET = 900


def after_onset(before, after):
    return lambda t: before if t < ONSET else after


def growing(before, after):
    return lambda t: before * min(t, ONSET) + after * max(t - ONSET, 0)


# What a well rank or host exports at each second, and what each fault changes. "@" stands for the rank.
WELL = {
    "train_running{@}": lambda t: 1,
    "train_last_progress_timestamp_seconds{@}": lambda t: t,
    "train_steps_total{@}": lambda t: t,
    "train_loss{@}": lambda t: 1,
    'layer_gradient_norm{layer="last",@}': lambda t: 1,
    "train_step_duration_seconds_sum{@}": lambda t: t / 2,
    "train_step_duration_seconds_count{@}": lambda t: t,
    "train_data_wait_seconds_sum{@}": lambda t: t / 10,
    "collective_wait_seconds_sum{@}": lambda t: t * 0.4,
    "process_heartbeat_timestamp_seconds{@}": lambda t: t,
    'run_state{state="running"}': lambda t: 1,
}
ERRORS = growing(0, 1)
FAULTS = {
    "RunFailed": {'run_state{state="failed"}': after_onset(0, 1), 'run_state{state="running"}': after_onset(1, 0)},
    "RunVanished": {"push_time_seconds{}": growing(1, 0)},
    "ProcessUnresponsive": {"process_heartbeat_timestamp_seconds{@}": growing(1, 0)},
    "RunStalled": {"train_last_progress_timestamp_seconds{@}": growing(1, 0)},
    "StepsFailing": {"train_failed_steps_total{@}": ERRORS},
    "LossNotFinite": {"train_loss{@}": after_onset(1, "NaN")},
    "GradientsNotFinite": {"train_nonfinite_gradients_total{@}": ERRORS},
    "LayerGradients": {'layer_gradient_norm{layer="first",@}': after_onset(1, 0)},
    "LossDiverged": {"train_loss{@}": after_onset(1, 50)},
    "SlowSteps": {"train_step_duration_seconds_count{@}": growing(1, 0.2)},
    "InputBound": {"train_data_wait_seconds_sum{@}": growing(0.1, 0.9)},
    "Straggler": {"collective_wait_seconds_sum{@}": growing(0.4, 0)},
    "RetraceStorm": {'function_traces_total{reason="shape",@}': ERRORS},
    "MemoryGrowth": {"tensor_live_bytes{@}": growing(0, 1e6)},
    "ResidentMemoryGrowth": {"process_resident_memory_bytes{@}": growing(0, 1e6)},
    "GpuIdle": {"gpu_utilization{}": after_onset(1, 0)},
    "GpuThrottled": {'gpu_throttled{reason="thermal"}': after_onset(0, 1)},
    "GpuFailing": {"gpu_lost{}": after_onset(0, 1)},
    "OpErrors": {"op_errors_total{@}": ERRORS},
    "PassFailure": {"pass_errors_total{@}": ERRORS},
    "CheckpointFailing": {"checkpoint_errors_total{@}": ERRORS},
    "ExportFailing": {"export_failures_total{}": ERRORS},
    "CardinalityOverflow": {"monitoring_overflows_total{@}": ERRORS},
}  # fmt: skip
FAILED_SCRAPES = {
    "one in three": lambda t: t % 90 == 0,
    "two minutes in every five": lambda t: t % 300 >= 180,
}


def scraped(instance, fault, has_failed):
    """The series of an instance with two ranks, of which rank 1 has the fault."""
    first = {series.replace("@", 'rank="0"'): value for series, value in WELL.items()}
    second = {series.replace("@", 'rank="1"'): value for series, value in {**WELL, **fault}.items()}
    for series, value in {**first, **second, 'target_info{service_instance_id="x"}': lambda t: 1}.items():
        prefix = "" if series.startswith(("push_", "target_")) else "tapewatch_"
        values = ["stale" if has_failed(t) else str(value(t)) for t in range(0, END + 1, INTERVAL)]
        labels = f'{{job="{instance}",instance="{instance}",'
        yield {"series": prefix + series.replace("{", labels), "values": " ".join(values)}


def test_every_alert_is_held_to_it():
    assert {alert.name for alert in alerts(Thresholds(), Recorder(Thresholds()))} == FAULTS.keys()


@pytest.mark.parametrize("has_failed", FAILED_SCRAPES.values(), ids=FAILED_SCRAPES)
def test_each_fault_keeps_its_own_alert_firing_and_no_other(has_failed, tmp_path):
    inputs = [
        series
        for name, fault in {**FAULTS, "well": {}}.items()
        for series in scraped(name, fault, has_failed)
    ]
    expected = [
        {"labels": f'{{alertname="{PREFIX}{name}",instance="{name}"{rank}}}', "value": 1}
        for name, fault in FAULTS.items()
        for rank in [',rank="1"' if "@" in "".join(fault) else ""]
    ]
    firing = 'count by (alertname, instance, rank) (count_over_time(ALERTS{alertstate="firing"}[%s]) >= %d)'
    ever, without_a_break = firing % ("1h", 1), firing % ("1199s", 1200 // INTERVAL)
    checks = [{"expr": expr, "eval_time": "1h", "exp_samples": expected} for expr in (ever, without_a_break)]
    case = {"interval": f"{INTERVAL}s", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "rules.yml").write_text(json.dumps(rule_file(Thresholds())))
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": ["rules.yml"], "evaluation_interval": f"{INTERVAL}s", "tests": [case]})
    )
    command = [require("promtool"), "test", "rules", "test.yml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
