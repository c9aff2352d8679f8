"""`tapewatch train --checkpoint-dir` and `tapewatch inspect`."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import pytest

import tapewatch.runtime as tw
from support.storage import flip


def training(directory, *more):
    return ["train", "--port", "0", "--json", "--checkpoint-dir", directory, *more]


def tensors(directory):
    reader = tw.train.load_checkpoint(directory)
    return {name: reader.get_tensor(name).tobytes() for name in reader.get_variable_to_shape_map()}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_signalled_run_resumes_as_if_never_stopped(tmp_path, tapewatch, number):
    command = [sys.executable, "-m", "tapewatch.cli", *training(tmp_path / "a", "--epochs", "1000000")]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    ) as process:
        try:
            while tw.train.latest_checkpoint(tmp_path / "a") is None:
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(number)
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    saved = int(tw.train.load_variable(tmp_path / "a", "optimizer/iterations"))
    if number != signal.SIGKILL:
        assert (process.returncode, json.loads(output)["steps"]) == (128 + number, saved)
    epochs = saved // 12 + 1
    resumed = tapewatch(*training(tmp_path / "a", "--epochs", epochs))
    result = json.loads(resumed.stdout)
    assert (result["resumed_at"], result["steps"]) == (saved, 12 * epochs - saved)
    assert f"Resuming after step {saved:,}" in resumed.stderr
    tapewatch(*training(tmp_path / "b", "--epochs", epochs))
    assert tensors(tmp_path / "a") == tensors(tmp_path / "b")


def test_a_finished_run_says_so_and_a_damaged_checkpoint_is_reported(tmp_path, tapewatch):
    arguments = training(tmp_path, "--epochs", 1, "--checkpoint-every", 5, "--checkpoint-keep", 2)
    tapewatch(*arguments)
    assert sorted(os.listdir(tmp_path)) == ["ckpt-10.safetensors", "ckpt-12.safetensors"]
    again = tapewatch(*arguments)
    assert (again.exit_code, json.loads(again.stdout)["steps"]) == (0, 0)
    assert "give --epochs above 1" in again.stderr
    flip(tmp_path / "ckpt-12.safetensors", -1000)
    mended = tapewatch(*arguments)
    assert (mended.exit_code, json.loads(mended.stdout)["steps"]) == (0, 2)
    assert "ckpt-12.safetensors is damaged" in mended.stderr


def test_what_cannot_work_is_refused_before_training(tmp_path, tapewatch, metrics):
    tapewatch(*training(tmp_path, "--epochs", 1))
    metrics.reset()
    for arguments, says in [
        (training(tmp_path, "--model", "cnn"), "model/layers/1/kernel is float32[64, 256] in the file"),
        (training(tmp_path, "--seed", 3), "the seed was 0 and is now 3"),
        (training(tmp_path / "ckpt-12.safetensors"), "cannot take checkpoints"),
        (["train", "--checkpoint-every", 5], "needs --checkpoint-dir"),
    ]:
        refused = tapewatch(*arguments)
        assert (refused.exit_code != 0, refused.stdout, says in refused.stderr) == (True, "", True), (
            refused.stderr
        )
    assert metrics.delta("/tapewatch/train/steps") == 0


def test_a_run_whose_saves_all_fail_finishes_and_exits_with_1(tmp_path, tapewatch):
    done = tapewatch(
        *training(tmp_path, "--epochs", 2, "--inject", "site=file,match=append,error=UNAVAILABLE")
    )
    result = json.loads(done.stdout)
    assert (done.exit_code, result["steps"]) == (1, 24)
    assert "step 24 was not saved, and there is none yet" in result["error"]


def test_inspect_lists_and_verifies(tmp_path, tapewatch):
    path = tw.train.Checkpoint(w={"\x1b[2J[red]": tw.Variable([[1.0, 2.0]])}).save(tmp_path / "c")
    listed = tapewatch("inspect", tmp_path, "--verify")
    assert (listed.exit_code, listed.stdout.splitlines()[1].split()) == (
        0,
        ["w/\\x1b[2J[red]", "float32", "[1,", "2]"],
    )
    flip(path, -10)
    assert tapewatch("inspect", path).exit_code == 0
    checked = tapewatch("inspect", path, "--verify", "--json")
    assert (checked.exit_code, list(json.loads(checked.stdout)["errors"])) == (1, ["w/\x1b[2J[red]"])
    assert "[DATA_LOSS]" in checked.stderr
    missing = tapewatch("inspect", tmp_path / "none")
    assert (missing.exit_code, "[NOT_FOUND]" in missing.stderr) == (1, True)


def test_inspect_does_not_take_another_programs_file_for_a_damaged_one(tmp_path, tapewatch):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "weights")
    refused = tapewatch("inspect", tmp_path / "model.pt")
    assert refused.exit_code == 1
    assert "model.pt is no file of tapewatch's or TensorFlow's" in refused.stderr


def test_inspect_lists_a_tensorflow_saved_model(tmp_path, tapewatch):
    tf = pytest.importorskip("tensorflow")
    tf.saved_model.save(tf.train.Checkpoint(v=tf.Variable([1, 2, 3])), tmp_path)
    listed = json.loads(tapewatch("inspect", tmp_path, "--json").stdout)
    assert listed["format"] == "TensorFlow tensor bundle"
    assert {"name": "v/.ATTRIBUTES/VARIABLE_VALUE", "dtype": "int32", "shape": [3]} in listed["tensors"]
