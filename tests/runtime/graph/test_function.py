import collections
import copy
import dataclasses
import gc
import logging
import sys
import threading
import weakref

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import ForwardAccumulator, check_gradients

TRACES, CALLS, ERRORS = (f"/tapewatch/function/{name}" for name in ("traces", "calls", "errors"))
EXECUTIONS = "/tapewatch/op/executions"


def double(x):
    return x + x


def test_a_function_is_traced_once_and_each_call_is_measured(metrics):
    f = tw.function(double)
    assert [f(tw.constant(value)).numpy() for value in (1.0, 2.0, 21.0)] == [2, 4, 42]
    label = f"{__name__}.double"
    metrics.assert_delta(TRACES, 1, function=label, reason="first_call")
    metrics.assert_delta(TRACES, 1)
    metrics.assert_delta(CALLS, 3, function=label)
    metrics.assert_samples("/tapewatch/function/call_duration", count=3, function=label)
    metrics.assert_samples("/tapewatch/function/trace_duration", count=1, function=label)
    metrics.assert_delta(EXECUTIONS, 3, op="AddV2")
    metrics.assert_no_retrace()


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ((np.ones(3, np.float32), 1), "shape"),
        ((np.ones(2, np.float64), 1), "dtype"),
        ((np.ones(2, np.float32), 2), "python_value"),
        ((np.ones(2, np.float32), 1.0), "python_value"),
        ((np.ones(2, np.float32), True), "python_value"),
        ((np.ones(2, np.float32), None), "python_value"),
        ((np.ones(2, np.float32), [1]), "structure"),
    ],
)
def test_each_retrace_is_counted_with_its_reason(metrics, second, reason):
    f = tw.function(lambda x, option: x)
    f(np.ones(2, np.float32), 1)
    f(*second)
    f(option=second[1], x=second[0])
    metrics.assert_delta(TRACES, 1, reason=reason)
    metrics.assert_delta(TRACES, 2)


def test_floats_that_differ_only_in_sign_or_are_nan_get_the_right_trace():
    f = tw.function(lambda scale: 1 / tw.constant(scale))
    assert [f(0.0).numpy(), f(-0.0).numpy()] == [np.inf, -np.inf]
    f(float("nan")), f(float("nan"))
    assert f.experimental_get_tracing_count() == 3


def test_a_thousand_shapes_leave_a_bounded_cache_and_one_warning(metrics, caplog):
    def pad(features):
        return features * 2

    f = tw.function(pad, max_traces=16)
    with caplog.at_level(logging.WARNING, "tapewatch"):
        for size in range(1000):
            f(tw.zeros([size]))
    assert "with 16 trace(s)" in repr(f)
    metrics.assert_delta(TRACES, 999, reason="shape")
    (record,) = caplog.records
    assert "argument features changed from float32[4] to float32[5]" in record.message
    assert "input_signature" in record.message
    f(tw.zeros([999])), f(tw.zeros([0]))
    metrics.assert_delta(TRACES, 1, reason="evicted")
    metrics.assert_delta(TRACES, 1001)


def test_a_rare_retrace_is_no_storm(caplog):
    f = tw.function(double)
    for size in range(8):
        for _ in range(5):
            f(tw.zeros([size]))
    assert not caplog.records


def test_an_input_signature_serves_every_size_with_one_trace(metrics):
    @tw.function(input_signature=[tw.TensorSpec([None, 2]), {"scale": tw.TensorSpec([])}])
    def f(x, options, power=2):
        return tw.reshape(x, [tw.shape(x)[0] * 2]) ** power * options["scale"]

    assert f([[1, 2]], {"scale": 2}).numpy().tolist() == [2, 8]
    assert f(tw.ones([3, 2]), {"scale": 5.0}).numpy().tolist() == [5] * 6
    assert f.get_concrete_function().structured_outputs == tw.TensorSpec([None])
    metrics.assert_delta(TRACES, 1)
    with pytest.raises(TypeError, match=r"argument x must be float32\[\?,2\], got float32\[3\]"):
        f(tw.ones([3]), {"scale": 1})
    with pytest.raises(
        tw.errors.InvalidArgumentError, match=r"argument options must hold .*options\['scale'\]"
    ):
        f(tw.ones([1, 2]), {"shift": 1})
    metrics.assert_delta(ERRORS, 2, code="INVALID_ARGUMENT")


