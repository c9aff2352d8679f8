import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import errors
from tapewatch.runtime.autodiff import ForwardAccumulator

GRADIENT_ERRORS = "/tapewatch/gradient/errors"


def test_an_outer_accumulator_sees_the_inner_ones_work_and_not_the_reverse(tf):
    x, one = tf.constant(3.0), tf.constant(1.0)
    with tf.autodiff.ForwardAccumulator(x, one) as outer, tf.autodiff.ForwardAccumulator(x, one) as inner:
        y = x * x * x
    assert (inner.jvp(y).numpy(), outer.jvp(y).numpy()) == (27, 27)
    assert outer.jvp(inner.jvp(y)).numpy() == 18
    assert inner.jvp(outer.jvp(y)) is None
    assert inner.jvp(inner.jvp(y)) is None


def test_forward_over_reverse_gives_a_hessian_vector_product(tf):
    x = tf.Variable([1.0, 2.0])
    with tf.autodiff.ForwardAccumulator(x, tf.constant([1.0, 10.0])) as accumulator:
        with tf.GradientTape() as tape:
            y = tf.reduce_sum(x * x * x)
        gradient = tape.gradient(y, x)
    assert accumulator.jvp(gradient).numpy().tolist() == [6, 120]


def test_reverse_over_forward_gives_a_hessian_vector_product(tf):
    x = tf.Variable([1.0, 2.0])
    with (
        tf.GradientTape() as tape,
        tf.autodiff.ForwardAccumulator(x, tf.constant([1.0, 10.0])) as accumulator,
    ):
        y = tf.reduce_sum(x * x * x)
    assert tape.gradient(accumulator.jvp(y), x).numpy().tolist() == [6, 120]


def test_unwatched_inputs_count_as_constants(tf):
    x, constant = tf.constant(3.0), tf.constant([1.0, 2.0])
    with tf.autodiff.ForwardAccumulator(x, tf.constant(2.0)) as accumulator:
        ys = {"sum": x + constant, "product": x * constant, "unrelated": -constant}
    tangents = accumulator.jvp(ys, tf.UnconnectedGradients.ZERO)
    assert {key: t.numpy().tolist() for key, t in tangents.items()} == {
        "sum": [2, 2],
        "product": [2, 4],
        "unrelated": [0, 0],
    }
    assert accumulator.jvp(ys["unrelated"]) is None


def test_a_primal_given_twice_gets_the_sum_of_its_tangents():
    x = tw.constant(3.0)
    with ForwardAccumulator([x, x], [1.0, 10.0]) as accumulator:
        y = x * x
    assert accumulator.jvp(y).numpy() == 66


def test_no_tangent_passes_stop_gradient_integers_or_the_end_of_the_block():
    x = tw.constant(3.0)
    with ForwardAccumulator(x, 1.0) as accumulator:
        ys = [tw.stop_gradient(x), tw.cast(tw.cast(x, tw.int32), tw.float32)]
    assert accumulator.jvp([*ys, x * x]) == [None] * 3


@pytest.mark.parametrize(
    ("tangents", "message"),
    [
        ([1.0], "got 1 tangents for 2 primals"),
        ([1.0, tw.constant([1.0])], r"shape \(\) cannot take a tangent of shape \(1,\)"),
        ([1.0, tw.constant(1)], "expected float32, got a int32"),
    ],
)
def test_tangents_that_do_not_fit_are_refused(tangents, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        ForwardAccumulator([tw.constant(1.0), tw.constant(2.0)], tangents)


def test_a_forward_rule_is_preferred_to_transposing_the_reverse_one(new_op):
    op = new_op("Both", kernel=np.negative, vjp=lambda op, g: g * 5, jvp=lambda op, t: t * 7)
    x = tw.constant(1.0)
    with ForwardAccumulator(x, 1.0) as accumulator:
        assert accumulator.jvp(op(x)).numpy() == 7


def test_a_missing_rule_fails_and_counts_only_when_its_tangent_is_asked_for(metrics, new_op):
    opaque = new_op("Opaque", kernel=np.exp)
    x = tw.constant(3.0)
    with ForwardAccumulator(x, 1.0) as accumulator:
        lost, square = opaque(x) + x, x * x
    assert accumulator.jvp(square).numpy() == 6
    assert metrics.delta(GRADIENT_ERRORS) == 0
    with pytest.raises(errors.NotFoundError, match=r"No gradient defined for op: Opaque\."):
        accumulator.jvp(lost)
    assert (
        metrics.delta(GRADIENT_ERRORS, op="Opaque", code="NOT_FOUND") == metrics.delta(GRADIENT_ERRORS) == 1
    )


def test_a_custom_gradient_covers_for_a_missing_rule(metrics, new_op):
    opaque = new_op("Opaque", kernel=np.exp)
    covered = tw.custom_gradient(lambda x: (opaque(x), lambda g: g * 5))
    x = tw.constant(3.0)
    with ForwardAccumulator(x, 2.0) as accumulator:
        assert accumulator.jvp(covered(x)).numpy() == 10
    assert metrics.delta(GRADIENT_ERRORS) == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"jvp": lambda op, t: tw.ones([2])}, r"tangent of Broken must be float32\[\], got float32\[2\]"),
        ({"jvp": lambda op, t: [t, t], "multiple": True}, r"gave 2 value\(s\) for 1 output"),
    ],
)
def test_a_broken_forward_rule_is_reported_and_counted(metrics, new_op, fields, message):
    op = new_op("Broken", kernel=lambda x: [x] if "multiple" in fields else x, **fields)
    x = tw.constant(1.0)
    with ForwardAccumulator(x, 1.0), pytest.raises(errors.InvalidArgumentError, match=message):
        op(x)
    assert metrics.delta(GRADIENT_ERRORS, op="Broken", code="INVALID_ARGUMENT") == 1
