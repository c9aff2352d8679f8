"""CheckpointReader on files that TensorFlow writes."""

import os
import random
import shutil
import tracemalloc
from pathlib import Path

import google_crc32c
import ml_dtypes
import numpy as np
import pytest

import tapewatch.runtime as tw
from support.storage import DAMAGE, flip, mutations
from tapewatch.runtime import dtypes as dt

tf = pytest.importorskip("tensorflow")

ERRORS = "/tapewatch/checkpoint/errors"


def save(prefix, tensors, slices=None):
    names, values = zip(*(tensors.items() if isinstance(tensors, dict) else tensors), strict=True)
    specs = slices or [""] * len(names)
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=specs, tensors=list(values))
    return str(prefix)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_every_dtype_reads_as_in_tensorflow(tmp_path):
    tensors = {}
    for shape in [(), (0, 2), (5,), (2, 3, 4)]:
        values = np.random.default_rng(0).uniform(0, 100, shape)
        for t in dt.ALL - {dt.bfloat16}:  # That is read as float32, which the next test checks.
            tensors[f"{t.name}/{len(shape)}"] = np.asarray(values * (1 - 1j if t.is_complex else 1)).astype(
                t.dtype
            )
    tensors |= {"text": np.array([[b"", b"a\0"], ["é".encode(), b"x" * 300]], object), "word": b"one\0"}
    prefix = save(tmp_path / "all", tensors)
    ours, theirs = tw.train.load_checkpoint(prefix), tf.train.load_checkpoint(prefix)
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert ours.get_variable_to_dtype_map() == {
        k: t.name for k, t in theirs.get_variable_to_dtype_map().items()
    }
    assert ours.debug_string() == theirs.debug_string()
    assert tw.train.list_variables(prefix) == tf.train.list_variables(prefix)
    for name, expected in tensors.items():
        assert type(ours.get_tensor(name)) is type(theirs.get_tensor(name))
        assert_same(ours.get_tensor(name), expected)


def test_types_that_numpy_lacks_come_widened(tmp_path):
    values = np.array([0, 1, -2, 6], np.float32)
    floats = {
        name: values.astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e5m2", "float8_e4m3fn")
    }
    others = {"qint8": tf.bitcast(values.astype(np.int8), tf.qint8), "int4": values.astype(ml_dtypes.int4)}
    reader = tw.train.load_checkpoint(
        save(tmp_path / "c", {**floats, **others, "scalar": floats["bfloat16"][1]})
    )
    for name in [*floats, *others]:
        assert reader.get_variable_to_dtype_map()[name].name == name
        assert_same(reader.get_tensor(name), values if name in floats else values.astype(np.int8))
    assert_same(reader.get_tensor("scalar"), np.float32(1))


def test_slices_in_several_shards_are_put_together(tmp_path):
    matrix, words = (
        np.arange(9000 * 3, dtype=np.float32).reshape(9000, 3),
        np.array([b"a", b"bc", b""], object),
    )
    parts = [
        save(tmp_path / "a", [("m", matrix[:70]), ("w", words[:1])], ["9000 3 0,70:-", "3 0,1"]),
        save(tmp_path / "b", [("m", matrix[70:8192]), ("w", words[1:])], ["9000 3 70,8122:-", "3 1,2"]),
        save(
            tmp_path / "c",
            [("m", matrix[8192:, :1]), ("m", matrix[8192:, 1:])],
            ["9000 3 8192,808:0,1", "9000 3 8192,808:1,2"],
        ),
    ]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "whole"))
    reader = tw.train.load_checkpoint(tmp_path / "whole.data-00001-of-00003")
    assert reader.get_variable_to_shape_map() == {"m": [9000, 3], "w": [3]}
    assert_same(reader.get_tensor("m"), matrix)
    assert_same(reader.get_tensor("w"), words)
    (tmp_path / "whole.data-00002-of-00003").unlink()
    with pytest.raises(tw.errors.NotFoundError, match="data-00002-of-00003"):
        reader.get_tensor("m")


def test_slices_that_leave_a_hole_are_refused(tmp_path):
    prefix = save(tmp_path / "c", {"v": np.ones(2)}, ["3 0,2"])
    with pytest.raises(tw.errors.DataLossError, match="leave part of it out"):
        tw.train.load_variable(prefix, "v")


def test_an_index_of_several_blocks(tmp_path):
    tensors = {f"layer/{at}/{'n' * 900}": np.int32(at) for at in range(700)}
    reader = tw.train.load_checkpoint(save(tmp_path / "c", tensors))
    assert os.path.getsize(tmp_path / "c.index") > 2 * 262_144
    assert {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()} == tensors


def test_a_managers_directory_is_found_also_after_a_move(tmp_path, metrics):
    variable = tf.Variable([1.0])
    checkpoint = tf.train.Checkpoint(v=variable, data=iter(tf.data.Dataset.range(3)))
    manager = tf.train.CheckpointManager(checkpoint, tmp_path / "a", 2)
    for _ in range(3):
        variable.assign_add([1.0])
        manager.save()
    assert tw.train.latest_checkpoint(tmp_path / "a") == manager.latest_checkpoint
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    reader = tw.train.load_checkpoint(moved)
    assert reader.get_tensor("v/.ATTRIBUTES/VARIABLE_VALUE") == [4]
    assert reader.has_tensor(b"_CHECKPOINTABLE_OBJECT_GRAPH")
    with pytest.raises(tw.errors.NotFoundError, match="Did you mean 'v/"):
        reader.get_tensor("v/ATTRIBUTES/VARIABLE_VALUE")
    with pytest.raises(tw.errors.UnimplementedError, match="variant"):
        reader.get_tensor("data/.ATTRIBUTES/ITERATOR_STATE")
    with pytest.raises(tw.errors.UnimplementedError, match="load_checkpoint"):
        tw.train.Checkpoint(v=tw.Variable([0.0])).restore(moved)
    with pytest.raises(tw.errors.NotFoundError, match="there is no checkpoint"):
        tw.train.load_checkpoint(tmp_path / "a")
    assert [metrics.delta(ERRORS, operation="load", code=x) for x in ("NOT_FOUND", "UNIMPLEMENTED")] == [2, 2]

    state = moved / "checkpoint"
    for changed in mutations(state.read_bytes(), 200, seed=0):
        state.write_bytes(changed)
        try:
            assert tw.train.latest_checkpoint(moved) in (None, f"{moved}/ckpt-2", f"{moved}/ckpt-3")
        except DAMAGE:
            continue


