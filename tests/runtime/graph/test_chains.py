"""Fusion of elementwise chains."""

import numpy as np
import pytest

import tapewatch.runtime as tw

FUSED = "_FusedElementwise"
EXECUTIONS, FLOPS = "/tapewatch/op/executions", "/tapewatch/op/flops"


def values(*shape, seed=0, dtype=np.float32):
    return tw.constant(np.random.default_rng(seed).uniform(0.5, 2, shape).astype(dtype))


def counts(function, *inputs, **options):
    return tw.function(function, **options).get_concrete_function(*inputs).optimized_graph.op_counts()


def gated(x, y):
    return tw.sigmoid(x) * y + tw.tanh(x * 2.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_chain_is_one_op_that_gives_the_same_bits_and_counts_the_same_flops(dtype, metrics):
    x, y = values(201, 97, dtype=dtype), values(97, seed=1, dtype=dtype)
    traced = tw.function(gated)
    traced(x, y)
    with metrics.watch() as watched:
        result = traced(x, y)
    watched.assert_delta(EXECUTIONS, 1)
    watched.assert_delta(FLOPS, 5 * 201 * 97, op=FUSED)
    np.testing.assert_array_equal(result, gated(x, y), strict=True)
    assert FUSED not in counts(gated, x, y, disable_passes=["elementwise_fusion"])
    assert FUSED not in counts(gated, x[:3], y)


def test_random_programs_and_their_gradients_keep_every_bit():
    unary = [tw.tanh, tw.sigmoid, tw.nn.relu, tw.negative, tw.sin, lambda a: a * 0.5, tw.transpose]
    binary = [tw.add, tw.subtract, tw.multiply, tw.maximum, lambda a, b: a / (b * b + 1)]
    inputs = [values(100, 100), values(100, seed=1), values(100, 1, seed=2), values(100, 100, seed=3)]
    for seed in range(12):

        def program(*inputs, seed=seed):
            random, made = np.random.default_rng(seed), list(inputs)
            with tw.GradientTape() as tape:
                tape.watch(inputs)
                for _ in range(30):
                    a, b = made[-random.integers(1, 3)], made[random.integers(len(made))]
                    made.append(
                        random.choice(unary)(a) if random.integers(2) else random.choice(binary)(a, b)
                    )
            return made[-1], made[-9], *tape.gradient(made[-1], inputs, unconnected_gradients="zero")

        traced = tw.function(program, autograph=False)
        assert FUSED in traced.get_concrete_function(*inputs).optimized_graph.op_counts()
        for actual, expected in zip(traced(*inputs), program(*inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_sizes_that_are_unknown_may_broadcast_or_fail_when_the_graph_runs():
    traced = tw.function(gated, [tw.TensorSpec([None, 512])] * 2)
    assert traced.get_concrete_function().optimized_graph.op_counts() == {FUSED: 1}
    for rows in [(1, 7), (7, 1), (0, 1)]:
        x, y = (values(count, 512) for count in rows)
        np.testing.assert_array_equal(traced(x, y), gated(x, y), strict=True)
    with pytest.raises(tw.errors.InvalidArgumentError, match="cannot be broadcast"):
        traced(values(2, 512), values(3, 512))


def test_ops_of_different_layers_stay_apart():
    class Gate(tw.nn.Layer):
        def call(self, x, training=False):
            return tw.tanh(x) * x

    class Rectifier(tw.nn.Layer):
        def call(self, x, training=False):
            return tw.nn.relu(x)

    model, x = tw.nn.Sequential([tw.nn.Dense(90), Rectifier(), Gate(), Gate()]), values(100, 3)
    model(x)
    assert counts(model, x) == {"ReadVariableOp": 2, "_FusedMatMul": 1, "Relu": 1, FUSED: 2}


def test_a_failure_before_an_effect_still_prevents_it():
    calls = tw.Variable(0)

    @tw.function
    def step(x):
        y = tw.exp(x)
        calls.assign_add(1)
        return tw.tanh(y) * x

    with tw.faults.inject("op", "Exp", error="ABORTED"), pytest.raises(tw.errors.AbortedError):
        step(values(100, 100))
    assert int(calls) == 0


def test_a_fault_finds_a_part():
    x, traced = values(100, 100), tw.function(gated)
    with tw.faults.inject("op", "Cos", error="ABORTED", must_fire=False):
        traced(x, x)
    with tw.faults.inject("op", "Tanh", error="ABORTED"), pytest.raises(tw.errors.AbortedError):
        traced(x, x)


def test_the_numerics_watch_names_the_part_and_its_line():
    def program(x):
        shifted = x - 1.0
        root = tw.sqrt(shifted)
        return root * x

    x = values(100, 100)
    assert counts(program, x) == {FUSED: 1}
    named = pytest.raises(tw.errors.OpError, match=r"(?s)Sqrt.*root = tw.sqrt\(shifted\)")
    with named, tw.debugging.NumericsWatch(raise_error=True):
        tw.function(program)(x)
