"""Files that the safetensors library wrote."""

import copy
import json

import ml_dtypes
import numpy as np
import pytest
import typer
from safetensors.numpy import save_file

import tapewatch.runtime as tw
from tapewatch.cli.inspect import inspect

PLAIN = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64", "complex64"]
VALUES = np.array([[0, 1, 2], [3, 4, 6]])
INDEX = "model.safetensors.index.json"


def everything(path):
    with tw.train.load_checkpoint(path) as reader:
        return {name: reader.get_tensor(name).tolist() for name in reader.get_variable_to_shape_map()}


def write(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(dtype, shape, start, stop):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.fixture
def shards(tmp_path):
    names = {name: f"model-0000{number}-of-00002.safetensors" for number, name in enumerate("ab", 1)}
    for value, (name, shard) in enumerate(names.items()):
        save_file({name: np.array([value])}, tmp_path / shard)
    (tmp_path / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": names}))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}, {"content": "x", "version": "9"}])
def test_every_type_is_read_with_its_values(tmp_path, metadata):
    tensors = {name: VALUES.astype(name) for name in PLAIN}
    tensors |= {"bfloat16": VALUES.astype(ml_dtypes.bfloat16), "float32": np.array(2.5, np.float32)}
    tensors["int8"] = np.zeros((0, 3), np.int8)
    save_file(tensors, tmp_path / "model.safetensors", metadata)
    with tw.train.load_checkpoint(tmp_path) as reader:
        assert {name: kind.name for name, kind in reader.get_variable_to_dtype_map().items()} == {
            n: n for n in tensors
        }
        for name, array in tensors.items():
            expected = array.astype(np.float32) if name == "bfloat16" else array
            np.testing.assert_array_equal(reader.get_tensor(name), expected, strict=True)


def test_a_header_may_be_unpadded_in_any_order_or_empty(tmp_path):
    header = {"b": entry("F8_E5M2", [1], 1, 2), "__metadata__": None, "a": entry("F8_E4M3", [1], 0, 1)}
    assert everything(write(tmp_path / "small", header, b"\x38\xc0")) == {"a": [1.0], "b": [-2.0]}
    assert everything(write(tmp_path / "empty", {})) == {}


def test_a_packed_type_is_listed_and_keeps_no_other_from_being_read(tmp_path):
    path = write(tmp_path / "f", {"a": entry("F4", [2], 0, 1), "b": entry("U8", [], 1, 2)}, b"\1\7")
    assert (tw.train.list_variables(path), tw.train.load_variable(path, "b")) == ([("a", [2]), ("b", [])], 7)
    with pytest.raises(tw.errors.UnimplementedError, match="has the type F4"):
        tw.train.load_variable(path, "a")


def test_shards_open_by_their_index_their_directory_or_one_at_a_time(shards, monkeypatch):
    both = {"a": [0], "b": [1]}
    monkeypatch.chdir(shards)
    assert everything(shards) == everything(shards / INDEX) == everything(INDEX) == both
    assert everything("model-00002-of-00002.safetensors") == {"b": [1]}
    (shards / INDEX).unlink()
    assert everything(shards) == both
    assert copy.copy(tw.train.load_checkpoint(shards)).get_tensor("b") == 1


def test_a_missing_shard_is_reported(shards):
    (shards / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(tw.errors.NotFoundError, match="model-00002"):
        everything(shards)
    (shards / INDEX).unlink()
    with pytest.raises(tw.errors.NotFoundError, match="only 1 of 2 shards"):
        everything(shards)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([], "no weight_map"),
        ({"weight_map": {"a": "../other.safetensors"}}, "no file in its directory"),
        ({"weight_map": {"a": 1}}, "no file in its directory"),
        ({"weight_map": {"b": "model-00001-of-00002.safetensors"}}, "'b' in .* does not hold it"),
    ],
)
def test_a_wrong_index_is_explained(shards, index, message):
    (shards / INDEX).write_text(json.dumps(index))
    with pytest.raises(tw.errors.OpError, match=message):
        everything(shards)


@pytest.mark.parametrize(
    "header",
    [
        {"a": entry("F32", [2], 0, 8)},
        {"a": entry("F32", [2**40], 0, 4)},
        {"a": entry("U8", [3], 0, 3), "b": entry("U8", [2], 2, 4)},
        {"a": entry("U8", [-4], 0, 4)},
        {"a": 1},
    ],
)
def test_a_layout_that_does_not_fit_the_file_is_damage(tmp_path, header):
    with pytest.raises(tw.errors.DataLossError, match="is damaged"):
        tw.train.load_checkpoint(write(tmp_path / "f", header, bytes(4)))


def test_restoring_such_a_file_says_what_to_use(shards):
    with pytest.raises(tw.errors.DataLossError, match=r"another program's .* load_weights"):
        tw.train.Checkpoint(a=tw.Variable([0])).restore(shards / "model-00001-of-00002.safetensors")


def test_inspect_does_not_claim_that_checksums_match(shards, capsys):
    with pytest.raises(typer.Exit):
        inspect(str(shards), verify=True)
    printed = capsys.readouterr().out
    assert "2 tensors, 2 values" in printed
    assert printed.endswith("The format has no checksums.\n")
