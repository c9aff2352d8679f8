"""The op for a whole sequence against the same layer in float64, which goes step by step in ordinary ops."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import nn

kinds = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def in_both_precisions(kind, units, x, run):
    tw.random.set_seed(0)
    layers = [kind(units, bias_initializer="uniform", return_sequences=True, return_state=True) for _ in "12"]
    inputs = tw.constant(x), tw.constant(x, tw.float64)
    for layer, each in zip(layers, inputs, strict=True):
        layer(each[:, :1])
    for single, double in zip(*(layer.variables for layer in layers), strict=True):
        double.assign(tw.cast(single, tw.float64))
    for single, double in zip(*map(run, layers, inputs), strict=True):
        np.testing.assert_allclose(single, double, 0, 2e-5 * np.abs(double).max())


def loss_of(layer, x):
    return tw.add_n([tw.reduce_sum(tw.sin(y + at)) for at, y in enumerate(layer(x))])


def gradients(layer, x):
    with tw.GradientTape() as tape:
        tape.watch(x)
        loss = loss_of(layer, x)
    return tape.gradient(loss, [x, *layer.variables])


@kinds
@pytest.mark.parametrize(("batch", "steps", "units"), [(1, 300, 5), (101, 4, 70), (7, 1, 128)])
def test_outputs_and_gradients_agree_with_float64(kind, batch, steps, units):
    in_both_precisions(
        kind, units, normal(batch, steps, 3), lambda layer, x: [*layer(x), *gradients(layer, x)]
    )


@kinds
def test_second_derivatives_and_tangents_agree_with_float64(kind):
    def run(layer, x):
        with tw.autodiff.ForwardAccumulator(x, x * x) as forward:
            outputs = layer(x)
        with tw.GradientTape() as tape:
            tape.watch(x)
            penalty = tw.add_n([tw.reduce_sum(g * g) for g in gradients(layer, x)])
        return [*forward.jvp(outputs), *tape.gradient(penalty, [x, *layer.variables])]

    in_both_precisions(kind, 3, normal(2, 3, 2), run)


@kinds
def test_a_sequence_is_one_op_whatever_its_length(kind, metrics):
    (layer := kind(4))(x := tw.constant(normal(2, 50, 3)))
    with metrics.watch() as watched, tw.GradientTape() as tape:
        y = layer(x)
        tape.gradient(y, layer.variables)
    for op, count in {f"{kind.__name__}Sequence": 1, f"{kind.__name__}SequenceGrad": 1, "MatMul": 3}.items():
        watched.assert_delta("/tapewatch/op/executions", count, op=op)


@pytest.mark.parametrize(("kind", "cell"), [(nn.LSTM, nn.LSTMCell), (nn.GRU, nn.GRUCell)])
def test_a_stateful_layer_and_a_cell_go_on_where_they_stopped(kind, cell):
    x, layer = normal(2, 6, 3), kind(4, stateful=True)
    whole = layer(x)
    layer.reset_state()
    in_parts = [layer(x[:, :2]), layer(x[:, 2:])][-1]
    states = layer.cell.get_initial_state(2)
    for step in range(6):
        by_cell, states = layer.cell(x[:, step], states)
    assert isinstance(layer.cell, cell)
    np.testing.assert_allclose([in_parts, by_cell], [whole, whole], atol=1e-6)


@kinds
def test_dropout_takes_the_same_features_at_every_step_and_only_in_training(kind):
    tw.random.set_seed(0)
    layer, x = kind(4, dropout=0.5, recurrent_dropout=0.5), tw.constant(normal(1, 5, 40))
    np.testing.assert_array_equal(layer(x), layer(x))
    with tw.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    dropped = tape.gradient(y, x).numpy()[0] == 0
    assert 5 < dropped[0].sum() < 35
    assert (dropped == dropped[0]).all()


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda layer: layer(normal(2, 3)), r"needs a shape of \(batch, steps, 3\)"),
        (lambda layer: layer(normal(2, 0, 3)), "a step or more"),
        (lambda layer: layer(normal(2, 1, 3), initial_state=normal(2, 4)), r"needs 2 state\(s\)"),
        (lambda layer: layer(normal(2, 1, 3), initial_state=[normal(3, 4)] * 2), "needs inputs of shapes"),
        (nn.Bidirectional, "not yet built"),
    ],
)
def test_bad_arguments_are_explained(call, says):
    (layer := nn.LSTM(4))(normal(2, 1, 3))
    with pytest.raises(tw.errors.InvalidArgumentError, match=says):
        call(layer)


def test_submodules_lists_each_module_under_one_once():
    inner = nn.GRU(2)
    model = nn.Sequential([inner, tw.tanh, nested := nn.Sequential([inner])])
    assert model.submodules == (inner, inner.cell, nested)
