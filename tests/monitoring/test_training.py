import math
import time

import numpy as np
import pytest

from tapewatch.monitoring import TrainingMonitor

TRAIN = "/tapewatch/train/"


@pytest.fixture
def monitor(registry):
    return TrainingMonitor(registry=registry)


def test_a_loop_is_recorded_under_its_model(metrics):
    began = time.time()
    with TrainingMonitor("loop") as monitor:
        assert metrics.value(TRAIN + "running", model="loop") is True
        for batch in monitor.batches([[1, 2, 3], [4, 5]]):
            with monitor.step(examples=len(batch)):
                monitor.record_loss(np.float32(batch[0] / 8))
        monitor.record_epoch()
        monitor.record_accuracy(0.75, "test")
        monitor.record_gradient_norm(3)
        monitor.record_learning_rate(0.01)
    expected = {
        "steps": 2, "examples": 5, "epochs": 1, "step_duration": 2, "data_wait": 2, "failed_steps": 0,
        "loss": 0.5, "accuracy": 0.75, "gradient_norm": 3, "learning_rate": 0.01, "running": False,
    }  # fmt: skip
    assert {name: metrics.value(TRAIN + name, model="loop") for name in expected} == expected
    assert began <= metrics.value(TRAIN + "last_progress_timestamp", model="loop") <= time.time()


def test_the_wait_for_data_and_the_step_do_not_overlap(monitor, watched, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slow_loader():
        for _ in range(2):
            clock[0] += 1
            yield

    for _ in monitor.batches(slow_loader()):
        with monitor.step():
            clock[0] += 10
        clock[0] += 100
    watched.assert_samples(TRAIN + "data_wait", count=2, sum=2)
    watched.assert_samples(TRAIN + "step_duration", count=2, sum=20)


@pytest.mark.parametrize(("error", "failures"), [(RuntimeError, 1), (KeyboardInterrupt, 0)])
def test_a_step_that_raises_is_no_progress(monitor, watched, error, failures):
    with pytest.raises(error), monitor.step(examples=4):
        raise error
    watched.assert_delta(TRAIN + "failed_steps", failures)
    watched.assert_only_changed(TRAIN + "failed_steps")


def test_the_loss_has_no_series_until_one_is_recorded(monitor, registry):
    with pytest.raises(TypeError):
        monitor.record_loss(None)
    assert registry.collect_metrics().point_set_map[TRAIN + "loss"].points == []
    monitor.record_loss(math.nan)
    assert math.isnan(registry.collect_metrics().point_set_map[TRAIN + "loss"].points[0].value)


@pytest.mark.parametrize(("duration", "examples"), [(-1, 1), (math.nan, 1), ("1", 1), (1, -1), (1, 0.5)])
def test_a_step_with_bad_figures_records_nothing(monitor, watched, duration, examples):
    with pytest.raises((ValueError, TypeError)):
        monitor.record_step(duration, examples)
    watched.assert_only_changed()


def test_an_unknown_split_is_refused(monitor):
    with pytest.raises(ValueError, match=r"one of \['test', 'train', 'validation'\], got 'val'"):
        monitor.record_accuracy(1, "val")
