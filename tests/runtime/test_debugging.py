import linecache

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.debugging import NumericsError, NumericsWatch

ORIGINS = "/tapewatch/numerics/origins"

every_mode = pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])


def line_of(origin):
    return linecache.getline(origin.site.filename, origin.site.line).strip()


@every_mode
def test_the_first_op_is_named_and_those_that_pass_it_on_are_not(wrap, metrics):
    @wrap
    def f(x):
        y = tw.math.log(x - 1)
        return tw.exp(y) + 1 / (x - x)

    with NumericsWatch(step=7) as watch:
        f(tw.constant([[0.0, 1.0, 2.0]]))
    origin = watch.origin
    assert (origin.op, origin.found, origin.phase, origin.step) == ("Log", "Inf and NaN", "forward", 7)
    assert origin.inputs == origin.outputs == (tw.TensorSpec([1, 3]),)
    assert line_of(origin) == "y = tw.math.log(x - 1)"
    metrics.assert_delta(ORIGINS, 1, op="Log", phase="forward")
    metrics.assert_delta(ORIGINS, 1, op="RealDiv", phase="forward")
    metrics.assert_delta(ORIGINS, 2)


@every_mode
@pytest.mark.parametrize("tape_inside", [True, False])
def test_a_backward_op_is_blamed_on_the_line_of_its_forward_op(wrap, tape_inside, metrics):
    def length(x):
        return tw.sqrt(tw.reduce_sum(x * x))

    def gradient(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = (length if tape_inside else wrap(length))(x)
        return tape.gradient(y, x)

    with (
        pytest.raises(NumericsError, match="backward pass of Sqrt") as raised,
        NumericsWatch(raise_error=True),
    ):
        (wrap(gradient) if tape_inside else gradient)(tw.zeros([3]))
    assert line_of(raised.value.origin) == "return tw.sqrt(tw.reduce_sum(x * x))"
    metrics.assert_delta(ORIGINS, 1, op="RealDiv", phase="backward")


def test_it_sees_into_a_differentiated_loop():
    @tw.function
    def f(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.while_loop(lambda y: y < np.inf, lambda y: tw.exp(y), [x])
        return tape.gradient(y, x)

    with NumericsWatch() as watch:
        f(tw.constant(1.0))
    assert watch.origin.op == "Exp"


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("at", [0, 17, 1000])
def test_one_value_is_found_anywhere_and_the_largest_finite_is_not(dtype, at):
    values = np.ones(1001, dtype)
    values[at] = np.finfo(dtype).max
    with NumericsWatch() as watch:
        x = -tw.constant(values)
        assert watch.origin is None
        x + x
    assert watch.origin.op == "AddV2"


def test_infinity_that_comes_from_outside_has_no_origin(metrics):
    mask = tw.Variable([0.0, -np.inf])
    with NumericsWatch(raise_error=True) as watch:
        tw.nn.softmax(tw.ones([2]) + mask)
        mask.assign_add([1.0, 1.0])
    assert (watch.origin, watch.first_seen.op) == (None, "ReadVariableOp")
    metrics.assert_delta(ORIGINS, 0)


def test_an_update_that_overflows_the_weights_is_an_origin_at_its_step():
    v, optimizer = tw.Variable([0.0]), tw.optimizers.SGD(1.5e38)
    with NumericsWatch() as watch:
        for _ in range(3):
            optimizer.apply_gradients([([1.0], v)])
    assert (watch.origin.op, watch.origin.step, watch.step) == ("ResourceApplyGradientDescent", 3, 4)


def test_it_works_with_an_async_executor_and_ends_with_its_block(metrics):
    with tw.Executor(enable_async=True), NumericsWatch() as watch:
        tw.exp(1000.0)
    tw.exp(1000.0)
    assert watch.origin.found == "Inf"
    metrics.assert_delta(ORIGINS, 1)


def test_a_watch_cannot_be_traced():
    with pytest.raises(tw.errors.InvalidArgumentError, match="around the function's call"):
        tw.function(lambda: NumericsWatch().__enter__())()


def test_check_numerics_checks_the_gradient_too_and_its_message_is_on_the_record():
    x = tw.Variable(0.0)
    with tw.GradientTape() as tape:
        y = tw.sqrt(tw.debugging.check_numerics(x, "the input"))
    with pytest.raises(tw.errors.InvalidArgumentError, match="the gradient of the input : Tensor had Inf"):
        tape.gradient(y, x)


@every_mode
def test_an_origin_among_constants_is_found(wrap):
    zero = tw.constant(0.0)
    with NumericsWatch() as watch:
        wrap(lambda x: x + tw.math.log(zero))(tw.constant(1.0))
    assert watch.origin.op == "Log"