@pytest.mark.parametrize("wrong", [np.ones(3, np.float64), np.ones((3, 1), np.float32)])
def test_a_signature_is_checked_on_the_fast_path_too(wrong):
    f = tw.function(double, [tw.TensorSpec([None])])
    assert f(tw.ones([2])).shape == (2,)
    with pytest.raises(TypeError, match="argument x must be"):
        f(tw.constant(wrong))


def test_a_concrete_function_takes_what_fits_its_trace():
    concrete = tw.function(lambda x, factor: x * factor).get_concrete_function(tw.TensorSpec([None]), 3.0)
    assert concrete([1.0, 2.0]).numpy().tolist() == [3, 6]
    assert concrete(x=tw.ones([1]), factor=3.0).numpy().tolist() == [3]
    with pytest.raises(TypeError, match=r"factor was traced as 3\.0, got 4\.0"):
        concrete([1.0], 4.0)
    with pytest.raises(TypeError, match="needs the argument x"):
        concrete()


def test_structures_and_none_pass_in_and_out():
    Pair = collections.namedtuple("Pair", "first second")

    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: object
        mask: object

    @tw.function
    def f(batch, *rest, **named):
        return {"pair": Pair(batch.x + rest[0][1], batch.mask), "all": [named["z"], (), "text", 3]}

    for value in (1.0, 5.0):
        result = f(Batch(tw.constant(value), None), [None, tw.constant(2.0)], z=tw.constant(7))
        assert type(result["pair"]) is Pair
        assert (result["pair"].first.numpy(), result["pair"].second) == (value + 2, None)
        assert [result["all"][0].numpy(), *result["all"][1:3], result["all"][3].numpy()] == [7, (), "text", 3]
    assert f.experimental_get_tracing_count() == 1
    assert tw.function(lambda: None)() is None


def test_reads_and_writes_of_variables_keep_their_order():
    v = tw.Variable(1.0)

    @tw.function
    def f():
        before = v.read_value()
        v.assign_add(1.0)
        between = v * 1
        v.assign(v * 10)
        return before, between, v

    assert [float(x) for x in f()] == [1, 2, 20]
    assert [float(x) for x in f()] == [20, 21, 210]


def test_a_variable_argument_is_the_variable_itself():
    f = tw.function(lambda v: v.assign_add(1.0))
    a, b = tw.Variable(0.0), tw.Variable(0.0)
    f(a), f(a), f(b)
    assert (float(a), float(b), f.experimental_get_tracing_count()) == (2, 1, 2)


def test_random_ops_draw_anew_and_as_they_do_eagerly():
    def draw():
        tw.random.uniform([])
        return tw.random.normal([2]) - tw.random.normal([2])

    results = []
    for function in (draw, tw.function(draw)):
        tw.random.set_seed(3)
        results.append([function().numpy().tolist() for _ in range(2)])
    assert results[0] == results[1]
    assert results[0][0] != results[0][1]


def test_variables_may_be_made_on_the_first_call_only():
    layer, made = tw.nn.Dense(2), []

    @tw.function
    def f(x):
        if not made:
            made.append(tw.Variable(tw.ones([2]) * 3))
        return layer(x) + made[0]

    x = tw.ones([1, 3])
    np.testing.assert_array_equal(f(x), layer(x) + 3)
    with pytest.raises(tw.errors.FailedPreconditionError, match="new variable at every call"):
        tw.function(lambda: tw.Variable(1.0) + 1)()
    with pytest.raises(tw.errors.InvalidArgumentError, match="first value depends on 'x'"):
        tw.function(lambda x: tw.Variable(x)).get_concrete_function(tw.TensorSpec([1, 3]))


def test_without_autograph_a_python_if_on_a_traced_tensor_names_cond(metrics):
    @tw.function(autograph=False)
    def f(x):
        return x if x > 0 else -x

    with pytest.raises(TypeError, match=r"x if x > 0 else -x.*tw\.cond"):
        f(tw.constant(1.0))
    metrics.assert_delta(ERRORS, 1, code="FAILED_PRECONDITION")
    assert tw.executing_eagerly()


def test_a_tensor_that_leaks_from_a_trace_explains_itself():
    leaked = []
    tw.function(lambda x: leaked.append(x * 2))(tw.constant(1.0))
    for use in (lambda: leaked[0] + 1, tw.function(lambda: leaked[0] + 1)):
        with pytest.raises(TypeError, match="belongs to a traced graph"):
            use()


