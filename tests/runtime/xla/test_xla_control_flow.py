"""Gradients of branches, loops and TensorArrays in a function that is compiled whole. Eager code is the oracle."""

import logging
import random
from collections import Counter

import jax
import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.xla import reversal

pytestmark = pytest.mark.usefixtures("_older_code_generator")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def with_gradients(function, *others):
    """Gives the result, and its gradients by the first argument and by the others."""

    def both(x, *rest):
        with tw.GradientTape() as tape:
            tape.watch([x, *others])
            y = function(x, *rest)
            loss = tw.reduce_sum(tw.sin(y))
        return y, tape.gradient(loss, [x, *others], unconnected_gradients="zero")

    return both


@pytest.fixture
def agree(device, read):
    """Checks that a function compiles once, whole, and gives its eager results for each list of arguments."""

    def agree(function, *calls, signature=None):
        compiled = tw.function(function, signature)
        for call in calls:
            arguments = list(map(tw.constant, call))
            with tw.device(device):
                actual = compiled(*arguments)
            for a, e in zip(tw.nest.flatten(actual), tw.nest.flatten(function(*arguments)), strict=True):
                np.testing.assert_allclose(a.numpy(), e.numpy(), 1e-9, 1e-11, strict=True)
        assert (read("xla/fallbacks"), read("xla/compilations", kind="function")) == (0, 1)

    return agree


def test_a_loop_of_any_length_reaches_its_inputs_variables_and_constants(agree):
    w, c = tw.Variable(normal(3, 3) / 2), tw.constant(normal(300) / 9)

    def f(x, count):
        def body(at, a, b):
            step = tw.cond(at % 3 == 0, lambda: tw.tanh(a @ w), lambda: a + tw.sin(b) * c[at % 300] / 9)
            return at + 1, step + x / 99, a

        return tw.while_loop(lambda at, *_: at < count, body, (0, x, x * x))[1]

    agree(with_gradients(f, w, c), *[(normal(2, 3), count) for count in (0, 1, 2, 63, 64, 65, 200)])


