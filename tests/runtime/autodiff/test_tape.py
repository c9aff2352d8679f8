import asyncio
import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.errors import InvalidArgumentError

RECORDED = "/tapewatch/tape/recorded_ops"


def plain(structure):
    return tw.nest.map_structure(lambda x: None if x is None else x.numpy().tolist(), structure)


def test_only_watched_tensors_and_trainable_variables_have_gradients(tf):
    watched, unwatched = tf.constant(2.0), tf.constant(3.0)
    trainable, frozen, thawed = tf.Variable(5.0), tf.Variable(7.0, False), tf.Variable(1.0, False)
    with tf.GradientTape() as tape:
        tape.watch([watched, thawed])
        y = watched * unwatched * trainable * frozen * thawed
    assert plain(tape.gradient(y, [watched, unwatched, trainable, frozen, thawed])) == [
        105,
        None,
        42,
        None,
        210,
    ]


def test_a_tape_can_leave_variables_unwatched(tf):
    a, b = tf.Variable(2.0), tf.Variable(3.0)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(a)
        y = a * b
    assert [v is a for v in tape.watched_variables()] == [True]
    assert plain(tape.gradient(y, [a, b])) == [3, None]


def test_an_unconnected_source_gets_none_or_zeros(tf):
    x, other = tf.Variable(2.0), tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        y, _ = x * x, other * x
    assert plain(tape.gradient(y, [x, other])) == [4, None]
    assert plain(tape.gradient(y, [x, other], unconnected_gradients=tf.UnconnectedGradients.ZERO)) == [
        4,
        [0, 0],
    ]


@pytest.mark.parametrize("make", ["constant", "Variable"])
@pytest.mark.parametrize("watch", [True, False])
def test_the_gradient_of_a_source_by_itself_is_one(tf, make, watch):
    x = getattr(tf, make)([2.0])
    with tf.GradientTape() as tape:
        tape.watch([x] if watch else [])
    assert plain(tape.gradient(x, x)) == [1]


def test_paths_are_summed_and_an_intermediate_can_be_a_source(tf):
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        square = x * x
        y = square * square + square + x
    assert plain(tape.gradient(y, [x, square, x])) == [115, 19, 115]


def test_gradients_come_in_the_structure_of_the_sources(tf):
    pair = collections.namedtuple("Pair", "left right")
    a, b, c = tf.Variable(2.0), tf.Variable(3.0), tf.Variable(5.0)
    with tf.GradientTape() as tape:
        y = {"product": a * b, "more": [a * c]}
    result = tape.gradient(y, {"z": a, "a": pair(b, [c])})
    assert plain(result) == {"z": 8, "a": (2, [2])}
    assert type(result["a"]) is pair


def test_output_gradients_weigh_the_targets(tf):
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        square, total = x * x, tf.reduce_sum(x)
    weights = tf.constant([1.0, 10.0])
    assert plain(tape.gradient(square, x, weights)) == [2, 40]
    assert plain(tape.gradient([square, total], x, [weights, tf.constant(0.5)])) == [2.5, 40.5]


def test_a_target_given_twice_counts_twice_and_none_weighs_one():
    x = tw.Variable([1.0, 2.0])
    with tw.GradientTape() as tape:
        y = x * x
    assert plain(tape.gradient([y, y], x, [tw.constant([1.0, 10.0]), None])) == [4, 44]


def test_a_gradient_uses_the_value_that_was_read(tf):
    v = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = v * v
    v.assign(10.0)
    assert plain(tape.gradient(y, v)) == 6


def test_a_tape_that_is_not_persistent_gives_one_gradient(tf):
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)
    for again in (tape.gradient, tape.jacobian):
        with pytest.raises(RuntimeError, match="persistent"):
            again(y, x)


def test_a_tape_resumes_when_entered_again_and_forgets_when_reset(tf):
    x, tape = tf.Variable(2.0), tf.GradientTape(persistent=True)
    with tape:
        square = x * x
    with tape:
        cube = square * x
    assert plain(tape.gradient(cube, x)) == 12
    with tape:
        tape.reset()
        cube = square * x
    assert plain(tape.gradient(cube, x)) == 4


def test_stop_gradient_and_stop_recording_make_constants(tf):
    x = tf.Variable(3.0)
    with tf.GradientTape() as outer, tf.GradientTape() as inner:
        with inner.stop_recording():
            square = x * x
        y = square * x + tf.stop_gradient(x * x)
    assert plain([inner.gradient(y, x), outer.gradient(y, x)]) == [9, 27]


def test_no_gradient_passes_through_integers(tf):
    x = tf.Variable(2.5)
    with tf.GradientTape(persistent=True) as tape:
        whole = tf.cast(x, tf.int32)
        y = tf.cast(whole, tf.float32)
    assert plain([tape.gradient(y, x), tape.gradient(whole, x)]) == [None, None]


def test_the_gradients_of_a_float16_source_are_summed(tf):
    x = tf.Variable(3.0, dtype=tf.float16)
    with tf.GradientTape() as tape:
        y = tf.cast(x, tf.float32) * tf.cast(x, tf.float32)
    np.testing.assert_array_equal(tape.gradient(y, x).numpy(), np.float16(6), strict=True)


