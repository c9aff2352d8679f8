"""What a traced function can be, and what it can be given."""

import collections
import functools

import numpy as np
import pytest

import tapewatch.runtime as tw


def test_the_order_of_a_dicts_keys_is_part_of_the_trace(metrics):
    f = tw.function(lambda batches: tw.stack(list(batches[0].values())))
    one, two = tw.constant(1), tw.constant(2)
    assert f([{"a": one, "b": two}]).numpy().tolist() == [1, 2]
    assert f([{"b": two, "a": one}]).numpy().tolist() == [2, 1]
    assert f([{"a": two, "b": two}]).numpy().tolist() == [2, 2]
    metrics.assert_delta("/tapewatch/function/traces", 1, reason="structure")
    assert f.experimental_get_tracing_count() == 2


def test_anything_that_numpy_can_read_is_an_input():
    class Frame:
        values = np.ones(2, np.float32)

        def __array__(self, dtype=None, copy=None):
            return self.values

    frame, f = Frame(), tw.function(lambda x, dtype: tw.cast(tw.reduce_sum(x), dtype))
    assert f(frame, np.int32) == 2
    frame.values = frame.values * 3
    assert f(frame, np.int32) == 6
    assert f.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("kind", [collections.deque, bytearray])
def test_a_changed_sequence_gets_a_new_trace(kind):
    items, f = kind([1]), tw.function(lambda items: sum(items))
    assert f(items) == 1
    items.append(2)
    assert f(items) == 3


def test_sets_of_equal_numbers_of_two_types_are_told_apart():
    f = tw.function(lambda items: max(items))
    assert (f({1}).dtype, f({1.0}).dtype) == (tw.int32, tw.float32)


def test_an_op_and_a_partial_can_be_traced():
    class Holder:
        plus_one = tw.function(functools.partial(tw.add, 1))

    assert tw.function(tw.add)(tw.constant(1), 2) == 3
    assert Holder().plus_one(tw.constant(4)) == 5


def test_a_concrete_function_takes_its_specs_from_the_signature_beside_a_keyword():
    f = tw.function(lambda x, twice=False: x * (1 + twice), input_signature=[tw.TensorSpec([None])])
    assert f.get_concrete_function(twice=True)([3.0]).numpy().tolist() == [6]


def test_tensorflows_hints_are_accepted():
    @tw.function(autograph=False, jit_compile=True, reduce_retracing=True)
    def count(n):
        return tw.while_loop(lambda i: i < n, lambda i: i + 1, [0], parallel_iterations=1)[0]

    assert count(tw.constant(3)) == 3


def test_a_wrong_call_names_the_function():
    class Slotted:
        __slots__ = ()

        @tw.function
        def method(self):
            return 1

    with pytest.raises(TypeError, match="<lambda>: too many positional"):
        tw.function(lambda x: x)(1, 2)
    with pytest.raises(tw.errors.InvalidArgumentError, match="'__weakref__' to the __slots__ of Slotted"):
        Slotted().method()


def test_calls_that_repeat_keep_their_own_traces_and_argument_order():
    @tw.function(max_traces=3)
    def mix(a, b, flip=False, weight=None):
        return (b - a if flip else a - b) * (1 if weight is None else weight), a

    one, three = tw.constant(1.0), tw.constant(3.0)
    calls = [
        (lambda: mix(one, three), -2),
        (lambda: mix(b=one, a=three), 2),
        (lambda: mix(one, three, True), 2),
        (lambda: mix(one, three, weight=three), -6),
        (lambda: mix(one, three, weight=2), -4),
        (lambda: mix(one, three, flip=1), 2),
    ]
    for call, expected in calls * 2:
        assert [float(call()[0]) for _ in range(3)] == [expected] * 3
    assert mix.experimental_get_tracing_count() == 10


def test_a_default_that_has_changed_is_noticed():
    factors = [2.0]
    scale = tw.function(lambda x, factors=factors: x * factors[0])
    x = tw.constant(1.0)
    assert [float(scale(x)), float(scale(x))] == [2, 2]
    factors[0] = 3.0
    assert float(scale(x)) == 3
