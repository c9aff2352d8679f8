"""Printing, assertions, Python calls and recomputation, eagerly and from a graph."""

import sys

import numpy as np
import pytest

import tapewatch.runtime as tw

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])


def printing(tf):
    tf.print("step", tf.constant(3), "of", 10, [tf.constant([0.1, 1 / 3]), {"k": tf.constant(True)}], None)
    tf.print(tf.reshape(tf.range(98), [7, 2, 7]), "{} 100%", tf.zeros([0, 2]), sep="|", end="!\n")
    tf.print(tf.range(9.0) * 1e5, tf.constant([np.nan, np.pi, 1e-9], tf.float64), summarize=-1)


def test_printed_text_is_tensorflows(capfd):
    tf = pytest.importorskip("tensorflow")
    tf.ones([])
    capfd.readouterr()
    printing(tf)
    expected = capfd.readouterr().err
    printing(tw)
    assert capfd.readouterr().err == expected


def test_a_graph_prints_at_every_call_in_order_and_after_loading(capsys, tmp_path):
    module = tw.Module()
    module.count = tw.Variable(0)

    def run():
        tw.print("before", module.count, output_stream=sys.stdout)
        if module.count.assign_add(1) > 1:
            tw.print("after", module.count, output_stream=sys.stdout)

    module.run = tw.function(run, [])
    module.run()
    tw.saved_model.save(module, str(tmp_path))
    tw.saved_model.load(str(tmp_path)).run()
    assert capsys.readouterr().out == "before 0\nbefore 1\nafter 2\n"


GOOD, BAD = [[1.0, 2.0]], [[-1.0, 0.0, 3.0]]
d = tw.debugging


@pytest.mark.parametrize(
    ("check", "says"),
    [
        (
            lambda x: d.assert_equal(tw.size(x), 2, "Wrong size."),
            r"Wrong size. Condition x == y did not hold.\s+x = 3",
        ),
        (lambda x: d.assert_none_equal(x, 0), "x != y"),
        (lambda x: d.assert_less(x, 3), r"x = \[\[-1 0 3\]\]"),
        (lambda x: d.assert_less_equal(x, 2), "x <= y"),
        (lambda x: d.assert_greater(x, 0), "x > y"),
        (lambda x: d.assert_greater_equal(x, 1), "x >= y"),
        (d.assert_positive, "x > 0"),
        (d.assert_non_negative, "x >= 0"),
        (lambda x: d.assert_negative(-x), "x < 0"),
        (lambda x: d.assert_non_positive(-x), "x <= 0"),
        (lambda x: d.assert_near(x, 1.5, atol=0.5), "x near y"),
        (lambda x: d.assert_all_finite(1 / x, "Inverse"), "Inverse : Tensor had Inf"),
        (
            lambda x: d.assert_shapes([(x, ("N", "M")), (tw.ones([5, 2]), (..., "M"))]),
            "size 'M', which is 3 but has 2",
        ),
        (
            lambda x: d.assert_rank(tw.reshape(x, tw.concat([[-1], tw.ones([tw.size(x)], tw.int32)], 0)), 3),
            "rank 3",
        ),
        (lambda x: tw.ensure_shape(x, [1, 2]) + 1, r"shape \(1, 2\), got \(1, 3\)"),
    ],
)
def test_a_check_is_made_at_every_call(check, says):
    for function in (check, tw.function(check, [tw.TensorSpec([None, None])])):
        function(tw.constant(GOOD))
        with pytest.raises(tw.errors.InvalidArgumentError, match=says):
            function(tw.constant(BAD))


def test_ranks_and_types_that_are_known_fail_at_once():
    x = tw.ones([2])
    (
        d.assert_rank_in(x, [1, 3]),
        d.assert_rank_at_least(x, 1),
        d.assert_type(x, "float32"),
        d.assert_integer([1]),
    )
    for check in (
        d.assert_scalar,
        lambda x: d.assert_rank_in(x, [0, 2]),
        lambda x: d.assert_rank_at_least(x, 2),
    ):
        with pytest.raises(ValueError, match=r"got shape \(2,\)"):
            check(x)
    for check in (d.assert_integer, lambda x: d.assert_type(x, tw.float64)):
        with pytest.raises(TypeError, match="got float32"):
            check(x)


