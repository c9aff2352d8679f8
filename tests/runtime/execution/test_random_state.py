import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.execution import random_state


@pytest.fixture(autouse=True)
def state(registry, monkeypatch):
    monkeypatch.setattr(random_state, "MAX_STREAMS", 8)
    with tw.Context(registry) as context:
        tw.random.set_seed(1)
        yield context._random


def draw(seed):
    return float(tw.random.normal([], seed=seed))


def test_a_seed_for_each_step_is_not_kept_and_disturbs_no_stream_that_is_in_use(state):
    expected = [draw(-1) for _ in range(50)], [draw(None) for _ in range(2)]
    tw.random.set_seed(1)
    first = draw(None)
    steady = [(draw(step), draw(-1))[1] for step in range(50)]
    assert (steady, [first, draw(None)]) == expected
    assert len(state.snapshot()[1]) == 8


def test_a_snapshot_brings_back_every_stream_and_which_goes_next(state):
    seeds = [None if n == 12 else int(n) for n in np.random.default_rng(0).integers(13, size=300)]
    snapshots, values = [], []
    for seed in seeds:
        snapshots.append(state.snapshot())
        values.append(draw(seed))
    for start in range(0, 300, 23):
        state.restore(snapshots[start])
        assert [draw(seed) for seed in seeds[start:]] == values[start:]


def test_a_checkpoint_with_more_streams_than_are_kept_now_is_restored_whole(state, tmp_path, monkeypatch):
    monkeypatch.setattr(random_state, "MAX_STREAMS", 100)
    first = [draw(seed) for seed in range(20)]
    checkpoint = tw.train.Checkpoint(random=tw.context())
    path = checkpoint.save(tmp_path / "c")
    second = [draw(seed) for seed in range(20)]
    monkeypatch.setattr(random_state, "MAX_STREAMS", 8)
    checkpoint.restore(path)
    assert [draw(seed) for seed in range(20)] == second != first