def random_block(choose, w, depth):
    """A function of a value and a count, made of branches, loops and lists."""
    if depth == 0:
        return choose([
            lambda x, n: tw.tanh(x @ w),
            lambda x, n: x * tw.cos(x[n % 3]),
            lambda x, n: tw.nn.softmax(x) - tw.gather(w, n % 2),
            lambda x, n: tw.stop_gradient(x) + x / 2,
        ])  # fmt: skip
    a, b = random_block(choose, w, depth - 1), random_block(choose, w, choose(range(depth)))

    def through_a_list(x, n):
        def body(at, rows):
            return at + 1, rows.write(at % 3, a(tw.stack([rows.read((at + 1) % 3)] * 3), at)[0])

        rows = tw.TensorArray(tw.float64, 3).unstack(x)
        return tw.while_loop(lambda at, _: at < n, body, (0, rows))[1].stack()

    return choose([
        lambda x, n: b(a(x, n), n + 1) + x,
        lambda x, n: tw.cond(tw.reduce_sum(x) > 0, lambda: a(x, n), lambda: b(-x, n)),
        lambda x, n: tw.while_loop(lambda at, _: at < n, lambda at, y: (at + 1, a(y, at) + x), (0, x))[1],
        lambda x, n: tw.map_fn(lambda row: a(x * row, n)[1], x),
        lambda x, n: tw.scan(lambda total, row: a(total + row, n), x, x)[-2],
        through_a_list,
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(6))
def test_random_nests_have_their_eager_gradients(seed, agree):
    w = tw.Variable(normal(2, 2, seed=seed))
    block = random_block(random.Random(seed).choice, w, 2)
    agree(with_gradients(block, w), *[(normal(3, 2, seed=count), count) for count in (0, 1, 4)])


def test_each_use_of_a_tensor_array_has_its_gradient(agree):
    def f(x, at):
        def taken():  # A new one each time, since an eager array changes in place.
            return tw.TensorArray(tw.float64, 4).unstack(x)

        direct = tw.TensorArray(tw.float64, 3).write(0, x[0] * x[1]).write(2, x[3])
        parts = [
            taken().gather([at, 0, at]),
            taken().scatter([at, 3, at], x[:3] * x[1:]).stack(),
            taken().write(at, x[0] * x[0]).concat() * tw.cast(taken().size(), tw.float64),
            direct.read(at),
            tw.TensorArray(tw.float64, 3, element_shape=[2]).read(at),
            tw.cond(at > 1, lambda: direct.write(at, -x[1]), lambda: direct).stack(),
            tw.foldr(lambda a, row: a * row, x),
            tw.map_fn(tw.exp, x[:0]),
        ]
        return tw.concat([tw.reshape(part, [-1]) for part in parts], 0)

    agree(with_gradients(f), (normal(4, 2), 1), (normal(4, 2), 2))


def test_a_recurrent_layer_compiles_for_a_length_that_its_trace_does_not_know(agree):
    layer, x = tw.nn.GRU(3, return_sequences=True), normal(2, 600, 2)
    layer(x[:, :1])
    signature = [tw.TensorSpec([None, None, 2], tw.float64)]
    agree(with_gradients(layer, *layer.trainable_variables), [x], signature=signature)


def test_rows_of_a_large_tensor_get_their_gradients(agree):
    table = tw.Variable(normal(700, 2, seed=1))

    def f(x, count):
        def body(at, y):
            return at + 1, tw.tanh(y * x[at] + x[at + 1] * tw.gather(table, at % 2) + table[-at])

        return tw.while_loop(lambda at, _: at < count, body, (0, x[0]))[1]

    agree(with_gradients(f, table), (normal(700, 2), 5))


def test_a_for_over_a_range_of_tensors_is_compiled(agree):
    def f(x, count):
        for outer in tw.range(count):
            for inner in tw.range(outer + 3, 0, -2):
                x = tw.sin(x) * tw.cast(inner, x.dtype)
        return x

    agree(with_gradients(f), (normal(2), 0), (normal(2), 3))


def test_what_a_turn_computes_for_nothing_may_be_infinite(agree):
    def solve(b, count):
        """Its last direction is 0 / 0."""
        x, direction = b * 0, b
        for _ in tw.range(count):
            x += direction
            direction = (b - x) / tw.norm(b - x)
        return x

    def last(x, count):
        y = x[1]
        for at in tw.range(count + 1):
            y = tw.math.log(x[at])
        return y

    agree(lambda x, count: [with_gradients(f)(x, count) for f in (solve, last)], (np.array([0.0, 4.0]), 1))


def test_loop_variables_that_take_turns_have_their_gradients(agree):
    def f(x, count):
        a, b, c, d, e = (x * k for k in range(1, 6))
        for _ in tw.range(count):
            a, b, c, d, e = tw.sin(b), c, d * x, e, a
        return a

    agree(with_gradients(f), *[(normal(2), count) for count in range(8)])


def test_a_condition_that_reads_a_list_is_repeated_on_the_list_as_it_was(device):
    @tw.function
    def f(x, factor):
        def test(at, rows, y):
            factor.assign(rows.read(at))
            return at < 3

        def body(at, rows, y):
            return at + 1, rows.write(at + 1, tw.cast(at + 2, tw.float32)), y * factor

        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.while_loop(test, body, (0, tw.TensorArray(tw.float32, 4).write(0, 1.0), x))[2]
        return tape.gradient(y, x)

    with tw.device(device):
        assert float(f(tw.constant(1.0), tw.Variable(0.0))) == 6


@pytest.mark.parametrize(
    "use",
    [
        lambda x: tw.TensorArray(tw.float32, 2).write(0, 1.0).read(x),
        lambda x: tw.TensorArray(tw.float32, 2).write(0, 1.0).read(x > 0),
        lambda x: tw.TensorArray(tw.float32, 2).unstack(x).stack(),
    ],
)
def test_misuse_of_a_tensor_array_is_invalid(use, device):
    with tw.device(device), pytest.raises(tw.errors.InvalidArgumentError):
        tw.function(use, [tw.TensorSpec(None)])(tw.constant(1.0))


def test_a_tape_in_a_loop_and_two_gradients_of_one_tape(agree):
    def f(x, count):
        for _ in tw.range(count):
            with tw.GradientTape(persistent=True) as tape:
                tape.watch(x)
                a, b = tw.cond(x[0] > 0, lambda x=x: (x * x, tw.exp(x)), lambda x=x: (tw.sin(x), x))
            x -= tape.gradient(a, x) + tape.gradient(b, x) / 9
        return x

    agree(f, [normal(2), 3])


def test_custom_gradients_and_a_tapes_own_rules_hold(agree):
    registry = tw.GradientRegistry()
    registry.register("Exp", lambda op, g: g * op.inputs[0])

    @tw.custom_gradient
    def steep(x):
        return x + 1, lambda upstream: upstream * x * 10

    def own_rules(x):
        with tw.GradientTape(registry=registry) as tape:
            tape.watch(x)
            y = tw.cond(x[0] > 0, lambda: tw.exp(x), lambda: x)
        return tape.gradient(y, x)

    def loop(x):
        return tw.while_loop(lambda y: y[0] < 3, lambda y: [tw.recompute_grad(tw.abs)(steep(y))], [x])[0]

    agree(lambda x: (own_rules(x), with_gradients(loop)(x)), [normal(2)])


def test_the_backward_pass_sees_the_forward_state_and_repeats_no_effect(device, read):
    def run():
        scale, tests = tw.Variable(2.0), tw.Variable(0)

        @tw.function
        def f(x):
            def body(y):
                scale.assign_add(1.0)
                return [y * scale * tw.cast(tests, tw.float32)]

            with tw.GradientTape() as tape:
                tape.watch(x)
                [y] = tw.while_loop(lambda y: tests.assign_add(1) < 4, body, [x])
            scale.assign(scale * 10)
            return y, *tape.gradient(y, [x, scale])

        return [float(each) for each in (*f(tw.constant(1.0)), scale, tests)]

    with tw.device(device):
        assert run() == [360, 360, 6 * (20 + 15 + 12), 50, 4]
    assert read("xla/fallbacks") == 0


def test_the_backward_pass_has_the_random_numbers_of_the_forward_pass(device, read):
    @tw.function
    def f(x, count):
        def noisy(y):
            return tw.nn.dropout(y, 0.01) * tw.random.uniform([64], 0.9, 1.1)

        def body(at, y):
            return at + 1, tw.cond(at % 3 > 0, lambda: noisy(y), lambda: y) * tw.random.uniform([], 0.9, 1.1)

        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.cond(count > 0, lambda: noisy(x), lambda: x)
            y = tw.while_loop(lambda at, _: at < count, body, (0, y))[1]
        return y, tape.gradient(y, x)

    with tw.device(device):
        y, gradient = (each.numpy() for each in f(tw.ones([64]), tw.constant(100)))
    assert 10 < len(set(y)) < 60
    np.testing.assert_allclose(gradient, y, 1e-4)
    assert read("xla/fallbacks") == 0


def test_the_error_of_a_weights_gradient_does_not_grow_with_the_turns(device, read):
    w = tw.Variable(1.0)

    @tw.function
    def f(count):
        with tw.GradientTape() as tape:
            y = tw.while_loop(lambda at, _: at < count, lambda at, y: (at + 1, y + w * 0.1), (0, 0.0))[1]
        return tape.gradient(y, w)

    with tw.device(device):
        assert float(f(tw.constant(20_000))) == pytest.approx(2000, rel=1e-7)
    assert read("xla/fallbacks") == 0


class Gated(tw.nn.Layer):
    def __init__(self):
        super().__init__(name="gated")
        self.first, self.inner = tw.nn.Dense(3), tw.nn.Dense(3)

    def call(self, x, count):
        def body(at, x):
            return at + 1, tw.cond(at % 3 == 0, lambda: self.inner(x), lambda: -x)

        return tw.while_loop(lambda at, _: at < count, body, (0, self.first(x)))[1]


def test_a_step_counts_each_op_once_and_for_its_layer(device, read):
    def counts():
        by_layer = read("layer/flops", ["root", "layer", "phase"])
        layers = {key: flops for key, flops in by_layer.items() if key[1] != "(none)"}
        return Counter({**layers, "MatMul": read("op/executions", op="MatMul")})

    def run():
        tw.random.set_seed(0)
        model, x, optimizer = Gated(), tw.ones([2, 3]), tw.optimizers.SGD(0.1)
        model(x, 1)

        @tw.function
        def step(count):
            with tw.GradientTape() as tape:
                loss = tw.reduce_sum(model(x, count))
            optimizer.apply_gradients(zip(tape.gradient(loss, model.variables), model.variables, strict=True))

        before = counts()
        step(tw.constant(7))
        return [each.numpy() for each in model.variables], counts() - before

    expected, on_the_cpu = run()
    with tw.device(device):
        actual, counted = run()
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, e, 1e-5, 1e-6)
    assert counted["MatMul"] == on_the_cpu["MatMul"] >= 3 * 3
    assert counted.keys() == on_the_cpu.keys()
    assert counted["gated", "inner", "forward"] == on_the_cpu["gated", "inner", "forward"]
    # The two engines add up the turns' gradients differently.
    backward = "gated", "inner", "backward"
    assert counted[backward] == pytest.approx(on_the_cpu[backward], abs=2 * 12)
    assert read("xla/fallbacks") == 0