@both_ways
def test_python_runs_at_every_call_and_passes_gradients(wrap):
    seen = []

    def python(x):
        seen.append(float(x))
        return x**3 if x.numpy() > 0 else -x, len(seen)

    @wrap
    def step(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y, count = tw.py_function(python, [x], [tw.float32, tw.int32])
            y.set_shape([])
            assert y.shape == ()
        return tape.gradient(y, x), count, tw.numpy_function(np.sinc, [x], tw.float32)

    np.testing.assert_allclose(
        [step(tw.constant(x)) for x in (2.0, -0.5)], [[12, 1, 0], [-1, 2, 2 / np.pi]], atol=1e-6
    )
    assert seen == [2, -0.5]


def test_a_python_call_is_checked_and_cannot_be_saved(tmp_path):
    with pytest.raises(tw.errors.InvalidArgumentError, match="gave 1 value"):
        tw.py_function(lambda: 1, [], [tw.int32, tw.int32])
    module = tw.Module()
    module.run = tw.function(tw.py_function(Tout=tw.float32)(lambda x: x), [tw.TensorSpec([])])
    with pytest.raises(tw.errors.UnimplementedError, match=r"calls Python .* EagerPyFunc"):
        tw.saved_model.save(module, str(tmp_path))


@both_ways
def test_recomputing_changes_neither_gradients_nor_random_numbers_nor_statistics(wrap):
    outcomes, x = [], tw.constant(np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32))
    for decorate in (lambda f: f, tw.recompute_grad):
        tw.random.set_seed(0)
        model = tw.nn.Sequential([tw.nn.Dense(4), tw.nn.BatchNorm(), tw.nn.Dropout(0.5), tw.nn.Dense(2)])
        model(x)

        def block(x, model=model):
            y = model(x, training=True)
            return y * y if tw.reduce_sum(y) > -100 else y

        def step(x, block=decorate(block), model=model):  # noqa: B008
            with tw.GradientTape() as tape:
                tape.watch(x)
                loss = tw.reduce_sum(block(x))
            return tape.gradient(loss, [x, *model.trainable_variables])

        outcomes.append([*wrap(step)(x), *model.non_trainable_variables, tw.random.uniform([])])
    for actual, expected in zip(*outcomes, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@both_ways
def test_recomputing_uses_the_values_that_the_first_run_read(wrap):
    weight, state = tw.Variable(2.0), tw.Variable(3.0, trainable=False)

    @tw.recompute_grad
    def block(x):
        y = x * weight * state
        state.assign(100.0)
        return y

    def step(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = block(x)
        weight.assign(50.0)
        return tape.gradient(y, [x, weight])

    assert [float(g) for g in wrap(step)(tw.constant(5.0))] == [6, 15]


@both_ways
def test_recomputing_a_branch_gives_second_derivatives(wrap):
    weight = tw.Variable(2.0)
    block = tw.recompute_grad(lambda x: tw.square(x * x * weight if x > 0 else x))

    def step(x):
        with tw.GradientTape() as outer:
            outer.watch(x)
            with tw.GradientTape() as inner:
                inner.watch(x)
                y = block(x)
            slope = inner.gradient(y, x)
        return outer.gradient(slope, [x, weight])

    # The slope is 4 w² x³.
    assert [float(g) for g in wrap(step)(tw.constant(3.0))] == [12 * 2**2 * 3**2, 8 * 2 * 3**3]


@pytest.mark.parametrize("traced", ["nothing", "block", "step"])
def test_recomputing_inside_recomputing_draws_and_assigns_once(traced):
    weight, calls = tw.Variable(1.0), tw.Variable(0)

    @tw.recompute_grad
    def noisy(x):
        calls.assign_add(1)
        return x * weight * tw.random.uniform([], 1.0, 2.0)

    block = tw.recompute_grad(lambda x: noisy(noisy(x)))
    block = tw.function(block) if traced == "block" else block

    def step(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = block(x)
        return y, *tape.gradient(y, [x, weight])

    y, by_x, by_weight = (tw.function(step) if traced == "step" else step)(tw.constant(1.0))
    np.testing.assert_allclose([by_x, by_weight], [y, 2 * y], rtol=1e-6)
    assert int(calls) == 2


def test_recomputing_keeps_only_the_arguments(live_bytes):
    def deep(x):
        for _ in range(20):
            x = tw.tanh(x)
        return x

    x = tw.Variable(tw.ones([1000]))
    with tw.GradientTape() as tape:
        y = tw.recompute_grad(deep)(x)
    assert live_bytes() <= 3 * 4000
    assert tape.gradient(y, x)[0] > 0


def test_functions_can_be_made_to_run_eagerly():
    function = tw.function(lambda: tw.executing_eagerly() * 1)
    tw.config.run_functions_eagerly(True)
    try:
        assert (function(), tw.config.functions_run_eagerly()) == (1, True)
    finally:
        tw.config.run_functions_eagerly(False)
    assert function() == 0


def test_config_lists_the_contexts_devices():
    with tw.Context(cpus=2):
        assert [each.name for each in tw.config.list_physical_devices("CPU")] == ["/physical_device:CPU:0"]
        with tw.device(tw.config.list_logical_devices("CPU")[1].name):
            assert tw.ones([]).device.endswith("CPU:1")
        assert tw.config.list_physical_devices("TPU") == []
