"""report.html, summary.json and the commands that make them."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser

from typer.testing import CliRunner

from support.command import COMMAND
from support.records import SimulatedRun
from tapewatch.cli import app
from tapewatch.monitoring import catalogue

HOSTILE = '<script>alert("x")</script>\x1b[2J{{ 7 * 7 }}'


class Document(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())


def record(folder, name="head"):
    run = SimulatedRun(folder, name=name)
    run.cell(catalogue.OP_ERRORS, name, "CPU:0", "INTERNAL").increase_by(2)
    run.cell(catalogue.OP_DURATION, name, "CPU:0").add(1.0)
    run.cell(catalogue.LAYER_GRADIENT_NORM, "net", name).set(float("nan"))
    run.recorder.note_stall(600.0, [f'File "{name}", line 1'])
    for step in range(20):
        run.step(1 / (step + 1), {name: 0.75, "body": 0.25}, step=1.0, data=0.25)
    run.end()


def report(*words):
    return CliRunner().invoke(app, ["report", *map(str, words)])


def test_the_report_is_self_contained_and_users_text_stays_text(tmp_path):
    record(tmp_path, HOSTILE)
    result = report(tmp_path)
    assert (result.exit_code, "\x1b" in result.output) == (0, False)
    page = Document(tmp_path / "report.html")
    assert f"net/{HOSTILE}" in page.texts
    assert not {"script", "link", "img", "iframe", "image", "a"} & set(page.tags)
    assert page.tags.count("svg") == 2
    assert all(value.startswith("#") for key, value in page.attributes if key.endswith(("href", "src")))
    assert not re.search(r"url\((?!#)|@import", (tmp_path / "report.html").read_text())
    headings = ["Verdict: compute_bound", "Loss and throughput", "Phases", "Layers", "Gradients", "Ops"]
    headings += ["Memory", "Ranks", "Errors", "Stacks"]
    assert [text for text in page.texts if text in headings] == headings


def test_the_summary_holds_the_runs_figures(tmp_path):
    record(tmp_path)
    result = report(tmp_path, "--json", "--output", tmp_path / "out", "--set", "input_share=0.1")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert json.loads(result.stdout) == summary
    assert (summary["verdict"], summary["steps"], summary["loss"]) == ("input_bound", 20, 0.05)
    assert (summary["seconds"], round(summary["step_to_step_seconds"], 4)) == (25, 1.25)
    assert [(row["phase"], row["share"]) for row in summary["phases"]] == [("data", 0.2), ("step", 0.8)]
    assert [(row["layer"], row["seconds"]) for row in summary["layers"]] == [("head", 15), ("body", 5)]
    assert [(row["labels"]["code"], row["count"]) for row in summary["errors"]] == [("INTERNAL", 2)]
    assert summary["stalls"][0]["stacks"] == ['File "head", line 1']


def test_layers_that_are_timed_in_some_steps_only_stand_for_all_steps(tmp_path):
    run = SimulatedRun(tmp_path)
    for step in range(10):
        if step >= 2:
            for layer, seconds in ("body", 10.0), ("head", 20.0 if step < 5 else 60.0):
                run.cell(catalogue.LAYER_SAMPLED_TIME, "net", layer, "backward").set(seconds)
                run.cell(catalogue.LAYER_SAMPLED_FLOPS, "net", layer, "backward").set(7)
        run.step(step=100.0)
    run.end()
    layers = json.loads(report(tmp_path, "--json").stdout)["layers"]
    assert [(row["layer"], row["backward"], row["flops"]) for row in layers] == [
        ("head", 400, 70),
        ("body", 100, 70),
    ]


def test_a_layer_s_time_in_compiled_steps_adds_to_its_time_in_eager_ops(tmp_path):
    run = SimulatedRun(tmp_path)
    for layer, eager, compiled in ("body", 3.0, 10.0), ("head", 1.0, 20.0):
        run.cell(catalogue.LAYER_TIME, "net", layer, "forward").increase_by(eager)
        run.cell(catalogue.LAYER_SAMPLED_TIME, "net", layer, "forward").set(compiled)
    for _ in range(10):
        run.step(step=100.0)
    run.end()
    layers = json.loads(report(tmp_path, "--json").stdout)["layers"]
    assert [(row["layer"], row["forward"]) for row in layers] == [("head", 201), ("body", 103)]


def test_without_matplotlib_the_report_lacks_only_its_charts(tmp_path, monkeypatch):
    record(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert report(tmp_path).exit_code == 0
    page = Document(tmp_path / "report.html")
    assert "svg" not in page.tags
    assert {"net/head", 'pip install ".[plot]"'} <= set(page.texts)


def test_train_records_itself(tmp_path):
    fault = "site=op,match=SparseSoftmaxCrossEntropyWithLogits,error=INTERNAL,after=12"
    command = [COMMAND, "train", "--port=0", "--json", "--record", tmp_path, "--inject", fault]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (result.returncode, summary["verdict"], summary["cause"]) == (1, "failed", "InternalError")
    assert summary["steps"] == json.loads(result.stdout)["steps"] > 0
    assert "MatMul" in [row["op"] for row in summary["ops"]]
    assert "verdict: failed\n" in result.stderr


def test_a_verdict_needs_no_heavy_library():
    code = "import sys, tapewatch.cli.run, tapewatch.jobs.report.conclusion; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"jinja2", "matplotlib", "numpy"} & set(loaded.split())
