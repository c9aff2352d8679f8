import gc
import threading
from contextlib import nullcontext

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import check_gradients
from tapewatch.runtime.faults import inject

EXECUTIONS, ERRORS = "/tapewatch/op/executions", "/tapewatch/op/errors"


@pytest.fixture
def parallel(registry):
    with tw.Context(registry, cpus=3):
        yield tw.devices.ParallelDevice(["CPU:0", "CPU:1"])


def values(parallel, x):
    return [component.numpy().tolist() for component in parallel.unpack(x)]


def test_an_op_runs_on_each_component_and_is_counted_there(parallel, watched):
    x = parallel.pack([1, 2])
    assert repr(x) == 'Tensor({"CPU:0": 1, "CPU:1": 2}, shape=(), dtype=int32)'
    with parallel:
        y = x * 10 + parallel.device_ids
    assert values(parallel, y) == [10, 21]
    assert [component.device[-5:] for component in parallel.unpack(y)] == ["CPU:0", "CPU:1"]
    for device in ("CPU:0", "CPU:1", "PARALLEL:0"):
        watched.assert_delta(EXECUTIONS, 1, op="Mul", device=device)


def test_what_it_cannot_do_has_tensorflows_codes(parallel):
    x, outside, v = parallel.pack([1.0, 2.0]), tw.constant(1.0), tw.Variable(1.0)

    def inside(function):
        with parallel:
            return function()

    for attempt, error, message in [
        (lambda: x + x, tw.errors.InternalError, "inside the scope"),
        (lambda: inside(lambda: x + outside), tw.errors.InvalidArgumentError, "pack it first"),
        (lambda: inside(lambda: x + v), tw.errors.InvalidArgumentError, "pack it first"),
        (x.numpy, tw.errors.UnimplementedError, "use the device's unpack"),
        (lambda: parallel.pack([1.0]), tw.errors.InvalidArgumentError, "one tensor for each"),
        (lambda: parallel.pack([x, x]), tw.errors.InvalidArgumentError, "parallel already"),
        (lambda: parallel.pack([1.0, 1]), tw.errors.InternalError, "one dtype"),
        (lambda: parallel.pack([1.0, [1.0]]).shape, tw.errors.UnimplementedError, "no one rank"),
        (
            lambda: parallel.all_reduce(parallel.pack([[1], [1, 2]])),
            tw.errors.InvalidArgumentError,
            "one shape",
        ),
    ]:
        with pytest.raises(error, match=message):
            attempt()
    assert parallel.pack([[[1.0, 2.0]], [[1.0, 2.0]] * 3]).shape == (None, 2)
    assert values(parallel, inside(lambda: x + x)) == [2, 4]


def test_a_variable_has_a_value_for_each_component_and_starts_alike_in_all(parallel):
    with parallel:
        v, layer = tw.Variable(parallel.pack([1.0, 2.0])), tw.nn.Dense(3)
        v.assign_add(10.0)
        layer(tw.ones([1, 2]))
    assert values(parallel, v) == [11, 12]
    assert '{"CPU:0": 11., "CPU:1": 12.}' in repr(v)
    first, second = values(parallel, layer.kernel)
    assert first == second


def test_an_optimizer_from_outside_is_refused_before_it_counts_a_step_twice(parallel):
    optimizer = tw.optimizers.SGD()
    with parallel, pytest.raises(tw.errors.InvalidArgumentError, match="make it inside the scope"):
        optimizer.apply_gradients([(1.0, tw.Variable(1.0))])
    assert int(optimizer.iterations) == 0


def test_random_numbers_differ_between_components_and_follow_the_seed(parallel):
    def draw():
        tw.random.set_seed(1)
        with parallel:
            return [values(parallel, tw.random.uniform([50_000]))[at][0] for at in (0, 1) for _ in range(3)]

    assert draw() == draw()
    assert len(set(draw())) == 6


def test_all_reduce_is_measured(parallel, watched):
    x = parallel.pack([[1.0, 2.0], [3.0, 6.0]])
    assert values(parallel, parallel.all_reduce(x)) == [[4, 8]] * 2
    assert values(parallel, parallel.all_reduce(x, "mean")) == [[2, 4]] * 2
    watched.assert_delta("/tapewatch/collective/payload", 4 * 8, collective="all_reduce")
    for name in ("duration", "wait"):
        watched.assert_samples(f"/tapewatch/collective/{name}", count=4)


def test_gradients_pass_through_pack_all_reduce_and_unpack(parallel):
    a, b = tw.constant(2.0), tw.constant(5.0)
    with tw.GradientTape() as tape, parallel:
        tape.watch([a, b])
        x = parallel.pack([a, b])
        first, _ = parallel.unpack(parallel.all_reduce(x * x) * x)
    with parallel:
        gradients = tape.gradient(first, [a, b])
    assert [float(g) for g in gradients] == [3 * 4 + 25, 2 * 5 * 2]


