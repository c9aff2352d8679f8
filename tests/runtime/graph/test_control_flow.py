import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import ForwardAccumulator, check_gradients

EXECUTIONS = "/tapewatch/op/executions"

every_mode = pytest.mark.parametrize(
    "wrap", [lambda f: f, tw.function(disable_passes=True), tw.function], ids=["eager", "traced", "optimized"]
)


def collatz_steps(n):
    def step(n, count):
        return tw.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return tw.while_loop(lambda n, count: n != 1, step, (n, 0))[1]


@every_mode
def test_a_branch_inside_a_loop(wrap):
    f = wrap(collatz_steps)
    assert [int(f(tw.constant(n))) for n in (1, 6, 27)] == [0, 8, 111]


def test_with_passes_off_the_ops_are_the_eager_ones(metrics):
    totals = []
    for f in (collatz_steps, tw.function(collatz_steps, disable_passes=True)):
        with metrics.watch() as watched:
            f(tw.constant(27))
        totals.append([watched.delta(EXECUTIONS), watched.delta(EXECUTIONS, op="Mul")])
    assert totals[0] == totals[1]
    assert totals[0][1] == 41


@every_mode
def test_only_the_taken_branch_has_effects(wrap):
    up, down = tw.Variable(0), tw.Variable(0)

    @wrap
    def count(flag):
        tw.cond(flag, lambda: up.assign_add(1), lambda: down.assign_add(1))

    for flag in (True, True, False):
        count(tw.constant(flag))
    assert (int(up), int(down)) == (2, 1)


@every_mode
def test_a_loop_variable_may_grow_and_be_a_structure(wrap):
    @wrap
    def squares(n):
        def body(i, state):
            return i + 1, {"seen": tw.concat([state["seen"], [i * i]], 0)}

        return tw.while_loop(lambda i, state: i < n, body, [0, {"seen": tw.zeros([0], tw.int32)}])[1]["seen"]

    assert squares(tw.constant(4)).numpy().tolist() == [0, 1, 4, 9]
    assert squares(tw.constant(0)).numpy().tolist() == []


@every_mode
def test_maximum_iterations_ends_a_loop(wrap):
    f = wrap(lambda limit: tw.while_loop(lambda i: True, lambda i: i + 1, [0], maximum_iterations=limit))
    assert [int(f(tw.constant(limit))[0]) for limit in (3, 0, -1)] == [3, 0, 0]


def test_branches_of_different_shapes_give_an_unknown_size():
    f = tw.function(lambda flag: tw.cond(flag, lambda: tw.ones([2, 3]), lambda: tw.ones([2, 5])))
    assert f.get_concrete_function(tw.TensorSpec([], tw.bool)).structured_outputs.shape == (2, None)
    assert f(tw.constant(False)).shape == (2, 5)


def piecewise(x, w):
    def body(i, y):
        return i + 1, tw.cond(tw.reduce_sum(y) > 0, lambda: tw.sin(y * w) - x, lambda: y * y * x)

    return tw.while_loop(lambda i, y: i < 3, body, (0, x))[1]


def gradient_of(function):
    def gradient(*xs):
        with tw.GradientTape() as tape:
            tape.watch(xs)
            y = function(*xs)
        return tape.gradient(y, list(xs))

    return gradient


def tangent_of(function):
    def tangent(*xs):
        with ForwardAccumulator(xs, [tw.cos(x) for x in xs]) as forward:
            y = function(*xs)
        return forward.jvp(y)

    return tangent


INPUTS = [np.array([0.3, 0.9]), np.array(0.7)]


@pytest.mark.parametrize("outer", [lambda f: f, gradient_of, tangent_of])
@pytest.mark.parametrize("inner", [gradient_of, tangent_of])
def test_derivatives_inside_a_trace_are_the_eager_ones(inner, outer):
    inputs = [tw.constant(x) for x in INPUTS]
    expected = tw.nest.flatten(outer(inner(piecewise))(*inputs))
    for traced in (
        tw.function(outer(inner(piecewise))),
        outer(tw.function(inner(piecewise))),
        tw.function(outer(inner(tw.function(piecewise)))),
    ):
        for a, e in zip(tw.nest.flatten(traced(*inputs)), expected, strict=True):
            np.testing.assert_allclose(a, e, 1e-12)


def test_derivatives_through_a_call_match_finite_differences():
    check_gradients(tw.function(piecewise), INPUTS, order=2)


@pytest.mark.parametrize("executor", [tw.Executor(), tw.Executor(enable_async=True)], ids=["sync", "async"])
def test_a_loop_under_a_tape_runs_once_and_reaches_variables_and_captures(executor):
    v, c, runs = tw.Variable(2.0), tw.constant(3.0), tw.Variable(0)

    @tw.function
    def f(n):
        def body(i, y):
            runs.assign_add(1)
            return i + 1, y * v * c

        with tw.GradientTape() as tape:
            tape.watch(c)
            y = tw.while_loop(lambda i, y: i < n, body, (0, 1.0))[1]
        return tape.gradient(y, [v, c])

    with executor:
        assert [float(g) for g in f(tw.constant(3))] == [3 * 4 * 27, 8 * 3 * 9]
    assert int(runs) == 3


