import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tapewatch.grafana.folder import files
from tapewatch.grafana.thresholds import Thresholds
from tapewatch.monitoring import catalogue, naming

GRAFANA = Path(__file__).parents[2] / "grafana"
GENERATED = files(Thresholds())
BOARDS = {Path(path).stem: json.loads(text) for path, text in GENERATED.items() if path.endswith(".json")}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def generate(*arguments, prelude=""):
    script = f"{prelude}\nimport runpy; runpy.run_module('tapewatch.grafana', run_name='__main__')"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


def test_the_committed_files_are_what_the_generator_writes():
    paths = [*GRAFANA.glob("dashboards/*"), GRAFANA / "rules/tapewatch.yml"]
    committed = {path.relative_to(GRAFANA).as_posix(): path.read_text() for path in paths}
    drifted = [path for path in {*committed, *GENERATED} if committed.get(path) != GENERATED.get(path)]
    assert not drifted, "run `make dashboards`"


def test_every_built_in_metric_is_on_a_panel():
    queries = [target["expr"] for board in BOARDS.values() for p in panels(board) for target in p["targets"]]
    shown = set(re.findall(r"(tapewatch_\w+?)(?:_bucket|_sum|_count)?\{", " ".join(queries)))
    missing = [
        name
        for name, metric in catalogue.descriptors().items()
        if naming.prometheus_name(metric) not in shown
    ]
    assert not missing, "add panels in grafana/panels/"


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_each_panel_is_explained_and_follows_the_variables(board):
    assert [variable["name"] for variable in board["templating"]["list"]] == ["datasource", "job", "instance"]
    for panel in panels(board):
        assert panel["description"].endswith("."), panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert (
            panel["options"]["yAxis"] if panel["type"] == "heatmap" else panel["fieldConfig"]["defaults"]
        )["unit"]
        assert panel["type"] != "timeseries" or panel["options"]["legend"]["showLegend"]
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0
        for target in panel["targets"]:
            assert target["legendFormat"]
            selectors = re.findall(r"\{.*?\}", target["expr"])
            assert all('job=~"$job", instance=~"$instance"' in selector for selector in selectors)


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_the_panels_tile_the_grid(board):
    boxes = [panel["gridPos"] for panel in board["panels"]]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))
    assert len({panel["id"] for panel in board["panels"]}) == len(boxes)


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_the_links_to_the_other_dashboards_stay_in_sight(board):
    (link,) = board["links"]
    assert "placement" not in link


def test_a_stat_of_one_rank_names_it():
    modes = {panel["title"]: panel["options"].get("textMode") for panel in panels(BOARDS["ranks"])}
    assert modes["Waits least"] == modes["Waits most"] == "value_and_name"


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_panel_that_tells_instances_apart_tells_their_ranks_apart(board):
    for target in (target for panel in panels(board) for target in panel["targets"]):
        for labels in re.findall(r"sum by \((.*?)\)", target["expr"]):
            is_the_whole_jobs = "tapewatch_run_" in target["expr"]
            assert "instance" not in labels or "rank" in labels or is_the_whole_jobs, target["expr"]


def test_the_generator_takes_other_thresholds(tmp_path):
    assert generate(tmp_path / "ours", "--set", "stall=77").returncode == 0
    assert "> 77 and" in (tmp_path / "ours/rules/tapewatch.yml").read_text()
    assert '"value": 77' in (tmp_path / "ours/dashboards/training.json").read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("stal=1", "'stal' is none of"),
        ("stall=5m", "must be a whole number"),
        ("stall=0", "above 0"),
        ("slow_factor=nan", "finite"),
        ("window=900", "must be longer than window"),
        ("input_share=1", "below 1"),
        ("loss_factor=1", "above 1"),
        ("runbook={{ 1 }}", "template"),
    ],
)
def test_a_bad_threshold_is_refused(setting, message):
    with pytest.raises(ValueError, match=message):
        Thresholds().changed([setting])


def test_without_the_sdk_the_generator_names_the_extra(tmp_path):
    done = generate(tmp_path, prelude="import sys; sys.modules['grafana_foundation_sdk'] = None")
    assert done.returncode == 1
    assert '".[grafana]"' in done.stderr
    assert "Traceback" not in done.stderr
