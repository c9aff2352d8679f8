"""The trainer's phases and progress. Time passes only where a test plants it."""

import time

import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.storage import CheckpointManager
from tapewatch.runtime.training import Checkpoints, Trainer

TRAIN = "/tapewatch/train/"

pytestmark = pytest.mark.usefixtures("seeded_context")


@pytest.fixture
def slow_down(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slow_down(owner, name, seconds):
        original = getattr(owner, name)

        def slow(*args, **kwargs):
            now[0] += seconds
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, slow)

    return slow_down


def phases(registry):
    points = registry.collect_metrics().point_set_map[TRAIN + "phase_time"].points
    return {point.labels["phase"]: point.value for point in points if point.value}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict, {"forward": 6, "backward": 60, "optimizer": 600}),
        (lambda: {"traced": True}, {"compile": 111}),
        (lambda: {"executor": tw.Executor(enable_async=True)}, {"step": 666}),
    ],
    ids=["eager", "traced", "queued"],
)
def test_planted_time_shows_in_its_phase(digits, registry, slow_down, tmp_path, options, expected):
    trainer = Trainer(tw.training.mlp(digits), tw.optimizers.SGD(0.01), **options())
    trainer._build(next(digits.train.batches(1))[0])
    slow_down(trainer._inventory, "logits", 1)
    slow_down(tw.GradientTape, "gradient", 10)
    slow_down(tw.optimizers.SGD, "apply_gradients", 100)
    slow_down(CheckpointManager, "save", 1000)
    trainer.fit(digits, epochs=2, batch_size=500, checkpoints=Checkpoints(tmp_path))
    trainer.evaluate(digits.test, batch_size=1000)
    assert phases(registry) == {**expected, "checkpoint": 2000, "evaluation": 1}


def test_progress_survives_a_resume_and_passes_a_skipped_step(digits, watched, tmp_path):
    def fit(on_step):
        trainer = Trainer(tw.training.mlp(digits), tw.optimizers.SGD(0.01), on_error="skip")
        trainer.fit(digits, 2, 300, on_step=lambda loss: on_step(trainer), checkpoints=Checkpoints(tmp_path))
        return trainer

    def place():
        return [watched.value(TRAIN + name) for name in ("current_step", "planned_steps", "progress")]

    fit(lambda trainer: trainer.steps == 4 and trainer.stop())
    assert place() == [4, 10, 0.4]
    seen = []
    with tw.faults.inject(site="gradient", match="MatMul", error="INTERNAL", times=1):
        trainer = fit(lambda trainer: seen.append(place()[0]))
    assert (seen, place(), trainer.failed_steps) == ([5, 6, 7, 8, 9, 10], [10, 10, 1], 1)
    assert watched.delta(TRAIN + "repeated_steps") == 0
    loss = trainer.evaluate(digits.test, split="validation").loss
    assert watched.value(TRAIN + "scalar", name="validation_loss") == loss
