"""Each verdict from a real run whose fault outweighs all else, and their edges under a controlled clock."""

import json
import math
import random
import sys
import textwrap
from pathlib import Path

import pytest

from support.mpi import LOCAL
from support.records import SimulatedRun
from support.supervised import finished, python
from tapewatch.jobs.report.summary import summarize
from tapewatch.monitoring import catalogue
from tapewatch.monitoring.thresholds import Thresholds

LOOP = """
import tapewatch.runtime as tw

model, optimizer = tw.nn.Sequential([tw.nn.Dense(4), tw.nn.Dense(1)], name="net"), tw.optimizers.SGD(0.01)
monitor, x = monitoring.TrainingMonitor(), tw.ones([8, 4])

def learn():
    with tw.GradientTape() as tape:
        loss = tw.reduce_mean(tw.square(model(x) - 1.0))
    variables = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
    return loss

def train(steps, before=lambda step: None, batches=None):
    learn()  # What happens only once, such as an import, would weigh on so short a run.
    with monitor:
        for step in batches or range(steps):
            with monitor.step():
                before(step)
                monitor.record_loss(learn())
"""

FAULTS = {
    "failed": "train(10, lambda step: 1 / (5 - step))",
    "diverged": """
        optimizer = tw.optimizers.SGD(1e6)
        train(30)
    """,
    "input_bound": """
        def load():
            for step in range(30):
                yield step
                monitor.record_data_wait(1000)
        train(30, batches=load())
    """,
    "compile_bound": """
        @tw.function
        def scale(x, step):
            time.sleep(0.2)
            return x * step
        tw.function(lambda x: x + 1)(x)  # The first trace imports its libraries.
        train(12, lambda step: scale(x, step))
    """,
    "checkpoint_bound": """
        def save(step):
            with monitor.phase("checkpoint"):
                time.sleep(0.2)
        train(12, save)
    """,
    "memory_growth": """
        kept = []
        def leak(step):
            flush()
            while step and f'"steps":{step}.0,' not in open("record/record.jsonl").read():
                time.sleep(0.02)
            kept.append(tw.ones([5 * 2**20]) + 1)
        train(9, leak)
    """,
}


def summary_of(folder, command):
    job = finished(folder, command, "--record", "record")
    assert "tapewatch: report: record/report.html" in job.said, job.said
    summary = json.loads((folder / "record" / "summary.json").read_text())
    assert f"tapewatch: verdict: {summary['verdict']}\n" in job.said
    return summary


@pytest.mark.parametrize("verdict", FAULTS)
def test_a_run_with_a_fault_gets_its_verdict(tmp_path, verdict):
    summary = summary_of(tmp_path, LOOP + textwrap.dedent(FAULTS[verdict]))
    assert list(summary)[:3] == ["verdict", "evidence", "advice"]
    assert summary["verdict"] == verdict, summary["evidence"]


def test_the_advice_after_a_crash_in_compiled_code_shows_the_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONFAULTHANDLER", "1")
    script = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"
    job = finished(tmp_path, script, "--record", "record")
    (advice,) = json.loads((tmp_path / "record" / "summary.json").read_text())["advice"]
    assert "PYTHONFAULTHANDLER=1" in advice
    assert 'job.py", line' in job.said


def test_a_rank_that_keeps_its_peer_waiting_is_named(tmp_path, monkeypatch):
    for name, value in LOCAL.items():
        monkeypatch.setenv(name, value)
    script = """
def meet(step):
    time.sleep(0.15 * tw.distribute.rank())
    tw.distribute.barrier()
tw.distribute.rank()
train(20, meet)
"""
    mpiexec = str(Path(sys.executable).with_name("mpiexec"))
    summary = summary_of(tmp_path, [mpiexec, "-n", "2", *python(tmp_path, LOOP + script)])
    assert (summary["verdict"], [row["rank"] for row in summary["ranks"]]) == ("straggler", [0, 1])
    assert summary["evidence"][0].startswith("Rank 1 kept")


