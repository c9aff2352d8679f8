"""Conversions, Jacobians, loops and errors, each run on TensorFlow too."""

import numpy as np
import pytest

import tapewatch.runtime as tw


@pytest.fixture(params=["tapewatch", "tensorflow"])
def tf(request):
    return tw if request.param == "tapewatch" else pytest.importorskip("tensorflow")


def gradient(tf, function):
    v = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = function(v)
    g = tape.gradient(y, v)
    return None if g is None else float(g)


def test_a_constant_made_of_a_tensor_keeps_its_gradient(tf):
    assert gradient(tf, lambda v: tf.constant(v + v) + v) == 3


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda v: tw.constant(v), 1),
        (lambda v: tw.constant(v * 2, tw.float32), 2),
        (lambda v: tw.constant(v * 2, shape=[2, 3]), 12),
        (lambda v: tw.constant([v, 3 * v], shape=[2, 1]), 4),
        (lambda v: tw.constant([[v, 1], [2, v * 5]], tw.float32), 6),
        (lambda v: tw.convert_to_tensor([v, 3 * v]), 4),
    ],
)
def test_no_conversion_cuts_the_tape(convert, expected, traced):
    assert gradient(tw, tw.function(convert) if traced else convert) == expected


def test_a_constant_made_of_a_tensor_is_on_the_scopes_device(registry):
    with tw.Context(registry, cpus=2):
        x = tw.ones([2])
        with tw.device("CPU:1"):
            assert tw.constant(x).device.endswith("CPU:1")


def test_the_batch_jacobian_of_an_unconnected_target_is_zero(tf):
    x = tf.ones([2, 3])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.ones([2, 4])
    np.testing.assert_array_equal(tape.batch_jacobian(y, x), np.zeros((2, 4, 3), np.float32), strict=True)


@pytest.mark.parametrize(("source", "target"), [([2], [2]), ([2, 3], [2]), ([2], [2, 3]), ([2, 3], [3, 2])])
def test_a_batch_jacobian_of_the_wrong_shapes_is_a_value_error(tf, source, target):
    x = tf.ones(source)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(x) * tf.ones(target)
    with pytest.raises(ValueError if tf is tw else (ValueError, tf.errors.InvalidArgumentError)) as caught:
        tape.batch_jacobian(y, x)
    assert tf is not tw or isinstance(caught.value, tw.errors.InvalidArgumentError)


def test_a_concrete_function_needs_no_python_argument_that_came_first(tf):
    concrete = tf.function(lambda n, x, y: x * n - y).get_concrete_function(3, tf.ones([]), tf.ones([]))
    x, y = tf.constant(2.0), tf.constant(1.0)
    assert [float(concrete(x, y)), float(concrete(x, y=y)), float(concrete(3, x, y))] == [5, 5, 5]
    with pytest.raises(TypeError):
        concrete(4, x, y)


@pytest.mark.parametrize("back_prop", [True, False])
def test_a_loop_takes_back_prop_and_swap_memory(tf, back_prop):
    def doubled(v):
        options = {"back_prop": back_prop, "swap_memory": True}
        return tf.while_loop(lambda x: x < 8, lambda x: [x * 2], [v * 1], **options)[0]

    assert float(doubled(tf.constant(1.0))) == 8
    if tf is tw:
        assert gradient(tw, tw.function(doubled)) == (8 if back_prop else None)


def test_a_second_variable_in_a_function_is_a_value_error(tf):
    with pytest.raises(ValueError, match="ariable") as caught:
        tf.function(lambda: tf.Variable(1.0) + 1, autograph=False)()
    assert tf is not tw or isinstance(caught.value, tw.errors.FailedPreconditionError)


def test_a_wrong_count_of_custom_gradients_is_a_value_error(tf):
    with pytest.raises(ValueError, match="gradient") as caught:
        gradient(tf, lambda v: tf.custom_gradient(lambda x: (x * 1, lambda g: (g, g)))(v * 1))
    assert tf is not tw or isinstance(caught.value, tw.errors.InvalidArgumentError)


def test_the_numerics_watch_names_the_remedy_for_nan_from_a_branch_not_taken():
    with tw.debugging.NumericsWatch() as watch:
        assert np.isnan(gradient(tw, lambda v: tw.where(v > 1, tw.math.log(v - 1), 0.0)))
    assert "Guard the op's input" in str(watch.origin)
    assert gradient(tw, lambda v: tw.where(v > 1, tw.math.log(tw.where(v > 1, v - 1, 1.0)), 0.0)) == 0
