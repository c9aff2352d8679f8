"""The project's own dashboard and rules, in a real Prometheus that scrapes runs of the three frameworks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.frameworks import environment, require_modules
from support.prometheus import Prometheus, require
from tapewatch.cli.drill.processes import IGNORING_ITS_OWN_TIMEOUTS
from tapewatch.grafana.alerts import PREFIX, rule_file
from tapewatch.grafana.panels import runtime, training
from tapewatch.grafana.thresholds import Thresholds

HERE = Path(__file__).parent
UNKNOWN_TO_KERAS = {"Gradient norm", "Data wait", "Share of time waiting for data"}
# Only PyTorch's adapter inspects the gradients themselves.
ONCE_DIVERGED = {
    "torch": {"LossNotFinite", "GradientsNotFinite"},
    "jax": {"LossNotFinite"},
    "keras": {"LossNotFinite"},
}


@pytest.fixture
def runs():
    require_modules("torch", "jax", "keras")
    require("prometheus")
    variables = environment(KERAS_BACKEND="torch", PYTHONPATH=str(HERE.parents[1]))
    command = [sys.executable, HERE / "three_runs.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as child:
        yield child


def for_instance(query, instance):
    variables = {"$job": "tapewatch", "$instance": instance, "$__rate_interval": "5m", "$__range": "1h"}
    for variable, value in variables.items():
        query = query.replace(variable, value)
    return query


def has_a_number(result):
    return any(value == value for _, value in result)


def names(alerts):
    return {labels["alertname"] for labels, _ in alerts}


def test_the_training_dashboard_has_data_and_a_diverging_run_fires_the_loss_alert(runs, tmp_path):
    targets = {name: f"127.0.0.1:{port}" for name, port in json.loads(runs.stdout.readline()).items()}
    (rules := tmp_path / "rules.yml").write_text(json.dumps(rule_file(Thresholds())))
    rows = training.dashboard(Thresholds()).rows
    panels = {panel.title: panel for row in ("At a glance", "Learning", "Speed") for panel in rows[row]}
    alerts = panels.pop("Alerts firing").queries["Alerts"]

    with Prometheus(tmp_path, targets.values(), [rules], "500ms", **IGNORING_ITS_OWN_TIMEOUTS) as prometheus:
        for framework, instance in targets.items():
            for title in panels.keys() - (UNKNOWN_TO_KERAS if framework == "keras" else set()):
                for query in panels[title].queries.values():
                    prometheus.wait_for(for_instance(query, instance), has_a_number, timeout=120)
        for panel in runtime.DASHBOARD.rows["PyTorch and JAX"]:
            for query in panel.queries.values():
                prometheus.wait_for(for_instance(query, ".+"), has_a_number, timeout=120)
        # A busy machine can rightly make the alerts on speed pending. None may fire, and no other may be pending.
        on_speed = f'ALERTS{{alertname=~"{PREFIX}(SlowSteps|InputBound)", alertstate="pending"}}'
        assert prometheus.query(f"last_over_time(ALERTS[1h]) unless last_over_time({on_speed}[1h])") == []

        runs.stdin.write(b"diverge\n")
        runs.stdin.flush()
        for framework, instance in targets.items():
            expected = {PREFIX + name for name in ONCE_DIVERGED[framework]}
            firing = f'ALERTS{{alertstate="firing", instance="{instance}"}}'
            # The alerts come one after another, and each lasts for longer than this test.
            prometheus.wait_for(
                firing, lambda found, expected=expected: expected <= names(found), timeout=120
            )
            assert names(prometheus.query(f"last_over_time({firing}[1h])")) == expected
            prometheus.wait_for(for_instance(alerts, instance), [({}, len(expected))].__eq__)
        assert {
            value for _, value in prometheus.query("last_over_time(tapewatch_adapter_errors_total[1h])")
        } == {0}
