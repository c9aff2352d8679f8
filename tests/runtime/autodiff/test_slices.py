"""The gradient of a loop over slices: right, and linear in the number of slices."""

import copy
import itertools

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import ForwardAccumulator, check_gradients
from tapewatch.runtime.core._dispatch import Interceptor, proceed
from tapewatch.runtime.faults import inject

EXECUTIONS = "/tapewatch/op/executions"
WIDTH = 48

# Each takes step `t` of a tensor of shape (steps, 2, WIDTH), or of its transpose, with shape (2, WIDTH).
TAKERS = {
    "row": (lambda x, t: x[t], False),
    "column": (lambda x, t: x[:, t], True),
    "ellipsis": (lambda x, t: x[..., t, :], True),
    "window": (lambda x, t: x[t : t + 1][0], False),
    "gather": (lambda x, t: tw.gather(x, t), False),
    "gather along an axis": (lambda x, t: tw.gather(x, t, axis=1), True),
    "gather by batch": (lambda x, t: tw.gather(x, tw.stack([t, t]), batch_dims=1), True),
    "arrays": (lambda x, t: x[[0, 1], tw.stack([t, t])], True),
    "through an identity": (lambda x, t: tw.identity(x)[t], False),
}


def sequence(steps, transposed=False, dtype=np.float32):
    values = np.random.default_rng(0).integers(-3, 4, (steps, 2, WIDTH)).astype(dtype)
    return np.ascontiguousarray(values.swapaxes(0, 1)) if transposed else values


def python_loop(take, x, steps):
    return sum(tw.reduce_sum(tw.square(take(x, t))) for t in range(steps))


def graph_loop(take, x, steps):
    def body(t, total):
        return t + 1, total + tw.reduce_sum(tw.square(take(x, t)))

    return tw.while_loop(lambda t, _: t < steps, body, [0, 0.0])[1]


def gradient(f, x):
    with tw.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


class BytesWritten(Interceptor):
    """The size of all the tensors that ops give, but for views, which cost nothing."""

    only_looks = True
    total = 0

    def intercept(self, scope, below, op, inputs, attrs):
        result = proceed(scope, below, op, inputs, attrs)
        if not op.structural and op.name not in ("ReadVariableOp", "Identity", "StridedSlice"):
            self.total += sum(y._value().nbytes for y in (result if op.multiple else [result]))
        return result


def bytes_for(steps, taker, mode, source=tw.constant):
    take, transposed = TAKERS[taker]
    x = source(sequence(steps, transposed))
    loop = graph_loop if mode == "while_loop" else python_loop

    def loss(x):
        return loop(take, x, steps)

    functions = {"eager": lambda x: gradient(loss, x), "called": lambda x: gradient(tw.function(loss), x)}
    with BytesWritten() as written:
        result = functions.get(mode, tw.function(functions["eager"]))(x)
    np.testing.assert_array_equal(result, 2 * x.numpy())
    return written.total


@pytest.mark.parametrize("mode", ["eager", "called", "traced", "while_loop"])
@pytest.mark.parametrize("taker", TAKERS)
def test_four_times_the_steps_write_four_times_the_bytes(taker, mode):
    assert bytes_for(64, taker, mode) < 4.2 * bytes_for(16, taker, mode)


@pytest.mark.parametrize("mode", ["eager", "traced", "while_loop"])
def test_a_variable_that_is_read_for_each_slice_is_padded_once(mode):
    assert bytes_for(64, "row", mode, tw.Variable) < 4.2 * bytes_for(16, "row", mode, tw.Variable)


@pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])
def test_a_slice_of_a_row_is_not_padded_to_the_row(wrap):
    def written(steps):
        x = tw.Variable(sequence(steps, transposed=True))
        with BytesWritten() as counter:
            result = wrap(
                lambda: gradient(lambda x: [tw.square(x[t % 2][t // 2]) for t in range(2 * steps)], x)
            )()
        np.testing.assert_array_equal(result, 2 * x.numpy())
        return counter.total

    assert written(96) < 4.2 * written(24)


def test_the_second_derivative_is_linear_too():
    def written(steps):
        x = tw.constant(sequence(steps))
        with BytesWritten() as counter:
            curvature = gradient(lambda x: gradient(lambda x: sum(row * row * row for row in x), x), x)
        np.testing.assert_array_equal(curvature, 6 * x.numpy())
        return counter.total

    assert written(64) < 4.2 * written(16)


@pytest.mark.parametrize("source", [tw.constant, tw.Variable])
def test_overlapping_slices_are_not_all_held_at_once(source, live_bytes):
    x, held = source(sequence(200)), []

    @tw.custom_gradient
    def probe(y):
        return y, lambda g: (held.append(live_bytes()), g)[1]

    before = live_bytes()
    result = gradient(lambda x: sum(tw.reduce_sum(probe(x[: t + 1])) for t in range(200)), x)
    np.testing.assert_array_equal(result[:, 0, 0], np.arange(200, 0, -1))
    assert max(held) - before < 6 * x.numpy().nbytes


def mixed_uses(x):
    picked = tw.gather(x, [3, 3, 0]) * x[[1, -1, 1]] + x[2] * x[4:7]
    return tw.reduce_sum(tw.sin(picked)) * tw.reduce_mean(x * x) + tw.reduce_sum(x[x > 2] * x[::-2, 1, 5][0])


@pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])
def test_slices_of_every_kind_mix_with_dense_uses_in_any_order_and_mode(wrap):
    x = sequence(12, dtype=np.float64) / 1.1
    check_gradients(wrap(mixed_uses), [x], order=2)
    check_gradients(wrap(lambda x: gradient(mixed_uses, x)), [x])


def test_a_traced_gradient_with_unknown_sizes_is_stored_and_loaded(tmp_path):
    def loss(x, t):
        return tw.reduce_sum(x[:, t] * x[:, 0] * tw.gather(x, t + 1, axis=1))

    module, x = tw.Module(), tw.constant(sequence(5, transposed=True))
    specs = [tw.TensorSpec([None, None, WIDTH]), tw.TensorSpec([], tw.int32)]
    module.slope = tw.function(lambda x, t: gradient(lambda x: loss(x, t), x), input_signature=specs)
    assert "AddSlices" in str(module.slope.get_concrete_function().graph)
    tw.saved_model.save(module, tmp_path / "model")
    loaded = tw.saved_model.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.slope(x, tw.constant(2)), gradient(lambda x: loss(x, 2), x))


@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_slices_of_other_dtypes_add_up(dtype):
    x = tw.constant(sequence(20, dtype=dtype))
    result = gradient(lambda x: [x, *[x[t % 2] for t in range(5000)], tw.gather(x, [2] * 3)], x)
    assert result.dtype is x.dtype
    np.testing.assert_allclose(result[:4, 0, 0].numpy().astype(complex), [2501, 2501, 4, 1], rtol=1e-3)


def test_slices_of_slices_of_any_kind_go_back_to_their_places():
    values, random = np.zeros((3, 30, 2, WIDTH)), np.random.default_rng(0)
    outers = [(1,), (-1,), (slice(1, None),), (slice(None), 2), (..., 1, slice(None)), (None, 0)]
    inners = [(0,), (..., -1), (None, slice(None, None, -2)), ([0, 0], ..., [1, 1])]
    x, expected = tw.constant(values), np.zeros_like(values)
    with tw.GradientTape() as tape:
        tape.watch(x)
        slices = [x[outer][inner] for outer in outers for inner in inners]
    weights = [random.integers(1, 9, tuple(y.shape)).astype(float) for y in slices]
    for (outer, inner), weight in zip(itertools.product(outers, inners), weights, strict=True):
        np.add.at(expected[outer], inner, weight)
    np.testing.assert_array_equal(tape.gradient(slices, x, list(map(tw.constant, weights))), expected)


def test_each_component_of_a_parallel_device_gets_its_own_slices():
    with tw.Context(cpus=2):
        parallel = tw.devices.ParallelDevice(["CPU:0", "CPU:1"])
        ids = parallel.pack([[0, 0], [1, 2]])
        with parallel:
            result = gradient(lambda v: [tw.gather(v, ids), v[2], v[ids[0]]], tw.Variable(sequence(500)))
        assert [g[:3, 0, 0].numpy().tolist() for g in parallel.unpack(result)] == [[3, 0, 1], [0, 2, 2]]


def test_a_source_between_the_slices_and_the_variable_gets_its_gradient_too():
    v = tw.Variable(sequence(20))
    with tw.GradientTape() as tape:
        read = tw.identity(v)
        y = read[1] + v[2]
    by_read, by_variable = tape.gradient(y, [read, v])
    assert (by_read[:3, 0, 0].numpy().tolist(), by_variable[:3, 0, 0].numpy().tolist()) == (
        [0, 1, 0],
        [0, 1, 1],
    )


def test_a_rule_that_wraps_the_built_in_one_sees_whole_tensors():
    default, rules = tw.GradientRegistry.default(), tw.GradientRegistry(tw.GradientRegistry.default())
    rules.register("StridedSlice", lambda op, g: 2 * default.lookup("StridedSlice")(op, g)[0])
    x = tw.constant(sequence(20))
    with tw.GradientTape(registry=rules) as tape:
        tape.watch(x)
        y = x[0] + x[1]
    assert tape.gradient(y, x)[:3, 0, 0].numpy().tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    "fault", [{"site": "gradient", "match": "GatherV2"}, {"site": "op", "match": "GatherGrad"}]
)
def test_a_failure_is_raised_by_the_backward_pass_and_counted_for_the_slicing_op(fault, metrics):
    with inject(**fault, error="ABORTED"), pytest.raises(tw.errors.AbortedError):
        gradient(lambda table: tw.gather(table, [1]) * 2, tw.Variable(sequence(500)))
    metrics.assert_delta("/tapewatch/gradient/errors", 1, op="GatherV2", code="ABORTED")