def test_a_healthy_run_is_compute_bound_and_needs_no_record_to_say_so(tmp_path):
    job = finished(tmp_path, LOOP + "train(30)")
    assert "tapewatch: verdict: compute_bound\n" in job.said
    costliest = job.said.partition("costliest layers:\n")[2].splitlines()
    assert len(costliest) == 3
    assert {line.split()[-1] for line in costliest} < {"net", "net/layers/0", "net/layers/1", "layer)"}
    assert not list(tmp_path.rglob("*.json*"))


@pytest.mark.parametrize(("wait", "verdict"), [(0.45, "compute_bound"), (0.55, "input_bound")])
def test_the_wait_for_data_is_held_to_the_alerts_share_after_the_warm_up(wait, verdict):
    run = SimulatedRun()
    run.step(step=1.0, data=500.0)
    for _ in range(100):
        run.step(step=10 * (1 - wait), data=10 * wait)
    assert run.verdict() == verdict
    assert run.verdict(input_share=0.6) == "compute_bound"


@pytest.mark.parametrize(
    ("loss", "verdict"),
    [
        (lambda step, noise: noise * 3 / (1 + step / 20), "compute_bound"),
        (lambda step, noise: 50 if step > 196 else noise, "compute_bound"),
        (lambda step, noise: 0.001 if step < 100 else 0.05, "compute_bound"),
        (lambda step, noise: -noise - step, "compute_bound"),
        (lambda step, noise: math.nan if step == 20 else noise, "compute_bound"),
        (lambda step, noise: noise if step < 100 else noise + 5, "diverged"),
        (lambda step, noise: noise if step < 190 else math.inf, "diverged"),
    ],
    ids=["falls", "spikes", "near zero", "negative", "recovers", "rises", "overflows"],
)
def test_a_loss_has_diverged_only_if_it_stays_high(loss, verdict):
    run, rng = SimulatedRun(), random.Random(0)
    for step in range(200):  # All within one sample.
        run.step(loss(step, rng.uniform(0.2, 1.8)), step=0.001)
    assert run.verdict() == verdict


@pytest.mark.parametrize(
    ("megabytes", "verdict"),
    [
        (lambda minute: 100 + minute * 20, "memory_growth"),
        (lambda minute: 100 + max(minute - 90, 0) * 20, "memory_growth"),
        (lambda minute: 100 + minute * 5, "compute_bound"),
        (lambda minute: 100 + min(minute, 30) * 500, "compute_bound"),
        (lambda minute: 100 + minute % 2 * 900, "compute_bound"),
        (lambda minute: 100 if minute < 110 else 9000, "compute_bound"),
    ],
    ids=["leak", "late leak", "below the limit", "cache fills", "sawtooth", "one jump"],
)
def test_memory_grows_only_if_its_low_point_keeps_rising(megabytes, verdict):
    run = SimulatedRun()
    while run.now < 7200:
        run.cell(catalogue.PROCESS_RESIDENT_MEMORY, "main").set(int(megabytes(run.now / 60) * 1e6))
        run.step(step=30.0)
    assert run.verdict() == verdict


@pytest.mark.parametrize(("outside", "first"), [(1.0, "net/head"), (9.0, "MatMul")])
def test_the_advice_names_an_op_where_most_time_is_in_no_layer(outside, first):
    run = SimulatedRun()
    run.cell(catalogue.LAYER_TIME, "(none)", "(none)", "forward").increase_by(outside)
    run.cell(catalogue.OP_DURATION, "MatMul", "CPU:0").add(5.0)
    run.step(layers={"head": 2.0}, step=20.0)
    assert summarize(run.end(), Thresholds())["advice"][0].startswith(f"Begin with {first}, which takes")


@pytest.mark.parametrize(
    ("seconds", "compilations", "verdict"),
    [(0.05, 2, "compute_bound"), (0.05, 11, "compile_bound"), (1.5, 2, "compile_bound")],
)
def test_a_few_quick_traces_do_not_make_a_short_run_compile_bound(seconds, compilations, verdict):
    run = SimulatedRun()
    for _ in range(compilations):
        run.cell(catalogue.FUNCTION_TRACES, "f", "first_call").increase_by(1)
    run.step(step=0.01, compile=seconds)
    assert run.verdict() == verdict


def test_a_job_that_took_no_step_has_no_verdict():
    assert SimulatedRun().verdict() is None