def test_an_error_at_run_time_is_counted_for_op_and_function_and_names_the_line(metrics):
    @tw.function
    def pick(values, index):
        return tw.gather(values, index)

    with pytest.raises(tw.errors.InvalidArgumentError, match="GatherV2") as raised:
        pick(tw.ones([3]), tw.constant(7))
    assert "return tw.gather(values, index)" in raised.value.__notes__[0]
    metrics.assert_delta("/tapewatch/op/errors", 1, op="GatherV2", code="INVALID_ARGUMENT")
    metrics.assert_delta(ERRORS, 1, code="INVALID_ARGUMENT")
    assert pick(tw.ones([3]), tw.constant(2)).numpy() == 1


def test_nested_calls_are_inlined(metrics):
    inner = tw.function(double)

    @tw.function
    def outer(x):
        closure = tw.function(lambda y: y * x)
        return closure(inner(inner(x)))

    assert [outer(tw.constant(v)).numpy() for v in (1.0, 3.0)] == [4, 36]
    assert outer.get_concrete_function(tw.TensorSpec([])).graph.op_counts() == {"AddV2": 2, "Mul": 1}
    metrics.assert_delta(CALLS, 2)


def test_recursion_ends_or_is_refused():
    @tw.function
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    @tw.function
    def endless(x):
        return endless(x)

    assert power(tw.constant(2.0), 5).numpy() == 32
    with pytest.raises(tw.errors.FailedPreconditionError, match="calls itself"):
        endless(tw.constant(1.0))


class Scaler(tw.Module):
    def __init__(self, factor):
        self.factor = tw.Variable(factor)

    @tw.function(input_signature=[tw.TensorSpec([])])
    def __call__(self, x):
        return x * self.factor


def test_a_method_has_traces_for_each_instance_and_does_not_keep_it():
    two, three = Scaler(2.0), Scaler(3.0)
    assert [two(1.0).numpy(), three(1.0).numpy(), two(2.0).numpy(), Scaler(4.0)(1.0).numpy()] == [2, 3, 4, 4]
    assert two.__call__.experimental_get_tracing_count() == 1
    twin = copy.deepcopy(two)
    twin.factor.assign(9.0)
    assert (twin(1.0).numpy(), two(1.0).numpy()) == (9, 2)
    variable = weakref.ref(two.factor)
    del two
    assert variable() is None


def test_a_method_called_through_its_class_shares_the_instances_traces():
    class Shifted(Scaler):
        def __call__(self, x):
            return Scaler.__call__(self, x) + 1

    two = Scaler(2.0)
    assert (Shifted(3.0)(2.0).numpy(), Scaler.__call__(two, 4.0).numpy()) == (7, 8)
    assert Scaler.__call__.get_concrete_function(two) is two.__call__.get_concrete_function()
    assert two.__call__.experimental_get_tracing_count() == 1


def test_gradients_pass_through_a_call_to_arguments_variables_and_captured_tensors():
    v, c = tw.Variable(3.0), tw.constant(5.0)
    f = tw.function(lambda x: x * x * v * c)
    x = tw.constant(2.0)
    f(x)
    with ForwardAccumulator(v, 1.0) as forward, tw.GradientTape() as tape:
        tape.watch([x, c])
        y = f(x)
    assert [float(g) for g in tape.gradient(y, [x, v, c])] == [60, 20, 12]
    assert float(forward.jvp(y)) == 20


def test_higher_derivatives_pass_through_a_call():
    check_gradients(
        tw.function(lambda x: tw.tanh(x * x) * tw.stop_gradient(tw.ones_like(x))), [np.array([0.3, 1.0])], 3
    )


def test_a_custom_gradient_sees_the_values_of_its_own_call():
    @tw.custom_gradient
    def odd(x):
        e = tw.exp(x)
        return e + 1, lambda g: g * e * x

    inner = tw.function(odd)
    for f in (inner, tw.function(lambda x: inner(x) * 1)):
        a, b = tw.constant(1.0), tw.constant(2.0)
        with tw.GradientTape() as tape:
            tape.watch([a, b])
            y = f(a) + f(b)
        np.testing.assert_allclose(tape.gradient(y, [a, b]), [np.e, 2 * np.e**2], 1e-6)


