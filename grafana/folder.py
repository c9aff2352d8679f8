"""The files that Prometheus and Grafana are given, as text by their paths within one folder."""

from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path

import yaml

from .alerts import rule_file
from .panels import dashboards
from .thresholds import Thresholds

RUNBOOK = "runbook.md"
SETUP = (
    "compose.yaml",
    "prometheus.yml",
    "provisioning/dashboards/tapewatch.yml",
    "provisioning/datasources/prometheus.yml",
)
"""The files in which users put their own addresses."""

_HEADER = "# Written by tapewatch. To change a threshold, run `tapewatch dashboards DIR --set NAME=VALUE`.\n"


def files(limits: Thresholds) -> dict[str, str]:
    """The dashboards and the rules. This needs the `grafana` extra."""
    from .render import render

    boards = {f"dashboards/{board.name}.json": render(board) for board in dashboards(limits)}
    return {**boards, **_rules(limits)}


def files_for_users(limits: Thresholds) -> dict[str, str]:
    """With the runbook. This needs the extra only if `limits` change a dashboard, since the usual ones ship."""
    boards = dashboards(limits)
    if boards != dashboards(Thresholds()):
        return {**files(limits), **shipped([RUNBOOK])}
    return {**_rules(limits), **shipped([RUNBOOK, *(f"dashboards/{board.name}.json" for board in boards)])}


def shipped(paths: Iterable[str]) -> dict[str, str]:
    return {path: resources.files(__package__).joinpath(path).read_text(encoding="utf-8") for path in paths}


def write(folder: Path, texts: Mapping[str, str]) -> None:
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")


def _rules(limits: Thresholds) -> dict[str, str]:
    return {"rules/tapewatch.yml": _HEADER + yaml.safe_dump(rule_file(limits), sort_keys=False, width=110)}
