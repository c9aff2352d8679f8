import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.errors import InvalidArgumentError, ResourceExhaustedError

VALUES = [
    1, 1.5, True, 1j, 2**40, [], [[], []], [1, 2.5], [[1, 2], [3, 2**40]], (1, 2), range(3),
    np.float64(1), np.uint8(1), np.zeros(2), np.zeros((0, 2), np.int16), np.ones((2, 3), np.float16).T,
    [np.float32(1), 2.0], [1.0, np.float64(2)], [np.int32(1), 2], [np.int64(1), 2.5], [np.zeros(2), [1.0, 2.0]],
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_value_gets_the_dtype_that_tensorflow_gives_it(value):
    tf = pytest.importorskip("tensorflow")
    np.testing.assert_array_equal(tw.constant(value).numpy(), tf.constant(value).numpy(), strict=True)


def test_a_list_is_widened_where_the_dtype_of_its_first_element_is_too_small():
    assert tw.constant([np.int8(1), 300]).numpy().tolist() == [1, 300]


def test_a_tensor_first_in_a_list_decides_the_dtype():
    assert tw.constant([tw.constant(1.0), 2.0]).dtype is tw.float32


def test_an_int_beyond_64_bits_can_become_a_float():
    assert (tw.constant(2.0**70) / 2**69).numpy() == 2


def test_a_big_endian_array_is_read_correctly():
    assert (tw.constant(np.array([1, 2], ">f4")) + 1).numpy().tolist() == [2, 3]


@pytest.mark.parametrize(
    ("value", "dtype", "reason"),
    [
        (1.5, tw.int32, "cannot convert 1.5 to int32: that would lose .* use tw.cast"),
        (np.array([1.0]), tw.int32, "use tw.cast"),
        (1j, tw.float32, "use tw.cast"),
        ([1, 0], tw.bool, "use tw.cast"),
        (2**31, tw.int32, "outside the range -2147483648 to 2147483647"),
        ([0, -1], tw.uint8, "outside the range 0 to 255"),
        (2**64, None, "up to 64 bits"),
        (10**400, tw.float64, "too large"),
        ("one", None, "cannot convert 'one' to a tensor: it is not made of numbers"),
        (None, None, "not made of numbers"),
        ([[1], [2, 3]], None, r"cannot convert \[\[1\], \[2, 3\]\] to a tensor"),
        (np.zeros((1,) * 33), None, "rank of 33 is above the limit of 32"),
        (1, "float23", "'float23' is not a tensor dtype; expected bfloat16, float16"),
        (1, "f4,(", "is not a tensor dtype"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_that_does_not_fit_is_refused_with_the_reason(value, dtype, reason):
    with pytest.raises(InvalidArgumentError, match=reason) as caught:
        tw.constant(value, dtype)
    assert isinstance(caught.value, TypeError)
    assert isinstance(caught.value, ValueError)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(InvalidArgumentError, match="cannot convert"):
        tw.convert_to_tensor(endless)


def test_a_shape_repeats_a_scalar_and_reshapes_a_list():
    assert tw.constant(7, shape=[2, 1]).numpy().tolist() == [[7], [7]]
    assert tw.constant([1, 2, 3, 4], shape=(2, 2)).numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("value", "shape"), [([1, 2, 3], [2, 2]), (1, [-1]), (1, [None]), (1, [2.0]), (1, 2.5), (1, [1] * 33)]
)
def test_a_shape_that_does_not_fit_is_refused(value, shape):
    with pytest.raises(InvalidArgumentError, match="values the shape"):
        tw.constant(value, shape=shape)


@pytest.mark.parametrize("shape", [[2**58], [2**40, 2**40]])
def test_a_constant_too_large_for_memory_is_resource_exhausted(shape):
    with pytest.raises(ResourceExhaustedError, match="out of memory"):
        tw.constant(1.0, shape=shape)


def test_a_tensor_converts_to_itself_and_never_to_another_dtype():
    tensor = tw.constant(1.0)
    assert tw.convert_to_tensor(tensor, tw.float32) is tensor
    assert tw.convert_to_tensor(tensor, dtype_hint=tw.float64) is tensor
    with pytest.raises(TypeError, match=r"expected float64, got a float32 tensor; use tw\.cast"):
        tw.convert_to_tensor(tensor, tw.float64)


def test_a_dtype_hint_applies_only_where_nothing_is_lost():
    assert tw.convert_to_tensor(1, dtype_hint=tw.float64).dtype is tw.float64
    assert tw.convert_to_tensor(1.5, dtype_hint=tw.int32).dtype is tw.float32


def test_gradients_reach_the_tensors_in_a_list():
    x = tw.Variable(2.0)
    with tw.GradientTape() as tape:
        y = tw.convert_to_tensor([[x, 1.0], [3.0, x * x]])
    assert y.numpy().tolist() == [[2, 1], [3, 4]]
    assert tape.gradient(y, x).numpy() == 5


def test_tensors_of_different_dtypes_do_not_mix():
    with pytest.raises(
        InvalidArgumentError, match=r"AddV2: .* one dtype, got float32 and, for y, float64.*tw\.cast"
    ):
        tw.constant(1.0) + tw.constant(1.0, tw.float64)


def test_a_fraction_is_not_truncated_to_fit_an_integer_tensor():
    with pytest.raises(InvalidArgumentError, match=r"Mul: cannot convert 0\.5 to int32"):
        tw.constant(4) * 0.5


def test_an_op_names_the_dtypes_that_it_takes():
    with pytest.raises(InvalidArgumentError, match=r"Exp: x must be float32, .* or complex128, got int32"):
        tw.exp(tw.constant(1))


@pytest.mark.parametrize("spelling", ["float32", np.float32, np.dtype("f4"), float, tw.float32])
def test_a_dtype_has_many_spellings(spelling):
    assert tw.as_dtype(spelling) is tw.float32
    assert tw.float32 == spelling
    assert tw.float64 != spelling
