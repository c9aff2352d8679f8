"""The record: what it keeps, what it leaves out, and what becomes of it when things go wrong."""

import json
import os
import random
import signal
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from support.records import SimulatedRun
from support.supervised import finished, python, started, until
from tapewatch.jobs.faults import Fault
from tapewatch.jobs.record import folder
from tapewatch.jobs.record.format import RecordError, decode
from tapewatch.jobs.record.history import History
from tapewatch.jobs.report.comparison import as_text, compare
from tapewatch.jobs.report.page import render
from tapewatch.jobs.report.summary import as_json, summarize
from tapewatch.jobs.report.training import Training
from tapewatch.monitoring import CollectionRegistry, TrainingMonitor, catalogue
from tapewatch.monitoring.runs.marks import MAX_MARKS
from tapewatch.monitoring.runs.timeline import marks_of
from tapewatch.monitoring.thresholds import Thresholds

STORED = Path(__file__).parents[1] / "fixtures" / "records" / "version-1.jsonl"
WEEK = 7 * 24 * 3600


def summary_of(path):
    return summarize(Training(folder.read(path)), Thresholds())


def test_a_record_of_version_1_still_opens():
    summary = summary_of(STORED)
    assert (summary["verdict"], summary["cause"], summary["steps"]) == ("failed", "ValueError", 60)
    assert (summary["program"], summary["damaged_lines"]) == ("python train.py", 0)
    assert summary["traceback"][-1].endswith("in check")
    flops = {row["layer"]: row["flops"] for row in summary["layers"]}
    # One product forward and two backward, and a little for the update.
    assert flops["layers/1"] == pytest.approx(60 * 3 * (2 * 32 * 128 * 10), rel=0.1)


def test_a_week_stays_small_and_evenly_covered(tmp_path):
    run, sizes = SimulatedRun(tmp_path), []
    layers = {f"blocks/{index}/{'attention' * 20}": 0.123 for index in range(120)}
    while run.now < WEEK:
        run.step(loss=1.0, layers=layers, step=1000.0)
        sizes.append((tmp_path / "record.jsonl").stat().st_size)
    # Once the file has been replaced twice, its size only repeats itself, however often it is written.
    assert sum(later < earlier for earlier, later in pairwise(sizes)) >= 2
    assert max(sizes) < 12e6
    run.end()
    times = [sample.time for sample in folder.read(tmp_path).samples]
    assert (times[0], times[-1]) == (1000, run.now)
    assert max(later - earlier for earlier, later in pairwise(times)) < WEEK / 250


@pytest.mark.parametrize("size", [1, 300, 5000])
def test_a_history_keeps_within_its_limits_and_keeps_both_ends(size):
    history, rng, now = History(50, 4000), random.Random(size), 0.0
    for index in range(2000):
        now += rng.choice([0, 0.5, 10])
        history.add(now, line := b"%04d" % index + b"x" * size)
        lines = history.lines()
        assert (lines[0][:4], lines[-1]) == (b"0000", line)
        assert len(lines) <= 51
        assert len(lines) <= 4 or sum(map(len, lines)) <= 4000 + 2 * len(line)


def test_a_monitor_marks_evenly_spaced_steps_with_their_loss():
    registry = CollectionRegistry()
    with TrainingMonitor("m", registry) as monitor:
        for step in range(1, 3 * MAX_MARKS + 1):
            with monitor.step():
                monitor.record_loss(step / 2)
    marks = marks_of("m", registry)
    assert [(mark.steps, mark.loss) for mark in marks] == [(n, n / 2) for n in range(4, 3 * MAX_MARKS + 1, 4)]


def test_a_record_survives_the_kill_of_its_writer(tmp_path):
    script = """
        with monitoring.TrainingMonitor() as monitor:
            for _ in range(7):
                monitor.record_step(0.01)
            input()
    """
    record = tmp_path / "record"
    with started(tmp_path, script, "--record", record, env={**os.environ, "TMPDIR": str(tmp_path)}) as job:
        until(lambda: (record / "record.jsonl").exists() and summary_of(record)["steps"] == 7)
        assert (summary_of(record)["state"], summary_of(record)["verdict"]) == ("running", "compute_bound")
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    summary = summary_of(record)
    assert (summary["state"], summary["verdict"], summary["steps"]) == ("vanished", "failed", 7)