def test_dropout_in_a_branch_has_the_mask_of_the_forward_pass():
    @tw.function
    def f(x, training):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.cond(training, lambda: tw.nn.dropout(x, 0.5), lambda: x)
        return y, tape.gradient(y, x)

    y, gradient = f(tw.ones([64]), tw.constant(True))
    assert set(y.numpy()) == {0, 2}
    np.testing.assert_array_equal(gradient, y)


def test_a_tapes_own_registry_holds_inside_a_branch():
    registry = tw.GradientRegistry()
    registry.register("Exp", lambda op, g: g * op.inputs[0])

    @tw.function
    def f(x):
        with tw.GradientTape(registry=registry) as tape:
            tape.watch(x)
            y = tw.cond(x > 0, lambda: tw.exp(x), lambda: x)
        return tape.gradient(y, x)

    assert float(f(tw.constant(5.0))) == 5


def test_a_recorded_loop_leaks_nothing(live_bytes):
    f, inputs = tw.function(gradient_of(gradient_of(piecewise))), [tw.constant(x) for x in INPUTS]
    f(*inputs)
    before = live_bytes()
    for _ in range(10):
        f(*inputs)
    assert live_bytes() == before


@every_mode
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tw.cond(x, lambda: x, lambda: x), r"one bool, got float32\[\]"),
        (lambda x: tw.cond([x > 0, x > 1], lambda: x, lambda: x), r"one bool, got bool\[2\]"),
        (lambda x: tw.while_loop(lambda x: x < 3, lambda x: (x, x), [x]), "gave 2 values for 1"),
        (lambda x: tw.while_loop(lambda x: x < 3, lambda x: tw.cast(x, tw.int32), [x]), "float32 to int32"),
        (lambda x: tw.while_loop(lambda x: x < 3, lambda x: x + 1, x), "list or tuple"),
        (lambda x: tw.while_loop(lambda x: x < 3, lambda x: x + 1, [x], maximum_iterations=x), "one integer"),
    ],
)
def test_misuse_is_explained(wrap, function, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        wrap(function)(tw.constant(1.0))


@pytest.mark.parametrize("other", [lambda x: tw.cast(x, tw.int32), lambda x: [x], lambda x: None])
def test_traced_branches_must_agree(other):
    with pytest.raises(tw.errors.InvalidArgumentError, match="same structure and dtypes"):
        tw.function(lambda x: tw.cond(x > 0, lambda: x, lambda: other(x)))(tw.constant(1.0))


@every_mode
def test_a_loop_body_may_not_rename_its_variables(wrap):
    def loop():
        return tw.while_loop(lambda d: d["a"] < 2, lambda d: [{"a": d["a"] + 1, "c": 0}], [{"a": 0, "b": 1}])

    with pytest.raises(
        tw.errors.InvalidArgumentError, match=r"turns the keys \['a'\], \['b'\] into \['a'\], \['c'\]"
    ):
        wrap(loop)()


@every_mode
@pytest.mark.parametrize("tape_inside", [False, True])
def test_a_custom_gradient_in_a_branch_may_close_over_its_argument(wrap, tape_inside):
    @tw.custom_gradient
    def steep(x):
        return x + 1, lambda upstream: upstream * x * 10

    def branch(x):
        return tw.cond(x > 0, lambda: steep(x), lambda: x)

    forward = branch if tape_inside else wrap(branch)

    def slope(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return tape.gradient(y, x)

    f = wrap(slope) if tape_inside else slope
    assert [float(f(tw.constant(x))) for x in (3.0, 4.0, -1.0)] == [30, 40, 1]


def test_an_outer_tape_refuses_what_it_cannot_see_in_a_branch():
    def paused(tape, x):
        with tape.stop_recording():
            return x * x

    def run(branch, x):
        with tw.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x * x
            return tw.cond(x > 0, lambda: branch(tape, x, y), lambda: x)

    traced, x = tw.function(run), tw.constant(3.0)
    assert float(traced(lambda tape, x, y: tape.gradient(y, x), x)) == 6
    for branch in (lambda tape, x, y: paused(tape, x), lambda tape, x, y: tape.gradient(x * x, x)):
        with pytest.raises(tw.errors.UnimplementedError, match="needs a tape that was opened there"):
            traced(branch, x)


@every_mode
def test_an_unused_result_with_an_infinite_derivative_spoils_no_gradient(wrap):
    def f(x):
        y = tw.while_loop(lambda y, _: y < 5, lambda y, _: (y * x, tw.math.log(y * 0)), (x, 1.0))[0]
        return y + tw.cond(x > 0, lambda: (x * x, tw.math.log(x * 0)), lambda: (x, x))[0]

    assert float(wrap(gradient_of(f))(tw.constant(2.0))[0]) == 3 * 4 + 2 * 2
