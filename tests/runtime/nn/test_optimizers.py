import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import optimizers

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"learning_rate": 0.1, "weight_decay": 0.2}),
    ("SGD", {"learning_rate": 0.1, "momentum": 0.9}),
    ("SGD", {"learning_rate": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"learning_rate": 0.1, "beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.1}),
    ("AdamW", {"learning_rate": 0.1}),
    ("AdamW", {"learning_rate": 0.1, "weight_decay": 0.3}),
]
KINDS = [optimizers.SGD, lambda rate: optimizers.SGD(rate, 0.9), optimizers.Adam]


def trained(make_variable, optimizer, dtype="float32"):
    """The weights after five steps on fixed gradients."""
    random = np.random.default_rng(0)
    shapes = [(3, 7), (), (0, 2)]
    variables = [make_variable(np.asarray(random.standard_normal(s), dtype), dtype=dtype) for s in shapes]
    for _ in range(5):
        gradients = [np.asarray(random.standard_normal(shape), dtype) for shape in shapes]
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


def state(optimizer, *variables):
    return [variable.numpy().tolist() for variable in (*variables, *optimizer.variables)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_agree_with_keras(keras, name, settings, dtype):
    expected = trained(keras.Variable, getattr(keras.optimizers, name)(**settings), dtype)
    actual = trained(tw.Variable, getattr(optimizers, name)(**settings), dtype)
    # Keras computes the bias correction in float32, where 1 - beta_2 loses digits.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, strict=True)


def test_a_schedule_is_asked_for_each_step_from_zero():
    optimizer, weight = optimizers.SGD(lambda step: 10.0**step), tw.Variable(0.0)
    for _ in range(3):
        optimizer.apply_gradients([(-1.0, weight)])
    assert (float(weight), int(optimizer.iterations), optimizer.learning_rate) == (111, 3, 1000)
    with pytest.raises(TypeError, match="follows a schedule"):
        optimizer.learning_rate = 0.1


def test_the_learning_rate_can_be_changed():
    optimizer, weight = optimizers.SGD(1.0), tw.Variable(0.0)
    optimizer.learning_rate = 0.25
    optimizer.apply_gradients([(-1.0, weight)])
    assert float(weight) == 0.25


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize(
    ("gradient", "rate", "message"),
    [
        (tw.ones(3), 0.1, r"'b' is float32\[2\], but its gradient is float32\[3\]"),
        (tw.ones(2, tw.float64), 0.1, r"'b' is float32\[2\], but its gradient is float64\[2\]"),
        (tw.ones(2), np.nan, "learning rate .* got nan for step 1"),
    ],
)
def test_a_step_that_fails_changes_nothing(make, gradient, rate, message):
    optimizer = make(lambda step: rate if step else 0.1)
    a, b = tw.Variable([1.0, 2.0]), tw.Variable([3.0, 4.0], name="b")
    optimizer.apply_gradients([(tw.ones(2), a), (tw.ones(2), b)])
    before = state(optimizer, a, b)
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        optimizer.apply_gradients([(tw.ones(2), a), (gradient, b)])
    assert state(optimizer, a, b) == before


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("read", [tw.identity, lambda v: v[1:], lambda v: v.numpy(), tw.Variable])
def test_a_value_read_before_a_step_never_changes(make, read):
    optimizer, weight = make(0.5), tw.Variable([1.0, 2.0, 3.0])
    optimizer.apply_gradients([(tw.ones(3), weight)])
    variables = [weight, *optimizer.variables[1:]]
    held = [read(variable) for variable in variables]
    copies, before = [np.array(value) for value in held], state(optimizer, weight)
    optimizer.apply_gradients([(tw.ones(3), weight)])
    np.testing.assert_array_equal(held, copies)
    assert all(old != new for old, new in zip(before, state(optimizer, weight), strict=True))


def test_a_step_leaves_the_tensor_that_was_assigned_and_a_tape_s_values_alone():
    start = tw.constant([3.0])
    weight = tw.Variable([0.0]).assign(start)
    with tw.GradientTape() as tape:
        y = weight * weight
    optimizers.SGD(1.0).apply_gradients([(weight, weight)])
    assert [float(x) for x in (weight, start, tape.gradient(y, weight))] == [0, 3, 6]


def test_a_step_on_an_unshared_variable_takes_no_new_buffer():
    optimizer, weight = optimizers.Adam(), tw.Variable(np.ones(1000, np.float32))
    optimizer.apply_gradients([(tw.ones(1000), weight)])
    address = weight._array.ctypes.data
    optimizer.apply_gradients([(tw.ones(1000), weight)])
    assert weight._array.ctypes.data == address


def test_a_variable_without_a_gradient_is_left_alone():
    optimizer, a, b = optimizers.AdamW(0.5, 0.5), tw.Variable(1.0), tw.Variable(1.0)
    optimizer.apply_gradients([(None, a), (1.0, b)])
    assert (float(a), float(b)) == (1, pytest.approx(0.25, abs=1e-5))
    with pytest.raises(ValueError, match="no variable has a gradient"):
        optimizer.apply_gradients([(None, a)])


@pytest.mark.parametrize("make", KINDS)
def test_a_nan_gradient_reaches_its_weight_only(make):
    weight = tw.Variable([1.0, 1.0])
    make(0.1).apply_gradients([([np.nan, 0.0], weight)])
    np.testing.assert_array_equal(weight, [np.nan, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: optimizers.SGD(-1), "learning_rate .* got -1"),
        (lambda v: optimizers.SGD(momentum=1), "momentum .* got 1"),
        (lambda v: optimizers.Adam(beta_2=np.nan), "beta_2 .* got nan"),
        (lambda v: optimizers.SGD().apply_gradients([(1.0, v), (1.0, v)]), "appears twice"),
        (
            lambda v: optimizers.SGD().apply_gradients([(v, tw.constant(1.0))]),
            r"\(gradient, variable\) pairs",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        call(tw.Variable(1.0))


def test_a_variable_given_as_the_rate_is_followed():
    rate, weight = tw.Variable(1.0), tw.Variable(0.0)
    optimizer = tw.optimizers.SGD(rate)
    rate.assign(0.25)
    optimizer.apply_gradients([(1.0, weight)])
    assert float(weight) == -0.25
    with pytest.raises(tw.errors.InvalidArgumentError, match="one float"):
        tw.optimizers.SGD(tw.Variable([1.0]))


def test_reading_a_scheduled_rate_in_a_trace_says_why_it_cannot():
    optimizer = tw.optimizers.SGD(lambda step: 0.1)
    with pytest.raises(tw.errors.FailedPreconditionError, match="a schedule is Python"):
        tw.function(lambda: optimizer.learning_rate)()