def test_nested_tapes_give_any_order(tf):
    def derivative(f, x, order):
        if order == 0:
            return f(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = derivative(f, x, order - 1)
        return tape.gradient(y, x)

    x = tf.constant(2.0)
    assert plain([derivative(lambda x: x * x * x * x, x, order) for order in range(1, 6)]) == [
        32,
        48,
        48,
        24,
        None,
    ]


def test_a_persistent_tape_records_a_gradient_taken_in_its_block(tf):
    x = tf.Variable(2.0)
    with tf.GradientTape(persistent=True) as tape:
        slope = tape.gradient(x * x * x, x)
    assert plain([slope, tape.gradient(slope, x)]) == [12, 12]


def test_a_jacobian_has_the_targets_axes_and_then_the_sources(tf):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    x, scale, unused = tf.Variable([1.0, 2.0, 3.0]), tf.Variable(2.0), tf.Variable([1.0])
    with tf.GradientTape(persistent=True) as tape:
        y = tf.reduce_sum(matrix * x, 1) * scale
    result = tape.jacobian(y, {"x": x, "scale": scale, "unused": unused}, experimental_use_pfor=False)
    assert plain(result) == {"x": (2 * matrix).tolist(), "scale": [8, 26], "unused": None}
    assert plain(tape.jacobian(y, unused, tf.UnconnectedGradients.ZERO, experimental_use_pfor=False)) == [
        [0],
        [0],
    ]


def test_a_batch_jacobian_has_one_jacobian_for_each_example(tf):
    x, matrix = tf.constant([[1.0, 2.0], [3.0, 4.0]]), np.arange(6, dtype=np.float32).reshape(2, 3)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = (x * x) @ matrix
    expected = np.einsum("bi,io->boi", 2 * x.numpy(), matrix)
    np.testing.assert_array_equal(tape.batch_jacobian(y, x, experimental_use_pfor=False).numpy(), expected)


def test_the_jacobian_of_a_gradient_is_a_hessian_that_can_be_differentiated():
    x = tw.Variable([1.0, 2.0])
    with tw.GradientTape() as third:
        with tw.GradientTape() as second:
            with tw.GradientTape() as first:
                y = tw.reduce_sum(x * x) * tw.reduce_sum(x)
            slope = first.gradient(y, x)
        hessian = second.jacobian(slope, x)
    assert plain([hessian, third.gradient(hessian, x)]) == [[[10, 6], [6, 14]], [12, 12]]


def test_the_jacobian_of_an_empty_target_is_empty():
    x = tw.Variable([1.0, 2.0])
    with tw.GradientTape() as tape:
        y = x * tw.ones([0, 1])
    assert tape.jacobian(y, x).shape == (0, 2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x, y: ([y, y], x, [y]), "got 1 output_gradients for 2 target"),
        (lambda x, y: (y, x, tw.ones([3])), r"shape \(2,\) cannot take an output gradient of shape \(3,\)"),
        (lambda x, y: (y, x, tw.ones([2], tw.float64)), "expected float32, got a float64"),
        (lambda x, y: (y.numpy(), x), "target takes tensors and variables, got ndarray"),
        (lambda x, y: (y, [x, None]), "sources takes tensors and variables, got NoneType"),
    ],
)
def test_bad_arguments_are_refused_without_spending_the_tape(arguments, message):
    x = tw.Variable([1.0, 2.0])
    with tw.GradientTape() as tape:
        y = x * x
    with pytest.raises(InvalidArgumentError, match=message):
        tape.gradient(*arguments(x, y))
    assert plain(tape.gradient(y, x, [1.0, 0.0])) == [2, 0]


def test_a_tape_cannot_be_entered_twice_at_once(tf):
    with tf.GradientTape() as tape, pytest.raises(ValueError, match="recording"):
        tape.__enter__()


def test_tapes_may_end_in_any_order():
    x, first, second = tw.Variable(2.0), tw.GradientTape(), tw.GradientTape()
    first.__enter__()
    with second:
        square = x * x
        first.__exit__(None, None, None)
        cube = square * x
    assert plain([first.gradient([square, cube], x), second.gradient(cube, x)]) == [4, 12]


def test_recorded_ops_and_backward_passes_are_counted_exactly(metrics):
    x, constant = tw.Variable([[2.0]]), tw.constant([[3.0]])
    with tw.GradientTape(persistent=True) as tape:
        y = (constant + constant) @ x
        tw.exp(y), y > 0, tw.stop_gradient(y)
    tw.exp(y)
    assert metrics.delta(RECORDED) == 3  # ReadVariableOp, MatMul and Exp.
    for _ in range(2):
        tape.gradient(y, x)
    assert metrics.delta("/tapewatch/tape/backward_duration") == 2
    assert metrics.delta("/tapewatch/op/executions", op="MatMul") == 3  # None for the constant's gradient.
    assert metrics.delta("/tapewatch/op/executions", op="Mul") == 0  # Exp is no ancestor of the target.


def test_each_thread_records_on_its_own_tape(metrics):
    x, together = tw.Variable(3.0), threading.Barrier(4)

    def slope(factor):
        with tw.GradientTape() as tape:
            together.wait(10)
            y = x * factor
            together.wait(10)
        return plain(tape.gradient(y, x))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(4))) == [0, 1, 2, 3]
    assert metrics.delta(RECORDED) == 8


def test_each_task_records_on_its_own_tape(metrics):
    x = tw.Variable(3.0)

    async def slope(factor):
        with tw.GradientTape() as tape:
            await asyncio.sleep(0)
            y = x * factor
            await asyncio.sleep(0)
        return plain(tape.gradient(y, x))

    async def main():
        return await asyncio.gather(slope(1), slope(2))

    assert asyncio.run(main()) == [1, 2]
    assert metrics.delta(RECORDED) == 4


def test_a_task_that_outlives_the_block_is_no_longer_recorded(metrics):
    x = tw.Variable(3.0)

    async def square():
        return x * x

    async def main():
        with tw.GradientTape() as tape:
            task = asyncio.create_task(square())
        return tape.gradient(await task, x)

    assert asyncio.run(main()) is None
    assert metrics.delta(RECORDED) == 0