def embedding_gradient():
    """Of a table of 1 MB, of which three rows are looked up."""
    layer = tw.nn.Embedding(4096, 64)
    with tw.GradientTape() as tape:
        y = [layer([7, 7, 9]), layer([4095])]
    expected = np.zeros((4096, 64), np.float32)
    expected[[7, 9, 4095]] = [[2], [1], [1]]
    return tape.gradient(y, layer.variables[0]), layer.variables[0], expected


def test_an_embeddings_gradient_takes_no_room_until_it_is_read(live_bytes, watched):
    before = live_bytes()
    result, table, expected = embedding_gradient()
    assert (type(result), result.shape, result.dtype, result.device) == (
        tw.Tensor,
        table.shape,
        tw.float32,
        table.device,
    )
    assert live_bytes() - before < 1.01 * expected.nbytes
    watched.assert_delta(EXECUTIONS, 0, op="AddSlices")
    for _ in range(2):
        np.testing.assert_array_equal(result, expected)
    assert live_bytes() - before == 2 * expected.nbytes
    watched.assert_delta(EXECUTIONS, 1, op="AddSlices")


def by_optimizer(g, table):
    table.assign(tw.zeros_like(table))
    tw.optimizers.SGD(1.0).apply_gradients([(g, table)])
    return -table


def on_an_executor(g, table):
    with tw.Executor(enable_async=True):
        return (g + 0).numpy()


def as_a_tangent(g, table):
    with ForwardAccumulator(table, g) as forward:
        y = table * 1
    return forward.jvp(y)


READERS = {
    "optimizer": by_optimizer,
    "executor": on_an_executor,
    "tangent": as_a_tangent,
    "argument": lambda g, table: tw.function(lambda x: x * 1)(g),
    "capture": lambda g, table: tw.function(lambda: g * 1)(),
    "tape": lambda g, table: gradient(lambda x: x * x / 2, g),
    "variable": lambda g, table: tw.Variable(g),
    "copy": lambda g, table: copy.deepcopy(g),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_gradient_that_is_not_written_yet_serves_as_any_tensor(reader):
    result, table, expected = embedding_gradient()
    np.testing.assert_array_equal(READERS[reader](result, table), expected)


def test_a_tied_embedding_is_written_once_beside_its_dense_gradient(metrics):
    table = tw.Variable(sequence(500)[:, 0])
    result = gradient(lambda table: tw.matmul(tw.gather(table, [3, 3]), table, transpose_b=True), table)
    expected = np.tile(2 * table.numpy()[3], (500, 1))
    expected[3] += 2 * table.numpy().sum(0)
    np.testing.assert_array_equal(result, expected)
    for op, count in {"AddSlices": 1, "GatherGrad": 0, "AddV2": 0}.items():
        metrics.assert_delta(EXECUTIONS, count, op=op)
