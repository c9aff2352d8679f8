"""Whole sequences of an LSTM and a GRU. The gradients' oracle differentiates the forward one numerically."""

import numpy as np

from . import Row, bad, build, case, raw, x


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


def lstm(inputs, product, h, c):
    i, f, g, o = np.split(inputs + product, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru(inputs, product, h):
    z, r, _ = np.split(sigmoid(inputs + product), 3, -1)
    return (z * h + (1 - z) * np.tanh(np.split(inputs, 3, -1)[2] + r * np.split(product, 3, -1)[2]),)


def rows(op, step, gates, count):
    def forward(inputs, matrix, bias, *states):
        outputs = []
        for each in np.moveaxis(inputs, 1, 0):
            states = step(each, states[0] @ matrix + bias, *states)
            outputs.append(states[0])
        return [np.stack(outputs, 1), *states]

    def slopes(*arrays):
        """Of the sum of the outputs' and last states' squares, halved, by the input and the first states."""

        def slope(which, at):
            moved = [a.astype(complex) for a in arrays]
            moved[which][at] += 1e-30j
            return sum(np.sum(y * y) for y in forward(*moved)).imag / 2e-30

        wanted = [0, *range(3, 3 + count)]
        return [build(arrays[which].shape, lambda at, which=which: slope(which, at)) for which in wanted]

    def backward(*inputs):
        *results, record = raw(op)(*inputs)
        by_x, _, *by_states = raw(f"{op}Grad")(record, *inputs, results[0], *results)
        return [by_x, *by_states]

    def inputs(batch, steps, units):
        width = gates * units
        return (
            x(batch, steps, width),
            x(units, width, low=-0.5, high=0.5),
            x(width),
            *[x(batch, units)] * count,
        )

    cases = [case(*inputs(*sizes)) for sizes in [(2, 3, 2), (1, 2, 17), (0, 2, 3)]]
    refuses = [
        bad(x(2, 3, 5), *inputs(2, 3, 2)[1:], says="needs inputs of shapes"),
        bad(*inputs(2, 0, 2), says="needs a step or more"),
    ]
    # Finite differences need float64, so the recurrent layers' tests compare the derivatives with that.
    return [
        Row(op, lambda *xs: raw(op)(*xs)[:-1], forward, cases, refuses, derivatives=False),
        Row(f"{op}Grad", backward, slopes, cases, derivatives=False, runs={op: 1, f"{op}Grad": 1}),
    ]


ROWS = [*rows("LSTMSequence", lstm, 4, 2), *rows("GRUSequence", gru, 3, 1)]