def test_no_secret_gets_into_the_folder(tmp_path):
    script = """
        monitoring.StringGauge("/app/key", "Key.").get_cell().set("hunter2")
        def connect():
            raise ConnectionError("https://me:hunter2@example.invalid")
        connect()
    """
    arguments = "--token", "hunter2", "-phunter2", "--key=hunter2.py", "s3://b/x.py?sig=hunter2.py"
    command = ["env", "KEY=hunter2", *python(tmp_path, script), *arguments]
    finished(tmp_path, command, "--record", "record", env={**os.environ, "API_TOKEN": "hunter2"})
    files = {path.name: path.read_text() for path in (tmp_path / "record").iterdir()}
    assert files.keys() == {"record.jsonl", "summary.json", "report.html"}
    assert not [name for name, text in files.items() if "hunter2" in text or "API_TOKEN" in text]
    summary = json.loads(files["summary.json"])
    assert (summary["program"], summary["cause"]) == ("env job.py", "ConnectionError")
    assert summary["traceback"][-1].endswith("in connect")


def test_a_folder_that_cannot_be_made_leaves_the_job_alone(tmp_path):
    (tmp_path / "file").touch()
    job = finished(tmp_path, [sys.executable, "-c", "print('done')"], "--record", "file/record")
    assert (job.returncode, job.output) == (0, "done\n")
    assert job.page.value("run_record_errors_total", operation="write") >= 1
    assert job.said.count("cannot write the record in file/record: Not a directory") == 1


def test_nothing_is_lost_to_a_disk_that_was_full_for_a_while(tmp_path):
    run = SimulatedRun(tmp_path, Fault(after=2, times=3))
    for _ in range(8):
        run.step(step=1.0)
    assert [sample.time for sample in folder.read(tmp_path).samples] == list(range(1, 9))
    assert run.cell(catalogue.RUN_RECORD_ERRORS, "write").value() == 3
    assert len(run.said) == 1
    run.end()


def test_an_earlier_record_is_kept_and_a_live_one_is_left_alone(tmp_path):
    first, second = SimulatedRun(tmp_path, name="first"), SimulatedRun(tmp_path, name="second")
    first.step(step=1.0)
    second.step(step=1.0)
    assert "another run is recording there" in second.said[0]
    first.end()
    second.end()
    assert folder.read(tmp_path).header.name == "second"
    assert folder.read(tmp_path / "record.1.jsonl").header.name == "first"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"\x89PNG\r\n", "does not begin with a record's header"),
        (b'{"verdict": "failed"}\n', "does not begin with a record's header"),
        (b"[" * 100_000, "does not begin with a record's header"),
        (
            b'{"format": "tapewatch record", "version": 2}\n',
            "version 2 of the format, and this tapewatch reads 1",
        ),
    ],
    ids=["empty", "binary", "summary", "nested", "newer"],
)
def test_what_is_no_record_is_refused_with_the_reason(tmp_path, content, message):
    (tmp_path / "record.jsonl").write_bytes(content)
    with pytest.raises(RecordError, match=message):
        folder.read(tmp_path)


def test_a_record_that_was_cut_short_gives_its_readable_part():
    content = STORED.read_bytes()
    whole = decode(content.splitlines())
    for end in range(content.index(b"\n") + 1, len(content), 97):
        record = decode(content[:end].splitlines())
        assert record.damaged_lines <= 1
        assert record.samples == whole.samples[: len(record.samples)]
        assert summarize(Training(record), Thresholds())["verdict"] == "failed"


def _spoil(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _spoil(value[key], rng)
        return value
    return rng.choice([None, 0, -1, 1e-320, 1e30, 1e308, 10**400, "NaN", "-Infinity", "\ud800", "", [], {}])


def test_no_wrong_value_breaks_a_report_or_a_comparison(monkeypatch):
    monkeypatch.setattr("tapewatch.jobs.report.noise._RESAMPLES", 12)
    header, *lines = STORED.read_bytes().splitlines()
    good, rng = Training(folder.read(STORED)), random.Random(0)
    for index in range(300):
        spoiled = [json.dumps(_spoil(json.loads(line), rng)).encode() for line in lines]
        training = Training(decode([header, *spoiled]))
        summary = summarize(training, Thresholds())
        assert json.loads(as_json(summary))["steps"] == training.steps
        if len(training.marks) >= 10:
            assert list(as_text(compare(good, training, 0.1), 0.1))
        if index % 100 == 0:
            assert render(training, summary).encode()
