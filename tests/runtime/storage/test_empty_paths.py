"""An empty path, as from an unset variable, is refused rather than taken for the working directory."""

import pytest

import tapewatch.runtime as tw

CALLS = {
    "save": lambda checkpoint: checkpoint.save(""),
    "write": lambda checkpoint: checkpoint.write(""),
    "restore": lambda checkpoint: checkpoint.restore(""),
    "manager": lambda checkpoint: tw.train.CheckpointManager(checkpoint, "", 2),
    "latest": lambda _: tw.train.latest_checkpoint(""),
    "reader": lambda _: tw.train.load_checkpoint(""),
    "run": lambda _: tw.training.Checkpoints(""),
    "data": lambda _: tw.training.load_data(""),
    "save function": lambda _: tw.saved_model.save(tw.function(lambda x: x, [tw.TensorSpec([])]), ""),
    "load function": lambda _: tw.saved_model.load(""),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_empty_path_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tw.errors.InvalidArgumentError, match=r"the path of the .* is empty"):
        CALLS[name](tw.train.Checkpoint(v=tw.Variable(1.0)))
    assert not list(tmp_path.iterdir())