def test_pack_and_unpack_alone_have_derivatives_of_any_order(parallel):
    check_gradients(
        lambda a, b: parallel.unpack(parallel.pack([a * b, b]))[0] ** 2, [np.array(0.5), np.array(2.0)], 2
    )


def weights_after_training(data, scope, shard, combine, wrap):
    tw.random.set_seed(0)
    with scope:
        model = tw.nn.Sequential([tw.nn.Flatten(), tw.nn.Dense(16, "relu"), tw.nn.Dense(10)])
        optimizer = tw.optimizers.Adam(0.01)

    @wrap
    def step(x, y, count):
        with tw.GradientTape() as tape:
            loss = tw.reduce_sum(tw.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))) / count
        gradients = [combine(g) for g in tape.gradient(loss, model.trainable_variables)]
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    for x, y in data.test.batches(179):  # The last batch has one example, so one component gets none.
        x_parts, y_parts = shard(x), shard(y)
        with scope:
            step(x_parts, y_parts, tw.constant(float(len(x))))
    return model.variables


@pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])
def test_two_components_match_one_device_on_the_same_uneven_batches(parallel, wrap, watched):
    data = tw.training.load_digits()
    expected = weights_after_training(data, nullcontext(), lambda x: x, lambda g: g, lambda f: f)
    actual = weights_after_training(
        data, parallel, lambda x: parallel.pack(np.array_split(x.numpy(), 2)), parallel.all_reduce, wrap
    )
    for ours, theirs in zip(actual, expected, strict=True):
        first, second = values(parallel, ours)
        assert first == second
        np.testing.assert_allclose(first, theirs, atol=1e-5)
    assert watched.delta("/tapewatch/pass/runs", pass_name="fusion") == watched.delta(
        "/tapewatch/function/traces"
    )


@pytest.mark.parametrize("failing", ["CPU:0", "CPU:1"])
def test_a_failing_component_cancels_the_other_and_its_error_wins(parallel, watched, failing):
    x = parallel.pack([1.0, 2.0])
    values(parallel, parallel.all_reduce(x))
    gc.collect()
    before = watched.value("/tapewatch/tensor/live")
    watched.reset()
    with (
        inject("device", failing, error="UNAVAILABLE"),
        pytest.raises(tw.errors.UnavailableError, match=failing),
    ):
        parallel.all_reduce(x)
    watched.assert_delta(ERRORS, 1, device=failing, code="UNAVAILABLE")
    # The other was either waiting in its kernel, or had not begun.
    assert watched.delta(ERRORS, code="CANCELLED") + watched.delta("/tapewatch/executor/cancelled_nodes") == 1
    assert values(parallel, parallel.all_reduce(x)) == [3, 3]
    gc.collect()
    assert watched.value("/tapewatch/tensor/live") == before


def test_an_error_in_one_components_values_or_shapes_leaves_the_device_usable(parallel):
    table, bad_index = parallel.pack([[1.0], [2.0]]), parallel.pack([0, 7])
    with parallel:
        with pytest.raises(tw.errors.InvalidArgumentError, match=r"GatherV2: .*7"):
            tw.gather(table, bad_index)
        with pytest.raises(tw.errors.InvalidArgumentError, match="Reshape"):
            tw.reshape(parallel.pack([[1.0], [1.0, 2.0]]), [1])
        assert values(parallel, tw.gather(table, 0)) == [1, 2]


def test_components_run_at_the_same_time(parallel, new_op):
    both = threading.Barrier(2, timeout=30)
    meet = new_op("Meet", kernel=lambda x: x + 0 * both.wait())
    with parallel:
        assert values(parallel, meet(parallel.pack([1, 2]))) == [1, 2]


def test_the_numerics_watch_looks_at_each_component(parallel, watched):
    x = parallel.pack([1.0, 0.0])
    with parallel, tw.debugging.NumericsWatch() as watch:
        total = tw.Variable(0.0)
        total.assign_add(parallel.all_reduce(tw.math.log(x)))
    assert (watch.origin.op, watch.origin.found) == ("Log", "Inf")
    watched.assert_delta("/tapewatch/numerics/origins", 1)


@pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])
def test_control_flow_needs_components_that_agree(parallel, wrap):
    x = parallel.pack([1.0, 3.0])
    doubled_twice = wrap(lambda x: tw.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x * 2), [0, x])[1])
    negated_above = wrap(lambda x, limit: tw.cond(x > limit, lambda: -x, lambda: x))
    with parallel:
        assert values(parallel, doubled_twice(x)) == [4, 12]
        assert values(parallel, negated_above(x, 0)) == [-1, -3]
        with pytest.raises(tw.errors.UnimplementedError, match=r"must agree, got \[False, True\]"):
            negated_above(x, 2)
