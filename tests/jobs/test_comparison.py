"""`tapewatch compare`, on runs whose clocks are seeded."""

import json
import random

import pytest
from typer.testing import CliRunner

from support.records import SimulatedRun
from tapewatch.cli import app
from tapewatch.jobs.report.comparison import compare


def noisy(seed, steps, factor=1.0, wait=lambda step: 0.0):
    """A busy machine: jitter, a slow start, stray long steps, and a burst that slows a quarter of the run."""
    rng, run = random.Random(seed), SimulatedRun()
    burst, load = rng.randrange(steps), rng.uniform(1, 3)
    for step in range(steps):
        seconds = 0.02 * factor * rng.lognormvariate(0, 0.03) + rng.expovariate(1 / 0.0005)
        seconds *= load if burst <= step < burst + steps / 4 else 1
        seconds += rng.uniform(0, 0.2) if rng.random() < 0.03 else 0
        seconds += rng.uniform(0, 2) if step < steps // 10 else 0
        run.step(step=seconds, data=wait(step))
    return run.end()


@pytest.mark.parametrize("steps", [40, 300])
def test_like_runs_raise_no_alarm_and_a_slower_step_always_does(steps):
    for seed in range(0, 60, 3):
        base = noisy(seed, steps)
        assert compare(base, noisy(seed + 1, steps), 0.1).result != "slower", seed
        assert compare(base, noisy(seed + 2, steps, factor=1.2), 0.1).result == "slower", seed


def steady(steps=200, folder=None, **phases):
    """Each phase is a function of the step."""
    run = SimulatedRun(folder)
    for step in range(steps):
        times = {phase: seconds(step) for phase, seconds in phases.items()}
        run.step(layers={"body": times["step"] - 0.02, "head": 0.02}, **times)
    return run.end()


def usual(step):
    return 0.1


@pytest.mark.parametrize(
    ("phases", "result"),
    [
        ({"step": lambda step: 0.108}, "same"),
        ({"step": lambda step: 0.112}, "slower"),
        ({"step": lambda step: 0.08}, "faster"),
        ({"step": lambda step: 5.0 if step < 30 else 0.1}, "same"),
        ({"step": lambda step: 30.0 if step == 150 else 0.1}, "same"),
        ({"step": usual, "data": lambda step: 0.02}, "slower"),
        ({"step": usual, "other": lambda step: 0.02}, "slower"),
        ({"step": usual, "data": lambda step: 1.0 * (step % 25 == 0)}, "slower"),
        ({"step": usual, "checkpoint": lambda step: 1.0 * (step % 25 == 0)}, "slower"),
        ({"step": lambda step: 0.2 if step > 110 else 0.1}, "unclear"),
    ],
    ids=["8%", "12%", "faster", "warm-up", "one hiccup", "data", "between", "epochs", "checkpoints", "half"],
)
def test_what_counts_as_slower(phases, result):
    assert compare(steady(step=usual), steady(**phases), 0.1).result == result


@pytest.mark.parametrize(
    ("seconds", "result"),
    [
        (lambda step: 0.043 + 0.2 * (step >= 168), "faster"),
        (lambda step: 0.043 if step < 150 else 0.2 if step % 2 else 0.4, "faster"),
        (lambda step: 0.05 if step >= 136 else 0.1 if step < 120 else 0.2, "unclear"),
        (lambda step: 0.05 + 0.1 * (step - 40) / 160, "unclear"),
        (lambda step: 0.2 if step >= 140 else 0.1, "unclear"),
    ],
    ids=["one busy block", "two busy blocks", "halved for a while", "drifts", "doubled for a while"],
)
def test_a_run_whose_pace_varies_widely_is_never_called_the_same(seconds, result):
    assert compare(steady(step=usual), steady(step=seconds), 0.1).result == result


def test_like_runs_are_the_same_however_their_waits_fall_into_the_blocks():
    runs = [steady(step=usual, evaluation=lambda step: 5.0 * (step % 45 == 0)) for _ in range(2)]
    assert compare(*runs, 0.1).result == "same"


def test_slower_steps_that_a_loader_hides_raise_no_alarm():
    def loader_bound(work):
        return steady(step=lambda step: work, data=lambda step: (8 - 16 * work) * (step % 16 == 0))

    assert compare(loader_bound(0.1), loader_bound(0.15), 0.1).result == "same"


def test_the_command_says_what_changed_and_exits_with_1(tmp_path):
    for name, steps, seconds in ("a", 200, 0.1), ("b", 300, 0.13), ("short", 5, 0.1):
        steady(steps, tmp_path / name, step=lambda step, seconds=seconds: seconds, data=lambda step: 0.01)

    def run(*words):
        return CliRunner().invoke(app, ["compare", *(str(tmp_path / name) for name in words[:2]), *words[2:]])

    slower = run("a", "b")
    assert slower.exit_code == 1
    assert "net/body 80 ms 110 ms +37.5% beyond the noise" in " ".join(slower.stdout.split())
    found = json.loads(run("a", "b", "--json").stdout)
    assert found["step_to_step"]["growth"] == pytest.approx(0.14 / 0.11 - 1, abs=1e-4)
    assert [[part["name"] for part in found[kind]] for kind in ("phases", "layers")] == [
        ["step"],
        ["net/body"],
    ]
    assert (run("a", "b", "--max-slowdown", "0.3").exit_code, run("b", "a").exit_code) == (0, 0)
    for words, message in (
        (("a", "short"), "the second record has the times of 5 steps"),
        (("a", "absent"), "there is no record at"),
        (("a", "b", "--max-slowdown", "nan"), "must be 0 or more"),
    ):
        refused = run(*words)
        assert (refused.exit_code, message in refused.stderr) == (2, True)
