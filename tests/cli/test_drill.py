import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support import broken_drills
from support.programs import eventually, require
from tapewatch.cli import app
from tapewatch.cli.drill.rehearsal import Rehearsal
from tapewatch.cli.drill.scenarios import DRILLS
from tapewatch.cli.scrape import Endpoint, ScrapeError
from tapewatch.grafana.alerts import Recorder, alerts
from tapewatch.grafana.thresholds import Thresholds
from tapewatch.monitoring import catalogue
from tapewatch.monitoring.catalogue.failures import FAILURES

COMMAND = [sys.executable, "-m", "tapewatch.cli", "drill"]


def is_gone(target):
    try:
        Endpoint(target).read()
    except ScrapeError:
        return True
    return False


def test_every_failure_metric_has_a_drill():
    drilled = {sign.metric for drill in DRILLS.values() for sign in drill.signs}
    assert [metric.name for metric in FAILURES if metric not in drilled] == []


def test_every_metric_with_a_status_code_is_a_failure_metric():
    coded = {name for name, metric in catalogue.descriptors().items() if "code" in metric.label_names}
    assert coded <= {metric.name for metric in FAILURES}


def test_every_alert_has_a_drill():
    declared = {alert.name for alert in alerts(Thresholds(), Recorder(Thresholds()))}
    assert declared == {drill.alert for drill in DRILLS.values()} - {None}


def test_the_manual_lists_every_drill():
    manual = (Path(__file__).parents[2] / "docs/reference/drills.md").read_text()
    assert [name for name in DRILLS if f"| `{name}` |" not in manual] == []


class HastyRehearsal(Rehearsal):
    """Ends once all has happened that will, instead of waiting out its timeout for what never does."""

    def _all_have_shown(self):
        assert not super()._all_have_shown()
        judges = {judge.drill.name: judge for judge in self._judges}
        overflowing = judges["wrong-alert"], judges["not-silent"]
        return all(
            "CardinalityOverflow" in each.fired and not each._unmoved() for each in overflowing
        ) and all(judges[name].look() for name in ("crash", "pair", "launched"))


def test_a_drill_that_proves_nothing_fails(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(broken_drills.__file__).parents[1]))
    monkeypatch.setenv("OTEL_SERVICE_NAME", "the user's")
    with HastyRehearsal(list(broken_drills.DRILLS.values()), require("prometheus"), timeout=300) as rehearsal:
        outcomes = {verdict.drill: (verdict.result, verdict.problem) for verdict in rehearsal.run()}
        targets = [labels["instance"] for labels in rehearsal.prometheus.labels('up{job=~"pair|launched"}')]
    assert outcomes == {
        "no-fault": ("FAIL", "/tapewatch/op/errors did not move as expected"),
        "wrong-alert": ("FAIL", "its alert did not fire"),
        "not-silent": ("FAIL", "CardinalityOverflow fired"),
        "crash": ("FAIL", "its training exited with status 1: RuntimeError: the script is wrong"),
        "no-module": ("skip", "needs a_module_that_is_absent"),
        "pair": ("pass", None),
        "launched": ("pass", None),
    }
    assert len(targets) == 4
    eventually(lambda: all(map(is_gone, targets)), lambda: "a training outlived the rehearsal")


def test_without_prometheus_the_metrics_are_checked_and_the_alert_is_not():
    result = CliRunner().invoke(app, ["drill", "op-errors"], env={"PATH": "", "COLUMNS": "80"})
    assert result.exit_code == 0, result.output
    for text in (
        "One MatMul fails, once",
        "op/errors: 0 to 1",
        "OpErrors: not checked",
        "1 passed, 0 failed.",
    ):
        assert text in result.output


def test_a_failed_drill_fails_the_command():
    result = CliRunner().invoke(app, ["drill", "run-stalled", "--no-prometheus", "--timeout=0.001", "--json"])
    assert result.exit_code == 1
    assert [verdict["result"] for verdict in json.loads(result.stdout)] == ["FAIL"]


def test_a_prometheus_that_cannot_start_is_one_message(tmp_path):
    (tmp_path / "prometheus").write_text("#!/bin/sh\necho 'no room for data'; exit 3")
    (tmp_path / "prometheus").chmod(0o755)
    result = CliRunner().invoke(app, ["drill", "op-errors"], env={"PATH": str(tmp_path)})
    assert result.exit_code == 1
    assert result.stderr.endswith("Error: Prometheus exited with status 3: no room for data\n")


def test_a_signal_ends_the_drills_and_leaves_nothing(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*COMMAND, "healthy", "--no-prometheus"], env=environment, stderr=subprocess.PIPE
    ) as child:
        (file,) = eventually(lambda: list(tmp_path.glob("*/*/*.target")), lambda: "no training began", 90)
        target = file.read_text()
        child.terminate()
        assert b"Traceback" not in child.communicate(timeout=60)[1]
    assert child.returncode == 128 + signal.SIGTERM
    assert is_gone(target)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "there is no drill 'nonesuch'"),
        (["--timeout", "nan"], "finite number above 0"),
        (["--prometheus"], "prometheus is not installed"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    result = CliRunner().invoke(app, ["drill", *arguments], env={"PATH": ""})
    assert isinstance(result.exception, SystemExit)
    assert message in result.stderr
