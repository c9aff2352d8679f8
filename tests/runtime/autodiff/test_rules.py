"""Derivative rules that users bring: in a registry, or with `custom_gradient`."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import errors

GRADIENT_ERRORS = "/tapewatch/gradient/errors"


def slope(f, value, registry=None):
    x = tw.constant(value)
    with tw.GradientTape(registry=registry) as tape:
        tape.watch(x)
        y = f(x)
    gradient = tape.gradient(y, x)
    return None if gradient is None else gradient.numpy().tolist()


@pytest.fixture
def rules():
    return tw.GradientRegistry()


def test_a_registry_replaces_the_default_for_its_tape_only(rules):
    rules.register("Exp", lambda op, g: g)
    assert slope(tw.exp, 1.0, rules) == 1
    assert slope(tw.exp, 1.0) == pytest.approx(np.e)


def test_a_fallback_supplies_the_other_rules():
    rules = tw.GradientRegistry(fallback=tw.GradientRegistry.default())
    rules.register("Exp", lambda op, g: g)
    assert slope(lambda x: tw.exp(x * x), 3.0, rules) == 6


def test_a_second_rule_for_an_op_is_already_exists(rules):
    rules.register("Exp", lambda op, g: g)
    for registry in (rules, tw.GradientRegistry.default()):
        with pytest.raises(errors.AlreadyExistsError, match=r"^Gradient already exists for op: Exp\.$"):
            registry.register("Exp", lambda op, g: g)


def test_a_missing_rule_is_not_found_when_the_gradient_is_asked_for(metrics, rules):
    x = tw.constant(1.0)
    with tw.GradientTape(registry=rules) as tape:
        tape.watch(x)
        y = tw.exp(x)
    assert metrics.delta(GRADIENT_ERRORS) == 0
    with pytest.raises(errors.NotFoundError, match=r"^No gradient defined for op: Exp\.$") as caught:
        tape.gradient(y, x)
    assert isinstance(caught.value, LookupError)
    assert metrics.delta(GRADIENT_ERRORS, op="Exp", code="NOT_FOUND") == metrics.delta(GRADIENT_ERRORS) == 1


def test_a_missing_rule_off_the_path_does_no_harm(rules):
    rules.register("Neg", lambda op, g: -g)
    assert slope(lambda x: [tw.exp(x), -x][1], 1.0, rules) == -1


def test_none_is_no_rule_but_an_op_can_be_declared_not_differentiable(rules):
    with pytest.raises(errors.InvalidArgumentError, match="use register_not_differentiable"):
        rules.register("Mul", None)
    rules.register_not_differentiable("Mul")
    assert slope(lambda x: x * x, 1.0, rules) is None


def test_a_rule_sees_the_whole_forward_op(rules, new_op):
    def rule(op, g):
        seen.extend([op.type, op.get_attr("message"), float(op.inputs[0]), float(op.outputs[0]), op.needs])
        return g

    seen, op = [], new_op("Note", attrs={"message": ""}, kernel=lambda x, message: -x, vjp=print, saves=())
    rules.register("Note", rule)
    slope(lambda x: op(x, message="hello"), 2.0, rules)
    assert seen == ["Note", "hello", 2, -2, (True,)]


@pytest.mark.parametrize(
    ("rule", "error", "code", "message"),
    [
        (lambda op, g: (g, g), errors.OpError, "INVALID_ARGUMENT", r"Exp gave 2 value\(s\) for 1 input"),
        (
            lambda op, g: tw.ones([3]),
            errors.OpError,
            "INVALID_ARGUMENT",
            r"shape \(2,\), got float32 of shape \(3,\)",
        ),
        (
            lambda op, g: tw.cast(g, tw.float64),
            errors.OpError,
            "INVALID_ARGUMENT",
            "must be float32 .* got float64",
        ),
        (lambda op, g: op.get_attr("axis"), KeyError, "UNKNOWN", "axis"),
    ],
)
def test_a_broken_rule_is_reported_and_counted(metrics, rules, rule, error, code, message):
    rules.register("Exp", rule)
    with pytest.raises(error, match=message):
        slope(tw.exp, [1.0, 2.0], rules)
    assert metrics.delta(GRADIENT_ERRORS, op="Exp", code=code) == 1
    assert metrics.delta("/tapewatch/tape/backward_duration") == 1


def test_a_custom_gradient_replaces_the_one_that_would_be_nan(tf):
    @tf.custom_gradient
    def log1pexp(x):
        e = tf.exp(x)
        return tf.math.log(1 + e), lambda g: g * (1 - 1 / (1 + e))

    x = tf.Variable([0.0, 100.0])
    with tf.GradientTape() as tape:
        y = 2 * log1pexp(x * 1)
    assert tape.gradient(y, x).numpy().tolist() == [1, 2]


def test_a_custom_gradient_takes_many_inputs_and_outputs_and_passes_keywords(tf):
    @tf.custom_gradient
    def swap(a, b, factor):
        return (b * 1, a * 1), lambda first, second: (second * factor + first, None)

    a, b = tf.constant(1.0), tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch([a, b])
        _, y = swap(a, b, factor=7)
    by_a, by_b = tape.gradient(y, [a, b])
    assert (y.numpy(), by_a.numpy(), by_b) == (1, 7, None)


def test_a_custom_gradient_answers_for_the_variables_that_it_reads(tf):
    weight, x = tf.Variable(3.0), tf.constant(2.0)

    @tf.custom_gradient
    def scale(x):
        return x * weight, lambda g, variables: (10 * g, [20 * g for _ in variables])

    with tf.GradientTape() as tape:
        tape.watch(x)
        y = scale(x)
    assert [g.numpy() for g in tape.gradient(y, [x, weight])] == [10, 20]


def test_a_custom_gradient_can_be_differentiated_again(tf):
    @tf.custom_gradient
    def f(x):
        return x * 1, lambda g: g * x * x

    x = tf.constant(3.0)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        first = inner.gradient(y, x)
    assert (first.numpy(), outer.gradient(first, x).numpy()) == (9, 6)


def test_a_custom_gradient_that_ignores_a_variable_is_refused():
    weight = tw.Variable(3.0, name="weight")
    with pytest.raises(TypeError, match=r"reads the variables \['weight'\]"):
        tw.custom_gradient(lambda x: (x * weight, lambda g: g))(tw.constant(1.0))


def test_a_custom_gradient_with_too_few_results_is_explained():
    add = tw.custom_gradient(lambda x, y: (x + y, lambda g: g))
    with pytest.raises(errors.InvalidArgumentError, match=r"gave 1 gradient\(s\) for 2 tensor"):
        slope(lambda x: add(x, x), 1.0)


def test_a_custom_gradient_works_on_a_method_and_around_numpy():
    class Layer:
        factor = 5.0

        @tw.custom_gradient
        def __call__(self, x):
            return np.sort(x), lambda g: g * self.factor

    assert slope(Layer(), [2.0, 1.0]) == [5, 5]
