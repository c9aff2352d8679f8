"""Checkpoints in TensorFlow's V1 format, which TensorFlow writes here."""

from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw

NUMBERS = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 bool complex64 complex128"
VALUES = {
    **{name: (np.arange(6).reshape(2, 3) - 2.5).astype(np.int64).astype(name) for name in NUMBERS.split()},
    "scope/scalar": np.float32(1.5),
    "empty": np.zeros((0, 2), np.float32),
    "text": np.array([b"a", b"", b"\xff\0"], object),
    "large": np.random.default_rng(0).normal(size=(300, 400)).astype(np.float32),
    "parts": np.arange(70.0).reshape(10, 7),
}


def save(directory, sharded):
    """`parts` is saved in two slices, which a sharded checkpoint puts in different files."""
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default():
        variables = [tf.Variable(x, name=name) for name, x in VALUES.items() if name != "parts"]
        for device, (start, stop) in enumerate([(0, 4), (4, 10)]):
            with tf.device(f"/cpu:{device}"):
                variables.append(part := tf.Variable(VALUES["parts"][start:stop]))
            part._set_save_slice_info(
                tf.Variable.SaveSliceInfo("parts", [10, 7], [start, 0], [stop - start, 7])
            )
        saver = tf.train.Saver(variables, sharded=sharded, write_version=tf.train.SaverDef.V1)
        with tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
            session.run(tf.global_variables_initializer())
            return saver.save(session, f"{directory}/model.ckpt", 7, write_meta_graph=False)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    return save(tmp_path_factory.mktemp("single"), False)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return save(tmp_path_factory.mktemp("sharded"), True)


def test_every_tensor_is_read_by_path_pattern_or_directory(single, sharded):
    assert "?????" in sharded
    for path in (
        single,
        Path(single).parent,
        sharded,
        Path(sharded).parent,
        sharded.replace("?????", "00001"),
    ):
        with tw.train.load_checkpoint(path) as reader:
            assert reader.format == "TensorFlow V1 checkpoint"
            assert reader.get_variable_to_shape_map() == {name: list(x.shape) for name, x in VALUES.items()}
            for name, x in VALUES.items():
                np.testing.assert_array_equal(reader.get_tensor(name), x, strict=True)


def test_one_changed_bit_is_found(single, tmp_path):
    data = bytearray(Path(single).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "damaged").write_bytes(data)
    with pytest.raises(tw.errors.DataLossError, match="does not match its checksum"):
        tw.train.load_variable(tmp_path / "damaged", "large")


def test_a_file_that_was_cut_short_is_damaged(single, tmp_path):
    (tmp_path / "short").write_bytes(Path(single).read_bytes()[:-100])
    with pytest.raises(tw.errors.DataLossError):
        tw.train.load_checkpoint(tmp_path / "short")


def test_a_missing_shard_is_named(sharded, tmp_path):
    first = Path(sharded.replace("?????", "00000"))
    (tmp_path / first.name).write_bytes(first.read_bytes())
    with pytest.raises(tw.errors.NotFoundError, match="00001-of-"):
        tw.train.load_checkpoint(tmp_path / Path(sharded).name)
