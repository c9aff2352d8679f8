"""The Trainer with checkpoints."""

import os

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.storage import flip
from tapewatch.runtime.training import Checkpoints, Dataset, Trainer

ERRORS = "/tapewatch/checkpoint/errors"


def dataset(seed=0):
    random = np.random.default_rng(seed)
    return Dataset.from_arrays(random.normal(size=(45, 6)), np.arange(45) % 3)


def run(checkpoints=None, epochs=3, stop_after=None, data=0, batch_size=8, seed=0, rate=0.01, **options):
    """A run as a new process would make it, of 5 steps an epoch. Gives its losses, and the bits that it ends with."""
    tw.random.set_seed(0)
    model = tw.nn.Sequential([tw.nn.Dense(8), tw.nn.BatchNorm(), tw.nn.Dropout(0.3), tw.nn.Dense(3)])
    trainer, losses = Trainer(model, tw.optimizers.Adam(rate), **options), []

    def on_step(loss):
        losses.append(loss)
        if len(losses) == stop_after:
            trainer.stop()

    trainer.fit(dataset(data), epochs, batch_size, seed, on_step, checkpoints)
    return losses, [np.array(x).tobytes() for x in (*model.variables, *trainer.optimizer.variables)]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("stop_after", [1, 5, 7])
@pytest.mark.parametrize("rate", [0.01, tw.optimizers.schedules.CosineDecay(0.01, 15)])
def test_a_resumed_run_is_the_same_bit_for_bit(tmp_path, traced, stop_after, rate):
    losses, bits = run(traced=traced, rate=rate)
    first, _ = run(Checkpoints(tmp_path), stop_after=stop_after, traced=traced, rate=rate)
    rest, resumed = run(Checkpoints(tmp_path), traced=traced, rate=rate)
    assert (len(first), first + rest, resumed) == (stop_after, losses, bits)


def test_a_finished_run_does_no_more_until_given_more_epochs(tmp_path, metrics):
    _, bits = run(Checkpoints(tmp_path), epochs=2)
    metrics.reset()
    assert run(Checkpoints(tmp_path), epochs=2) == run(Checkpoints(tmp_path), epochs=1) == ([], bits)
    assert metrics.delta("/tapewatch/checkpoint/duration", operation="save") == 0
    assert metrics.delta("/tapewatch/train/epochs") == 0
    assert run(Checkpoints(tmp_path))[1] == run()[1]


@pytest.mark.parametrize("traced", [False, True])
def test_a_run_that_a_step_stopped_resumes_at_that_step(tmp_path, traced):
    fault = tw.faults.inject(site="op", match="ResourceApplyAdam", error="INTERNAL", after=7)
    with pytest.raises(tw.errors.InternalError), fault:
        run(Checkpoints(tmp_path), traced=traced)
    losses, bits = run(traced=traced)
    assert run(Checkpoints(tmp_path), traced=traced) == (losses[7:], bits)


def test_skipped_steps_keep_their_place_in_the_data(tmp_path):
    def skipping(*arguments, **options):
        with tw.faults.inject(site="op", match="ResourceApplyAdam", error="INTERNAL", after=2, times=1):
            return run(*arguments, on_error="skip", **options)

    skipping(Checkpoints(tmp_path), stop_after=4)
    assert run(Checkpoints(tmp_path))[1] == skipping()[1]


def test_a_damaged_checkpoint_costs_only_the_steps_since_the_one_before(tmp_path):
    run(Checkpoints(tmp_path, every=2, keep=2), stop_after=7)
    assert sorted(os.listdir(tmp_path)) == ["ckpt-6.safetensors", "ckpt-7.safetensors"]
    flip(tmp_path / "ckpt-7.safetensors", -200)
    losses, bits = run()
    assert run(Checkpoints(tmp_path, every=1)) == (losses[6:], bits)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"data": 1}, "the training data was 36 examples with checksum"),
        ({"batch_size": 4}, "the batch size was 8 and is now 4"),
        ({"seed": 1}, "the seed was 0 and is now 1"),
        ({"rate": 0.5}, "the learning rate was 0.01 and is now 0.5"),
    ],
)
def test_other_settings_are_refused(tmp_path, change, says):
    run(Checkpoints(tmp_path), epochs=1)
    with pytest.raises(tw.errors.FailedPreconditionError, match=says):
        run(Checkpoints(tmp_path), **change)
    assert os.listdir(tmp_path) == ["ckpt-5.safetensors"]


def test_failing_saves_are_counted_and_logged_and_training_goes_on(tmp_path, metrics, caplog):
    with tw.faults.inject(site="file", match="commit", error="UNAVAILABLE", after=2, times=3):
        result = run(Checkpoints(tmp_path, every=2))
    assert result == run()
    assert metrics.delta(ERRORS) == metrics.delta(ERRORS, operation="save", code="UNAVAILABLE") == 3
    failed, recovered = caplog.messages
    assert "step 4 was not saved, and the last one is of step 2" in failed
    assert "saved again, from step 10" in recovered


def test_a_failed_last_save_raises(tmp_path):
    full = tw.faults.inject(site="file", match="commit", error="RESOURCE_EXHAUSTED", after=2)
    with pytest.raises(tw.errors.ResourceExhaustedError, match="step 15 was not saved"), full:
        run(Checkpoints(tmp_path))


def test_an_unusable_directory_is_refused_before_the_first_step(tmp_path, metrics):
    (tmp_path / "file").touch()
    with pytest.raises(tw.errors.OpError, match="cannot take checkpoints"):
        run(Checkpoints(tmp_path / "file"))
    denied = tw.faults.inject(site="file", match="open_atomic", error="PERMISSION_DENIED")
    with pytest.raises(tw.errors.PermissionDeniedError, match="cannot take checkpoints"), denied:
        run(Checkpoints(tmp_path))
    assert metrics.delta("/tapewatch/train/steps") == 0


def test_a_checkpoint_renamed_to_a_later_step_is_refused_before_training(tmp_path, metrics):
    losses, bits = run()
    run(Checkpoints(tmp_path, keep=1), stop_after=7)
    (tmp_path / "ckpt-7.safetensors").rename(tmp_path / "ckpt-100.safetensors")
    metrics.reset()
    with pytest.raises(tw.errors.FailedPreconditionError, match=r"ckpt-100.*step 7; name it ckpt-7"):
        run(Checkpoints(tmp_path))
    assert metrics.delta("/tapewatch/train/steps") == 0
    (tmp_path / "ckpt-100.safetensors").rename(tmp_path / "ckpt-7.safetensors")
    assert run(Checkpoints(tmp_path)) == (losses[7:], bits)


def test_a_directory_has_one_writer_and_any_number_of_readers(tmp_path, metrics):
    run(Checkpoints(tmp_path), stop_after=7)
    holder = Checkpoints(tmp_path)
    model = tw.nn.Sequential([tw.nn.Dense(8), tw.nn.BatchNorm(), tw.nn.Dropout(0.3), tw.nn.Dense(3)])
    model(tw.ones([1, 6]))
    assert holder.open(model, tw.optimizers.Adam(0.01), dataset(), 8, 0) == 7
    with pytest.raises(tw.errors.AbortedError, match="another run is using it"):
        run(Checkpoints(tmp_path))
    metrics.reset()
    losses, bits = run()
    assert run(Checkpoints(tmp_path, read_only=True)) == (losses[7:], bits)
    assert metrics.delta("/tapewatch/file/transferred", direction="write") == 0
    holder.close()
    assert run(Checkpoints(tmp_path))[1] == bits
