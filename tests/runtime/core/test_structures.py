"""Shapes, nested structures and errors: the plain values that the rest is built from."""

import collections
import copy
import dataclasses
import itertools
import pickle

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import errors, nest, shapes

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


def test_a_shape_acts_as_a_tuple_with_tensorflows_methods():
    shape = tw.zeros([2, 3]).shape
    assert shape == (2, 3)
    assert shape == [2, 3]
    assert shape != [3, 2]
    assert (shape.rank, shape.num_elements(), shape[1:].as_list()) == (2, 6, [3])
    assert (shape + shape[:1]).as_list() == [2, 3, 2]
    assert tw.TensorShape(3) == [3]


def test_an_unknown_size_or_rank_is_compatible_with_any():
    partial, unknown = tw.TensorShape([None, 3]), tw.TensorShape(None)
    assert [partial.is_compatible_with(s) for s in ([2, 3], [2, 4], [3], unknown)] == [
        True,
        False,
        False,
        True,
    ]
    assert (partial.is_fully_defined(), partial.num_elements(), unknown.rank) == (False, None, None)
    assert unknown != tw.TensorShape([])
    with pytest.raises(ValueError, match="unknown rank"):
        unknown.as_list()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dims", [None, [], [2, None]])
def test_a_copy_of_a_shape_or_spec_equals_it(clone, dims):
    assert clone(tw.TensorShape(dims)) == tw.TensorShape(dims)
    assert clone(tw.TensorSpec(dims, tw.int8)) == tw.TensorSpec(dims, tw.int8)


@pytest.mark.parametrize("make", [tw.zeros, np.zeros])
def test_a_spec_checks_dtype_and_shape(make):
    spec = tw.TensorSpec([None, 3])
    assert spec.is_compatible_with(make([2, 3], "float32"))
    assert not spec.is_compatible_with(make([2, 3], "float64"))
    assert not spec.is_compatible_with(make([3, 2], "float32"))


def test_broadcasting_shapes_agrees_with_numpy():
    candidates = [s for rank in range(3) for s in itertools.product([0, 1, 2, 3], repeat=rank)]
    for a, b in itertools.product(candidates, repeat=2):
        try:
            expected = np.broadcast_shapes(a, b)
        except ValueError:
            with pytest.raises(errors.InvalidArgumentError, match="cannot be broadcast"):
                shapes.broadcast(a, b)
        else:
            assert shapes.broadcast(a, b) == expected


def test_broadcasting_keeps_a_size_unknown_unless_the_other_settles_it():
    assert shapes.broadcast((None, None, 1, 4), (3, 1, None, None)) == (3, None, None, 4)


def test_leaves_come_in_tensorflows_order():
    tf = pytest.importorskip("tensorflow")
    structure = {"b": [1, (2, Point(3, None))], "a": collections.OrderedDict(z=4, y="text"), "c": []}
    assert nest.flatten(structure) == tf.nest.flatten(structure)


def test_mapping_keeps_each_containers_type_and_order():
    result = nest.map_structure(str, {"b": Point(1, [2]), "a": Box((3,)), "c": collections.Counter(n=4)})
    assert result == {"b": Point("1", ["2"]), "a": Box(("3",)), "c": {"n": "4"}}
    assert (list(result), type(result["b"]), type(result["c"])) == (
        ["b", "a", "c"],
        Point,
        collections.Counter,
    )


def test_tensors_shapes_and_text_are_leaves():
    assert not any(map(nest.is_nested, [tw.ones([2]), tw.TensorShape([2]), "ab", np.ones(2), Box]))
    assert all(map(nest.is_nested, [[], {}, Box(1)]))


def test_structures_that_differ_are_refused():
    with pytest.raises(ValueError, match="structures differ"):
        nest.map_structure(max, {"a": 1}, {"b": 1})
    with pytest.raises(ValueError, match="2 leaves, but 1 values"):
        nest.pack_sequence_as([0, (0,)], [1])


def test_a_structure_that_holds_itself_is_refused():
    endless = {}
    endless["self"] = endless
    with pytest.raises(ValueError, match="holds itself"):
        nest.flatten(endless)


@pytest.mark.parametrize("code", list(errors.Code)[1:])
def test_each_status_code_has_tensorflows_number_and_class(code):
    tf = pytest.importorskip("tensorflow")
    ours = errors.exception_type_from_error_code(code)
    theirs = getattr(tf.errors, ours.__name__)(None, None, "why")
    assert getattr(errors, code.name) == getattr(tf.errors, code.name) == theirs.error_code
    assert ours(None, None, "why").message == ours("why").message == theirs.message


def test_an_error_survives_pickling():
    error = pickle.loads(pickle.dumps(errors.NotFoundError("gone")))
    assert (type(error), error.message) == (errors.NotFoundError, "gone")
