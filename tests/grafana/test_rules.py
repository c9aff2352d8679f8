import re
import subprocess
from pathlib import Path

import pytest
import yaml

from support.programs import require
from tapewatch.grafana.alerts import rule_file
from tapewatch.grafana.thresholds import Thresholds

ROOT = Path(__file__).parents[2]
GRAFANA = ROOT / "grafana"
ALERTS = {rule["alert"]: rule for rule in rule_file(Thresholds())["groups"][0]["rules"] if "alert" in rule}


def load(path):
    return yaml.safe_load((GRAFANA / path).read_text())


@pytest.mark.parametrize(
    "arguments", ["test rules rules/tapewatch.test.yml", "check config --lint-fatal prometheus.yml"]
)
def test_promtool_accepts(arguments):
    done = subprocess.run(
        [require("promtool"), *arguments.split()], cwd=GRAFANA, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("alert", ALERTS)
def test_promtool_sees_the_alert_both_firing_and_silent(alert):
    checks = [
        check for case in load("rules/tapewatch.test.yml")["tests"] for check in case["promql_expr_test"]
    ]
    named = f'alertname="{alert}"'
    firing = [sample for check in checks if "firing" in check["expr"] for sample in check["exp_samples"]]
    assert any(named in sample["labels"] for sample in firing)
    assert any(named in check["expr"] and not check["exp_samples"] for check in checks)


def test_the_runbook_has_an_entry_for_each_alert_and_no_other():
    headings = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    links = [rule["annotations"]["runbook_url"] for rule in ALERTS.values()]
    assert sorted(links) == sorted(f"docs/runbook.md#{heading.lower()}" for heading in headings)


@pytest.mark.parametrize(("name", "value"), vars(Thresholds()).items())
def test_each_threshold_reaches_the_rules_and_the_manual(name, value):
    other = (
        "elsewhere"
        if isinstance(value, str)
        else value + type(value)(1) / 4
        if isinstance(value, float)
        else value + 1
    )
    assert rule_file(Thresholds().changed([f"{name}={other}"])) != rule_file(Thresholds())
    assert f"| `{name}` | {value} |" in (ROOT / "docs/reference/alerts.md").read_text()


def test_the_compose_file_mounts_what_exists_and_listens_on_loopback():
    services = load("compose.yaml")["services"]
    mounts = [volume.split(":") for service in services.values() for volume in service["volumes"]]
    mounted = {target: GRAFANA / source for source, target, *_ in mounts if source.startswith("./")}
    assert all(path.exists() for path in mounted.values())
    (provider,) = load("provisioning/dashboards/tapewatch.yml")["providers"]
    assert mounted[provider["options"]["path"]] == GRAFANA / "dashboards"

    (source,) = load("provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == "http://127.0.0.1:9090"
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert not any("ports" in service for service in services.values())
    assert source["jsonData"]["timeInterval"] == load("prometheus.yml")["global"]["scrape_interval"]