def test_damage_to_data_shows_when_that_tensor_is_read(tmp_path, metrics):
    reader = tw.train.load_checkpoint(
        save(tmp_path / "c", {"a": np.ones(4), "b": np.ones(4), "c": np.ones(4)})
    )
    shard = tmp_path / "c.data-00000-of-00001"
    flip(shard, 40)
    os.truncate(shard, 90)
    assert_same(reader.get_tensor("a"), np.ones(4))
    with pytest.raises(tw.errors.DataLossError, match="'b' does not match its checksum"):
        reader.get_tensor("b")
    with pytest.raises(tw.errors.OutOfRangeError, match="cut short"):
        reader.get_tensor("c")
    assert [metrics.delta(ERRORS, operation="load", code=x) for x in ("DATA_LOSS", "OUT_OF_RANGE")] == [1, 1]


def test_it_needs_no_tensorflow(tmp_path, run_python):
    save(tmp_path / "c", {"v": np.int32(7)})
    script = """
        import sys, tapewatch.runtime as tw
        assert not {"google.protobuf", "google_crc32c"} & set(sys.modules)
        print(tw.train.load_variable("c", "v:0"), "tensorflow" in sys.modules)
    """
    assert run_python(script) == "7 False"


TENSORS = {"f": np.arange(6.0).reshape(2, 3), "s": np.array([b"ab", b"", b"cde"], object), "p": np.arange(4)}


@pytest.fixture
def small(tmp_path):
    pieces = [("f", TENSORS["f"]), ("s", TENSORS["s"]), ("p", TENSORS["p"][:1]), ("p", TENSORS["p"][1:])]
    return save(tmp_path / "c", pieces, ["", "", "4 0,1", "4 1,3"])


def read_all(prefix):
    reader = tw.train.load_checkpoint(prefix)
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_a_mutated_file_never_gives_a_wrong_tensor(small, suffix):
    path = Path(small + suffix)
    data, refused = path.read_bytes(), 0
    flipped = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data))]
    for changed in [*flipped, *(data[:at] for at in range(len(data))), *mutations(data, 400, seed=3)]:
        path.write_bytes(changed)
        try:
            np.testing.assert_equal(read_all(small), TENSORS)
        except DAMAGE:
            refused += 1
    assert refused > len(data) + 300


def masked_crc(data):
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def test_a_forged_index_gives_a_status_and_allocates_little(small):
    """With its checksum put right, damage reaches the parsers behind it."""
    path = Path(f"{small}.index")
    data, dice, refused = path.read_bytes(), random.Random(4), 0
    end = next(at for at in range(1, len(data)) if masked_crc(data[:at]) == data[at : at + 4])
    tracemalloc.start()
    try:
        for _ in range(800):
            block, at = bytearray(data[:end]), dice.randrange(end - 6)
            run = dice.choice([dice.randbytes(1), b"\x00", b"\x7f", b"\xff\xff\xff\xff\x0f"])
            block[at : at + len(run)] = run
            path.write_bytes(block + masked_crc(bytes(block)) + data[end + 4 :])
            try:
                read_all(small)
            except (*DAMAGE, tw.errors.NotFoundError, tw.errors.UnimplementedError):
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()
    assert refused > 400


def test_a_huge_tensor_that_the_shards_cannot_hold_is_refused(tmp_path):
    prefix = save(tmp_path / "c", {"v": np.ones(2)}, [f"{2**50} 0,2"])
    with pytest.raises(tw.errors.OutOfRangeError, match="its shards hold 16 bytes"):
        tw.train.load_variable(prefix, "v")


def leveldb_block(entries):
    """Of (bytes shared with the last key, rest of the key, value), with the block's trailer."""
    body = b"".join(varints(shared, len(key), len(value)) + key + value for shared, key, value in entries)
    body += bytes(4) + (1).to_bytes(4, "little") + b"\0"
    return body + masked_crc(body)


def varints(*numbers):
    return b"".join(bytes([n & 127 | 128, n >> 7 & 127 | 128, n >> 14]) for n in numbers)


def write_index(prefix, entries):
    data = leveldb_block(entries)
    index = leveldb_block([(0, b"~", varints(0, len(data) - 5))])
    footer = varints(0, 0, len(data), len(index) - 5).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    Path(f"{prefix}.index").write_bytes(data + index + footer)


def test_keys_that_would_dwarf_their_index_are_refused(tmp_path):
    write_index(tmp_path / "c", [(0, b"k" * 20_000, b""), *((20_000 + n, b"k", b"") for n in range(5000))])
    with pytest.raises(tw.errors.DataLossError, match="times that in keys"):
        tw.train.load_checkpoint(tmp_path / "c")


def test_slices_that_overlap_are_refused(tmp_path):
    prefix = save(tmp_path / "c", [("v", np.ones(2)), ("v", np.zeros(2))], ["3 0,2", "3 1,2"])
    with pytest.raises(tw.errors.DataLossError, match="overlap"):
        tw.train.load_variable(prefix, "v")
