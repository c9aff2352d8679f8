import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
import yaml
from typer.testing import CliRunner

from support.programs import require
from tapewatch.cli import app


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "tapewatch.grafana.render", raising=False)
    monkeypatch.setitem(sys.modules, "grafana_foundation_sdk.builders", None)


def dashboards(*arguments):
    return CliRunner().invoke(app, ["dashboards", *map(str, arguments)])


def links(folder):
    (group,) = yaml.safe_load((folder / "rules/tapewatch.yml").read_text())["groups"]
    return [rule["annotations"]["runbook_url"] for rule in group["rules"] if "alert" in rule]


@pytest.mark.usefixtures("without_the_extra")
def test_the_folder_is_whole_and_each_link_leads_to_a_heading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("my {{ files }} #1 é")
    assert dashboards(folder).exit_code == 0
    assert json.loads((folder / "dashboards/training.json").read_text())["uid"] == "tapewatch-training"
    subprocess.run([require("promtool"), "check", "config", "prometheus.yml"], cwd=folder, check=True)
    assert (folder / "provisioning/datasources/prometheus.yml").exists()

    runbook = (folder / "runbook.md").read_text()
    headings = {f"#{heading.lower()}" for heading in re.findall(r"^## (\w+)$", runbook, re.MULTILINE)}
    for link in map(urlsplit, links(folder)):
        assert (link.scheme, url2pathname(link.path)) == ("file", str(tmp_path / folder / "runbook.md"))
        assert f"#{link.fragment}" in headings
    assert set(re.findall(r"\]\((.*?)\)", runbook)) <= headings


@pytest.mark.usefixtures("without_the_extra")
def test_only_a_threshold_that_changes_a_dashboard_needs_the_extra(tmp_path):
    assert dashboards(tmp_path, "--set", "runbook=https://wiki.example/runs").exit_code == 0
    assert all(link.startswith("https://wiki.example/runs#") for link in links(tmp_path))
    refused = dashboards(tmp_path / "other", "--set", "stall=77")
    assert (refused.exit_code, ".[grafana]" in refused.stderr) == (1, True)
    assert not (tmp_path / "other").exists()


def test_writing_again_changes_the_thresholds_and_keeps_the_users_targets(tmp_path):
    dashboards(tmp_path)
    (tmp_path / "prometheus.yml").write_text("mine")
    assert dashboards(tmp_path, "--set", "stall=77").exit_code == 0
    assert "> 77" in (tmp_path / "rules/tapewatch.yml").read_text()
    assert '"value": 77' in (tmp_path / "dashboards/training.json").read_text()
    assert (tmp_path / "prometheus.yml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"), [(["file"], "cannot write"), (["new", "--set", "stal=1"], "'stal' is none of")]
)
def test_bad_input_gets_one_message(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    result = dashboards(*arguments)
    assert isinstance(result.exception, SystemExit)
    assert message in result.stderr
