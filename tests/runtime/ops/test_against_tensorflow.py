"""The same code under tapewatch and under TensorFlow."""

import functools
import inspect
import math

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.random_programs import TEMPLATES, generate

SEEDS = range(80)
INF, NAN = math.inf, math.nan


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@functools.cache
def program_for(seed):
    return generate(seed, np.float64 if seed % 2 else np.float32)


def dense(module, gradients):
    return [None if g is None else module.convert_to_tensor(g) for g in gradients]


def outputs_and_gradients(module, program):
    """The outputs, the gradients of a loss on them, and the gradients of the squares of those."""
    inputs = [module.constant(array) for array in program.inputs]
    with module.GradientTape() as outer:
        outer.watch(inputs)
        with module.GradientTape() as inner:
            inner.watch(inputs)
            outputs = program.function(module)(*inputs)
            loss = module.add_n([module.reduce_sum(module.sin(y)) for y in outputs])
        first = dense(module, inner.gradient(loss, inputs))
        penalty = sum((module.reduce_sum(g * g) for g in first if g is not None), 0 * loss)
    return [*outputs, *first, *dense(module, outer.gradient(penalty, inputs, unconnected_gradients="zero"))]


def assert_same(ours, theirs, tolerance, message):
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine is None) == (other is None), message
        if mine is not None:
            actual, expected = np.array(mine), np.array(other)
            scale = 1 + np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=0)
            np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=message, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_in_values_and_two_orders_of_gradients(tf, seed):
    program = program_for(seed)
    tolerance = 1e-7 if program.inputs[0].dtype == np.float64 else 5e-4
    assert_same(
        outputs_and_gradients(tw, program), outputs_and_gradients(tf, program), tolerance, program.source
    )


def test_the_programs_use_every_template():
    """The generator drops a step that tapewatch refuses, which would hide an op that refuses everything."""
    assert set().union(*(program_for(seed).templates for seed in SEEDS)) == {line for line, _ in TEMPLATES}


@pytest.mark.parametrize(
    "expression",
    [
        "tf.reduce_max(tf.zeros([0]))",
        "tf.reduce_max(tf.zeros([0], tf.int32))",
        "tf.reduce_min(tf.zeros([2, 0], tf.uint8), 1)",
        "tf.reduce_mean([-7, 2])",
        "tf.reduce_logsumexp([-INF, -INF])",
        "tf.reduce_sum(tf.constant([2**30] * 4))",
        "tf.constant([7, -7]) / 2",
        "tf.constant([7, -7]) // -2",
        "tf.constant([7.5, -7.5]) % -2",
        "tf.constant(1, tf.float64) // 0.1",
        "tf.constant([1.0, 0.0]) // 0",
        "tf.constant([2, -3]) ** 3",
        "tf.round([0.5, 1.5, -2.5])",
        "tf.round([1, 2])",
        "tf.sign([NAN, 0.0])",
        "tf.maximum([NAN, 1.0], [1.0, NAN])",
        "tf.clip_by_value([0.0, 5.0, NAN], 3.0, 1.0)",
        "tf.clip_by_global_norm([tf.constant([INF, 1.0])], 1.0)[0][0]",
        "tf.clip_by_global_norm([tf.constant([3.0, 4.0])], 1.0, tf.constant(10.0))[0][0]",
        "tf.clip_by_global_norm([tf.constant([3.0, 4.0])], INF)[0][0]",
        "tf.clip_by_norm([0.0, 0.0], 1.0)",
        "tf.norm([[1.0, -2.0], [3.0, 4.0]], 1, [0, 1])",
        "tf.norm(tf.constant([3 + 4j]))",
        "tf.range(3)",
        "tf.range(0, 1, 0.1)",
        "tf.range(3, 0, -0.7, tf.float64)",
        "tf.range(tf.constant(3, tf.int64))",
        "tf.one_hot([1, -1, 5], 3)",
        "tf.one_hot([1], 2, 5, -1)",
        "tf.one_hot([1], 2, on_value=0.9)",
        "tf.one_hot([1], 2, True, False)",
        "tf.eye(2, 3, [2], tf.int32)",
        "tf.where([[0, 2], [3, 0]])",
        "tf.where([True, False], 1, 2)",
        "tf.stack([1, tf.constant(2.0)])",
        "tf.convert_to_tensor([[tf.constant(1.0), 2], [3, 4]])",
        "tf.concat([[1], [2, 3]], 0)",
        "tf.squeeze(tf.zeros([1, 2, 1]), [])",
        "tf.pad([[True]], [[1, 0], [0, 1]], constant_values=False)",
        "tf.gather([[1, 2], [3, 4]], [[1], [0]], batch_dims=1)",
        "tf.argmax([[1, 3], [3, 3]])",
        "tf.cumsum([1, 2, 3], exclusive=True, reverse=True)",
        "tf.einsum('Ba,aA', tf.ones([2, 3]), tf.ones([3, 4]))",
        "tf.math.imag([1.0])",
        "tf.size([[1, 2]])",
    ],
)
def test_corner_cases_give_the_same_dtype_and_values(tf, expression):
    ours, theirs = (eval(expression, {"tf": module, "INF": INF, "NAN": NAN}) for module in (tw, tf))
    assert_same([ours], [theirs], 1e-6, expression)


@pytest.mark.parametrize(
    ("expression", "at"),
    [
        ("tf.abs(x)", [0.0]),
        ("tf.sign(x)", [1.0]),
        ("tf.floor(x)", [1.5]),
        ("tf.clip_by_value(x, 0.0, 1.0)", [0.0, 1.0, 2.0]),
        ("tf.clip_by_norm(x, 1.0)", [0.0, 0.0]),
        ("tf.constant([-2.0, 0.0]) ** x", [2.0, 2.0]),
        ("tf.reduce_min(x)", [1.0, 1.0, 2.0]),
        ("tf.reduce_logsumexp(x)", [1e8, 1e8, -INF]),
        ("tf.abs(tf.complex(x, x))", [0.0]),
    ],
)
def test_gradients_at_kinks_are_the_same(tf, expression, at):
    def gradient(module):
        x = module.constant(at)
        with module.GradientTape() as tape:
            tape.watch(x)
            y = eval(expression, {"tf": module, "x": x})
        return tape.gradient(y, x)

    assert_same([gradient(tw)], [gradient(tf)], 1e-6, expression)


def argument_names(function):
    if hasattr(function, "definition"):
        return [*function.definition.inputs, "name"]
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize("namespace", ["", "math", "linalg", "random"])
def test_ops_have_tensorflows_names_and_argument_order(tf, namespace):
    ours, theirs = (getattr(module, namespace) if namespace else module for module in (tw, tf))
    differing = set()
    for name in (ours if namespace else tw.ops.api).__all__:
        mine, other = argument_names(getattr(ours, name)), argument_names(getattr(theirs, name))
        positional = [argument for argument in mine if argument not in ("name", "optimize")]
        if positional != other[: len(positional)] and mine != other[: len(mine)]:
            differing.add(name)
    # There, the one argument of softplus is `features`, and meshgrid takes `**kwargs`.
    assert differing <= {"softplus", "meshgrid"}
