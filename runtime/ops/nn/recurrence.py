"""LSTM and GRU: one step in ordinary ops, and a whole float32 sequence in one op.

A step takes `x`, the input's product with its kernel, and `product`, which is `h @ matrix + bias`.
"""

from collections.abc import Callable
from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import costs
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.hooks import HOOKS
from ...core.registry import define
from ...errors import InvalidArgumentError, UnimplementedError
from ...shapes import TensorSpec
from ..algebra.linalg import matmul
from ..creation import zeros, zeros_like
from ..joining import concat, split, stack, unstack
from ..reduction import reduce_sum
from ..shaping import reshape
from ..sizes import size_of
from .activations import bias_add, sigmoid, tanh

States = list[Tensor]
Function = Callable[[Tensor], Tensor]


def lstm_step(
    x: Tensor, product: Tensor, states: States, squash: Function = tanh, gate: Function = sigmoid
) -> States:
    write, forget, candidate, read = split(x + product, 4, -1)
    memory = gate(forget) * states[1] + gate(write) * squash(candidate)
    return [gate(read) * squash(memory), memory]


def gru_step(
    x: Tensor, product: Tensor, states: States, squash: Function = tanh, gate: Function = sigmoid
) -> States:
    (x_update, x_reset, x_new), (h_update, h_reset, h_new) = split(x, 3, -1), split(product, 3, -1)
    candidate = squash(x_new + gate(x_reset + h_reset) * h_new)
    return [candidate + gate(x_update + h_update) * (states[0] - candidate)]


class SequenceOps:
    """The op that takes a cell through every step, and the op of its gradient.

    `forward(x, matrix, bias, *states)` gives the outputs, the last states, and a record of the gates. The record
    is only for `backward`, and is typed as int32 so that no tape makes a gradient of zeros for it.
    `backward(record, x, matrix, bias, *states, outputs, g_outputs, *g_states)` gives the gradients of `x`, of each
    step's product, and of the first states. Its own derivatives come from the steps in ordinary ops.
    """

    def __init__(
        self, name: str, step: Callable[..., States], gates: int, states: int, recorded: int
    ) -> None:
        self.step, self.gates, self.states, self.recorded = step, gates, states, recorded
        common = {"dtypes": frozenset({dt.float32}), "multiple": True, "cost": costs.Cost(self._flops)}
        self.forward = define(
            f"{name}Sequence",
            inputs={"*inputs": "T"},
            infer=self._forward_spec,
            vjp=self._vjp,
            _composed=self.composed,
            **common,
        )
        self.backward = define(
            f"{name}SequenceGrad",
            inputs={"record": frozenset({dt.int32}), "*inputs": "T"},
            infer=self._backward_spec,
            vjp=lambda op, *gradients: HOOKS.composed_vjp(op, *gradients),
            _composed=self._composed_backward,
            **common,
        )

    def _flops(self, call: costs.Call) -> float:
        """In either direction, a product with the matrix and a few operations for each gate."""
        batch, steps, _ = call.outputs[0].shape
        units = call.inputs[-1].shape[-1]
        return batch * steps * self.gates * units * (2 * units + 4)

    def run(self, x: Tensor, matrix: Tensor, bias: Tensor, states: States) -> tuple[Tensor, States]:
        outputs, *last, _ = self.forward(x, matrix, bias, *states)
        return outputs, last

    def _unrolled(
        self, x: Tensor, matrix: Tensor, bias: Tensor, *first: Tensor, nudges: Any = None
    ) -> States:
        """The outputs and the last states, in ordinary ops. `nudges` is added to the steps' products."""
        if (steps := x.shape[1]) is None:
            raise UnimplementedError(
                f"{self.forward.name} cannot be unrolled, since its number of steps is not known"
            )
        states, outputs = list(first), []
        for at, each in enumerate(unstack(x, steps, 1)):
            product = bias_add(matmul(states[0], matrix), bias)
            states = self.step(each, product if nudges is None else product + nudges[:, at], states)
            outputs.append(states[0])
        return [stack(outputs, 1), *states]

    def composed(self, x: Tensor, matrix: Tensor, *rest: Tensor) -> States:
        """The record is left blank, as the composed gradient does not read it."""
        shape = size_of(x, 0), size_of(x, 1), self.recorded * size_of(matrix, 0)
        return [*self._unrolled(x, matrix, *rest), zeros(shape, dt.int32)]

    def _forward_spec(self, x: TensorSpec, matrix: TensorSpec, bias: TensorSpec, *states: TensorSpec) -> Any:
        batch, steps, _ = shapes.with_rank(x.dims, 3, "x")
        units = shapes.with_rank(matrix.dims, 2, "matrix")[0]
        width, recorded = (None if units is None else count * units for count in (self.gates, self.recorded))
        wanted = [(batch, steps, width), (units, width), (width,), *[(batch, units)] * self.states]
        given = [spec.dims for spec in (x, matrix, bias, *states)]
        if len(given) != len(wanted) or not all(map(shapes.compatible, given, wanted)):
            raise InvalidArgumentError(f"needs inputs of shapes {wanted}, got {given}")
        if steps == 0:
            raise InvalidArgumentError(f"needs a step or more, got shape {x.dims}")
        results = [x.with_dims(dims) for dims in [(batch, steps, units), *wanted[3:]]]
        return [*results, TensorSpec.of((batch, steps, recorded), dt.int32)]

    def _backward_spec(self, record: TensorSpec, *inputs: TensorSpec) -> Any:
        own = 3 + self.states
        outputs, *last, gates = self._forward_spec(*inputs[:own])
        wanted = [spec.dims for spec in (gates, outputs, outputs, *last)]
        given = [spec.dims for spec in (record, *inputs[own:])]
        if len(given) != len(wanted) or not all(map(shapes.compatible, given, wanted)):
            raise InvalidArgumentError(f"needs results and gradients of shapes {wanted}, got {given}")
        x = inputs[0].with_dims(shapes.with_rank(inputs[0].dims, 3, "x"))
        return [x, x, *last]

    def _vjp(self, op: Record, *gradients: Tensor) -> Any:
        (_, matrix, _, h, *_), (outputs, *_, record) = op.inputs, op.outputs
        by_x, by_product, *by_states = self.backward(record, *op.inputs, outputs, *gradients[:-1])
        rows = reshape(by_product, (-1, size_of(matrix, 1)))
        by_matrix = None
        if op.needs[1]:
            before = concat([h[:, None], outputs[:, :-1]], 1)
            by_matrix = matmul(reshape(before, (-1, size_of(matrix, 0))), rows, transpose_a=True)
        return by_x, by_matrix, reduce_sum(rows, 0) if op.needs[2] else None, *by_states

    def _composed_backward(self, record: Tensor, *inputs: Tensor) -> States:

        own = 3 + self.states
        x, matrix, bias, *states = inputs[:own]

        def forward(x: Tensor, nudges: Tensor, *states: Tensor) -> States:
            return self._unrolled(x, matrix, bias, *states, nudges=nudges)

        return HOOKS.pull_back(forward, [x, zeros_like(x), *states], inputs[own + 1 :])


# An LSTM records its four gates and its memory, and a GRU its three and the candidate's part of the product.
LSTM = SequenceOps("LSTM", lstm_step, gates=4, states=2, recorded=5)
GRU = SequenceOps("GRU", gru_step, gates=3, states=1, recorded=4)
