"""TensorArray, and the loops that are built on it. Plain lists and TensorFlow are the oracles."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import ForwardAccumulator

ROWS = tw.TensorSpec([None, 3], tw.float64)
WEIGHTS = tw.Variable(np.random.default_rng(0).normal(size=(3, 3)) / 2)


def rows(count):
    return tw.constant(np.random.default_rng(count).normal(size=(count, 3)))


def assert_same(actual, expected):
    for a, e in zip(tw.nest.flatten(actual), tw.nest.flatten(expected), strict=True):
        assert (a.dtype, tuple(a.shape)) == (e.dtype, tuple(e.shape))
        np.testing.assert_allclose(a, e, rtol=1e-5, atol=1e-12)


def cell(x, state):
    return tw.tanh(x + tw.reduce_sum(WEIGHTS * state, 1))


def with_a_list(xs):
    """Each state depends on the last two."""
    states = [xs[0], xs[0]]
    for x in xs:
        states.append(cell(x, states[-1]) * states[-2])
    return tw.stack(states)


def with_an_array(xs):
    inputs = tw.TensorArray(tw.float64, 0).unstack(xs)
    states = tw.TensorArray(tw.float64, 0, dynamic_size=True).write(0, xs[0]).write(1, xs[0])
    for t in tw.range(inputs.size()):
        state = cell(inputs.read(t), states.read(t + 1)) * states.read(t)
        if t % 2 == 0:  # noqa: SIM108
            states = states.write(t + 2, state)
        else:
            states = states.scatter([states.size()], [state])
    return states.stack()


def first_order(f):
    def derivatives(xs):
        with tw.GradientTape() as tape:
            tape.watch(xs)
            y = f(xs)
            loss = tw.reduce_sum(tw.sin(y))
        return y, tape.gradient(loss, [xs, WEIGHTS])

    return derivatives


def second_order(f):
    return first_order(lambda xs: first_order(f)(xs)[1][0])


def forward_mode(f):
    def derivatives(xs):
        with ForwardAccumulator(xs, xs * xs) as accumulator:
            y = f(xs)
        return accumulator.jvp(y)

    return derivatives


def traced(f):
    return tw.function(f, [ROWS])


@pytest.mark.parametrize("derive", [first_order, second_order, forward_mode])
def test_derivatives_are_those_of_a_list_wherever_the_tape_is(derive):
    ways = [derive(with_an_array), derive(traced(with_an_array)), traced(derive(with_an_array))]
    for count in (1, 4):
        for way in ways:
            assert_same(way(rows(count)), derive(with_a_list)(rows(count)))


def test_an_outer_tape_follows_an_array_into_an_inner_tapes_block():
    def gradient(xs):
        array = tw.TensorArray(tw.float64, 0).unstack(xs * xs)
        with tw.GradientTape() as tape:
            y = cell(array.read(1), array.read(2))
        return tape.gradient(y, WEIGHTS)

    assert_same(first_order(traced(gradient))(rows(3)), first_order(gradient)(rows(3)))


@pytest.mark.parametrize(
    "function", [with_an_array, lambda xs: tw.map_fn(lambda x: cell(x, x), xs), lambda xs: tw.scan(cell, xs)]
)
def test_the_work_of_a_gradient_grows_with_the_length_and_no_faster(function, registry, watched):
    step, moved = traced(first_order(function)), []
    with tw.Context(registry):
        for count in (400, 800):  # The slices of a smaller tensor are padded, which is quicker there.
            before = watched.value("/tapewatch/op/bytes") if moved else 0
            step(rows(count))
            moved.append(watched.value("/tapewatch/op/bytes") - before)
    assert 1.5 < moved[1] / moved[0] < 2.2


def test_a_saved_loop_loads_with_its_gradients(tmp_path):
    module = tw.Module()
    module.weights, module.run = WEIGHTS, traced(with_an_array)
    tw.saved_model.save(module, str(tmp_path))
    loaded = tw.saved_model.load(str(tmp_path))
    for count in (1, 3):
        with tw.GradientTape() as tape:
            y = loaded.run(rows(count))
            loss = tw.reduce_sum(tw.sin(y))
        expected, (_, gradient) = first_order(with_a_list)(rows(count))
        assert_same([y, tape.gradient(loss, loaded.weights)], [expected, gradient])


def test_in_a_trace_a_write_leaves_the_earlier_array_as_it_was():
    def versions(at):
        first = tw.TensorArray(tw.int32, 2, dynamic_size=True).write(at, 1)
        second = first.write(at, 2).write(3, 3)
        third = first.write(1, 4)
        return [each.stack() for each in (second, first, third)]

    for at in (0, tw.constant(0)):
        assert [x.numpy().tolist() for x in tw.function(versions)(at)] == [[2, 0, 0, 3], [1, 0], [1, 4]]


def test_tracing_knows_the_shape_of_what_a_loop_wrote():
    assert traced(with_an_array).get_concrete_function().structured_outputs.shape == (None, 3)
    doubled = tw.function(lambda x: tw.map_fn(lambda row: row * 2, x))
    assert doubled.get_concrete_function(tw.TensorSpec([4, 2])).structured_outputs.shape == (4, 2)


def uses(tf, x):
    """`x` has 4 rows of 2."""
    ragged = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 3])
    gaps = tf.TensorArray(tf.float32, 3, element_shape=[2]).write(1, x[0])
    taken = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    pair = {"sum": tf.constant(0.0), "count": tf.constant(0)}
    index = tf.cast(x[0, 1], tf.int32)
    return [
        ragged.concat(),
        gaps.stack(),
        taken.gather([3, 0]),
        taken.size(),
        tf.cond(x[0, 0] > 0, lambda: taken.write(0, -x[1]), lambda: taken).stack(),
        tf.map_fn(
            lambda p: (p[0] * p[1], tf.argmax(p[0])), (x, x[:, 0]), fn_output_signature=(tf.float32, tf.int64)
        ),
        tf.vectorized_map(lambda row: {"max": tf.reduce_max(row)}, x),
        tf.scan(lambda a, row: a * 2 + row, x, reverse=True),
        tf.scan(lambda a, row: {"sum": a["sum"] + row[0], "count": a["count"] + 1}, x, pair),
        tf.foldl(lambda a, row: a * 2 - row, x),
        tf.foldr(lambda a, row: a * 2 - row, x, x[0]),
        tf.case([(index > 5, lambda: x[0]), (index > 1, lambda: x[1])], default=lambda: x[2]),
        [tf.switch_case(index + shift, [lambda: x[0], lambda: x[1], lambda: x[2]]) for shift in (-1, 5)],
    ]


def test_results_are_tensorflows():
    tf = pytest.importorskip("tensorflow")
    x = np.arange(1, 9, dtype=np.float32).reshape(4, 2)
    expected = [tw.constant(y.numpy()) for y in tf.nest.flatten(tf.function(uses)(tf, tf.constant(x)))]
    assert_same(tw.function(uses)(tw, x), expected)
    actual = uses(tw, tw.constant(x))
    assert_same(actual, expected)


def test_mapping_over_no_rows_keeps_the_shape():
    def function(x):
        return tw.map_fn(lambda row: tw.stack([row, row]), x)

    assert function(rows(0)).shape == traced(function)(rows(0)).shape == (0, 2, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])
@pytest.mark.parametrize(
    ("use", "says"),
    [
        (
            lambda n: tw.TensorArray(tw.int32, 2).write(n, 1).stack(),
            "index 2 is outside .* dynamic_size=True",
        ),
        (lambda n: tw.TensorArray(tw.int32, 2).write(0, 1).read(-n), "index -2 is outside"),
        (lambda n: tw.TensorArray(tw.int32, n).stack(), "pass element_shape"),
        (lambda n: tw.TensorArray(tw.int32, n * 10**9).read(0), "size is from 0 to"),
        (lambda n: tw.TensorArray(tw.int32, n).write(0, [1]).write(1, [1, 2]), "infer_shape=False"),
        (lambda n: tw.TensorArray(tw.float32, n).write(0, n), "expected float32"),
        (lambda n: tw.map_fn(lambda x: tw.cast(x, tw.float32), tw.range(n)), "fn_output_signature"),
        (lambda n: tw.map_fn(lambda x: x, (tw.range(n), tw.range(3))), "differ in length"),
        (lambda n: tw.case([(n > 0, lambda: 1), (n > 1, lambda: 2)], exclusive=True), "more than one"),
    ],
)
def test_misuse_is_refused(wrap, use, says):
    with pytest.raises(tw.errors.InvalidArgumentError, match=says):
        wrap(use)(tw.constant(2))