@pytest.mark.parametrize("off", [True, False])
def test_a_whole_training_step_gives_the_eager_weights(off, metrics):
    x, y = tw.constant(np.linspace(-1, 1, 24, dtype=np.float32).reshape(6, 4)), tw.constant([0, 1, 2] * 2)

    def train(wrap):
        tw.random.set_seed(0)
        model = tw.nn.Sequential(
            [tw.nn.Dense(8, "relu"), tw.nn.BatchNorm(), tw.nn.Dropout(0.3), tw.nn.Dense(3)]
        )
        optimizer = tw.optimizers.Adam(tw.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))
        model(x)

        @wrap
        def step():
            with tw.GradientTape() as tape:
                loss = tw.reduce_mean(
                    tw.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
                )
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

        with metrics.watch() as watched:
            for _ in range(5):
                step()
        return [v.numpy().tolist() for v in model.variables], watched.delta(EXECUTIONS)

    (eager, eager_ops), (traced, traced_ops) = train(lambda f: f), train(tw.function(disable_passes=off))
    assert traced == eager
    assert traced_ops == eager_ops if off else traced_ops < eager_ops


def test_it_runs_under_each_executor_in_turn():
    f = tw.function(lambda x: tw.identity(x))
    for executor in (tw.Executor(), tw.Executor(enable_async=True), tw.Executor()):
        with executor:
            assert f(tw.constant(42)).numpy() == 42


def test_a_cancelled_call_runs_nothing(metrics):
    manager, f = tw.CancellationManager(), tw.function(double)
    manager.start_cancel()
    with pytest.raises(tw.errors.CancelledError):
        manager.get_cancelable_function(f)(tw.constant(1.0))
    metrics.assert_delta(ERRORS, 1, code="CANCELLED")
    metrics.assert_delta(EXECUTIONS, 0)


def test_a_call_is_measured_where_it_runs_not_where_it_was_traced(registry, watched, metrics):
    f = tw.function(double)
    f(tw.constant(1.0))
    with tw.Context(registry, cpus=2), tw.device("CPU:1"):
        assert f(tw.constant(1.0)).device.endswith("CPU:1")
    watched.assert_delta(EXECUTIONS, 1, device="CPU:1")
    watched.assert_delta(CALLS, 1)
    metrics.assert_delta(CALLS, 1)


def test_threads_share_one_trace_and_one_run_of_the_passes(metrics):
    f, barrier, results = tw.function(lambda x: tw.exp(x * 0 + 0) + x), threading.Barrier(8), {}

    def work(number):
        barrier.wait()
        results[number] = {float(f(tw.constant(float(number)))) for _ in range(200)}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threads = [threading.Thread(target=work, args=[number]) for number in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert results == {number: {number + 1} for number in range(8)}
    metrics.assert_delta(TRACES, 1)
    metrics.assert_delta("/tapewatch/pass/runs", 1, pass_name="pruning")
    metrics.assert_delta(CALLS, 1600)


def test_a_long_chain_meets_no_recursion_limit():
    @tw.function
    def chain(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in range(10_000):
                y = y + x
        return y, tape.gradient(y, x)

    assert [float(y) for y in chain(tw.constant(1.0))] == [10_001, 10_001]
    graph = chain.get_concrete_function(tw.TensorSpec([])).graph
    assert len(str(graph).splitlines()) > 20_000
    del chain, graph
    gc.collect()


def test_intermediates_are_freed_as_it_runs_and_constants_with_the_function(live_bytes, watched):
    def chain(x):
        for _ in range(20):
            x = tw.nn.relu(x + tw.constant(np.ones(1000, np.float32)))
        return x

    x = tw.zeros([100, 1000])
    before, f = live_bytes(), tw.function(chain)
    assert float(f(x)[0, 0]) == 20
    assert watched.value("/tapewatch/tensor/peak") < 3.5 * before
    del f
    assert live_bytes() == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tw.function(3), "takes a function"),
        (lambda: tw.function(double, [(None, 3)]), "list of TensorSpecs"),
        (lambda: tw.function(double, max_traces=0), "max_traces"),
        (lambda: tw.function(double, disable_passes=["fusoin"]), "Did you mean 'fusion'"),
        (lambda: tw.function(double, [tw.TensorSpec([])] * 2)(1.0), "longer than the parameters"),
        (lambda: tw.function(double)(tw.TensorSpec([])), "get_concrete_function"),
        (lambda: tw.function(lambda: object())(), "of type object"),
        (
            lambda: tw.function(lambda x, n: tw.reduce_sum(x, n))(tw.ones([2]), tw.constant(0)),
            "known when tracing",
        ),
        (lambda: tw.function(lambda x: x @ x)(tw.ones([2, 3])), "MatMul: inner dimensions differ"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(tw.errors.OpError, match=message):
        make()