def test_a_bad_index_into_a_tensor_array_is_invalid_and_changes_no_weight(device, read):
    with tw.device(device):
        w = tw.Variable(1.0)

        @tw.function
        def step(count):
            with tw.GradientTape() as tape:
                rows = tw.TensorArray(tw.float32, 2)
                for at in tw.range(count):
                    rows = rows.write(at, w * w)
                loss = tw.reduce_sum(rows.stack())
            return w.assign_sub(tape.gradient(loss, w))

        with pytest.raises(
            tw.errors.InvalidArgumentError, match="index 2 is outside a TensorArray of size 2"
        ):
            float(step(tw.constant(3)))
        assert float(step(tw.constant(2))) == -3
    assert read("xla/fallbacks") == 0


def piecewise(x):
    return tw.cond(x[0] > 0, lambda: x * x * x, lambda: x)


def grown(x):
    return tw.TensorArray(tw.float64, 0, dynamic_size=True).write(tw.cast(x[0] > 0, tw.int32), x).stack()


def ragged(x):
    rows = tw.TensorArray(tw.float64, 2, infer_shape=False).write(0, x)
    return rows.write(tw.cast(x[0] > 0, tw.int32), x[:1]).concat()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: with_gradients(piecewise)(x)[1][0], "differentiated twice"),
        (grown, "dynamic_size=True"),
        (ragged, "differ in shape"),
    ],
)
def test_the_rest_runs_op_by_op_and_says_why(function, reason, device, caplog):
    function, x = with_gradients(function), tw.constant(normal(2))
    with tw.device(device), caplog.at_level(logging.WARNING, "tapewatch"):
        actual = tw.function(function)(x)
    assert reason in caplog.messages[0]
    for a, e in zip(tw.nest.flatten(actual), tw.nest.flatten(function(x)), strict=True):
        np.testing.assert_allclose(a, e, 1e-9)


@pytest.mark.parametrize(("slots", "turns", "most_runs"), [(64, 62, 1), (64, 2000, 2), (8, 10_000, 11)])
def test_reversal_visits_each_state_and_repeats_few_turns(slots, turns, most_runs, monkeypatch):
    monkeypatch.setattr(reversal, "_MOST_SLOTS", slots)
    runs, visited = Counter(), []

    def advance(state):
        jax.debug.callback(lambda at: runs.update([int(at)]), state)
        return state + 1

    def visit(done, state, carry):
        jax.debug.callback(lambda at: visited.append(int(at)), state, ordered=True)
        return carry

    with jax.enable_x64():
        jax.jit(lambda count: reversal.in_reverse(count, np.int64(0), advance, visit, 0))(turns)
        jax.effects_barrier()
    assert visited == list(reversed(range(turns)))
    assert max(runs.values()) <= most_runs
