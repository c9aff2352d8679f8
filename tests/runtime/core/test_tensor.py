import copy
import operator
import pickle

import numpy as np
import pytest

import tapewatch.runtime as tw

A = np.array([[1.0, -2.0], [3.0, 4.0]], np.float32)
B = np.array([[2.0, 5.0], [3.0, 0.5]], np.float32)
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "matmul", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize("convert", [tw.constant, tw.convert_to_tensor, tw.Variable, tw.identity])
def test_overwriting_an_array_leaves_what_was_made_from_it_unchanged(convert):
    array = np.array([1.0, 2.0], np.float32)
    converted = convert(array)
    array[:] = 9
    assert converted.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("make", [tw.constant, tw.Variable])
@pytest.mark.parametrize("export", [lambda t: t.numpy(), np.asarray, np.array, np.ravel])
def test_writing_to_an_exported_array_leaves_the_tensor_unchanged(make, export):
    tensor = make([1.0, 2.0])
    export(tensor)[:] = 9
    assert tensor.numpy().tolist() == [1, 2]


def test_an_array_without_a_copy_is_refused():
    with pytest.raises(ValueError, match="immutable"):
        np.asarray(tw.ones([2]), copy=False)


def test_a_tensor_cannot_be_assigned_to():
    tensor = alias = tw.constant([1.0])
    tensor += 1
    with pytest.raises(TypeError):
        alias[0] = 5.0
    with pytest.raises(AttributeError):
        alias.dtype = tw.int32
    assert (alias.numpy(), tensor.numpy()) == (1, 2)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (tw.constant, tw.constant),
        (tw.Variable, tw.constant),
        (np.array, tw.constant),
        (tw.Variable, np.array),
        (np.ndarray.tolist, tw.constant),
    ],
)
def test_binary_operators_agree_with_numpy(name, left, right):
    function = getattr(operator, name)
    result = function(left(A), right(B))
    assert type(result) is tw.Tensor
    np.testing.assert_allclose(result.numpy(), function(A, B), rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
@pytest.mark.parametrize("number", [3, 3.0, np.float64(3)])
def test_a_number_on_either_side_takes_the_tensors_dtype(name, number):
    function, tensor = getattr(operator, name), tw.constant(B)
    np.testing.assert_allclose(function(tensor, number).numpy(), function(B, 3), rtol=1e-6, strict=True)
    np.testing.assert_allclose(function(number, tensor).numpy(), function(3, B), rtol=1e-6, strict=True)


def test_a_python_float_keeps_its_precision_beside_a_float64_tensor():
    assert (tw.ones([], tw.float64) * 0.1).numpy() == 0.1


def test_unary_and_logical_operators_agree_with_numpy():
    x = tw.constant(A)
    for function in (operator.neg, operator.pos, abs, lambda x: ~(x > 2) & (x > 0) | (x > 3) ^ (x > 2)):
        np.testing.assert_array_equal(function(x).numpy(), function(A), strict=True)


def test_a_scalar_converts_to_python_and_numpy_numbers():
    assert (int(tw.constant(2.9)), float(tw.constant([2])), complex(tw.constant(1j))) == (2, 2.0, 1j)
    assert "abc"[tw.constant(1)] == "b"
    assert f"{tw.constant(0.126):.2f}" == "0.13"
    assert f"{tw.constant(0.5)} {tw.constant([1, 2])}" == "0.5 [1 2]"
    assert (bool(tw.constant(0.0)), bool(tw.constant([3]))) == (False, True)
    assert type(tw.constant(1.0).numpy()) is np.float32


@pytest.mark.parametrize(
    ("convert", "value", "error"),
    [
        (float, [1.0, 2.0], TypeError),
        (bool, [1, 2], ValueError),
        (operator.index, 1.0, TypeError),
        (len, 1.0, TypeError),
        (iter, 1.0, TypeError),
    ],
)
def test_a_python_protocol_that_does_not_fit_the_tensor_raises(convert, value, error):
    with pytest.raises(error):
        convert(tw.constant(value))


def test_iterating_gives_the_rows():
    assert [row.numpy().tolist() for row in tw.constant(A)] == A.tolist()


def test_numpy_functions_take_tensors():
    tensor = tw.constant(A)
    assert np.sum(tensor) == 6
    assert np.array(tensor, np.int64).tolist() == [[1, -2], [3, 4]]
    assert np.array([tensor, tensor]).shape == (2, 2, 2)


def test_tensors_hash_by_identity():
    first, second = tw.constant([1.0, 2.0]), tw.constant([1.0, 2.0])
    assert {first: "first", second: "second"}[first] == "first"
    assert len({first.ref(), first.ref(), second.ref()}) == 2
    assert first.ref().deref() is first


def test_a_tensor_does_not_equal_what_is_no_number():
    assert operator.eq(tw.constant(1.0), None) is False
    assert (tw.constant(1.0) != "one") is True


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_value_and_dtype(clone):
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    np.testing.assert_array_equal(clone(tw.transpose(array)).numpy(), array.T, strict=True)


def test_repr_gives_value_shape_and_dtype_on_one_line():
    assert repr(tw.constant(2.0)) == "Tensor(2., shape=(), dtype=float32)"
    assert repr(tw.constant([[1, 2], [3, 4]])) == "Tensor([[1, 2], [3, 4]], shape=(2, 2), dtype=int32)"
    assert repr(tw.zeros([0, 3])) == "Tensor([], shape=(0, 3), dtype=float32)"


@pytest.mark.parametrize("shape", [(33,), (34,), (5000,), (70, 3), (3, 70), (2,) * 14])
def test_repr_cuts_a_value_of_over_100_characters(shape):
    values = np.random.default_rng(0).integers(0, 10, shape)
    text = str(values.tolist())
    shown = text if len(text) <= 100 else text[:100] + " [...]"
    assert repr(tw.constant(values)) == f"Tensor({shown}, shape={shape}, dtype=int64)"


def test_looking_at_a_tensor_runs_no_op(metrics):
    for operand in (tw.constant(A), tw.Variable(A)):
        repr(operand), operand.numpy(), operand.shape, len(operand)
    metrics.assert_ops_at_most(0)
