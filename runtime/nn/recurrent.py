"""Recurrent layers, with Keras's arguments and weights. Sequences have the shape (batch, steps, features)."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

from .. import dtypes as dt
from .. import initializers, shapes
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..core.hooks import HOOKS
from ..errors import InvalidArgumentError
from ..initializers import Initializer
from ..ops.algebra.linalg import matmul
from ..ops.creation import ones, ones_like, zeros
from ..ops.elementwise.arithmetic import cast
from ..ops.elementwise.selection import SELECT
from ..ops.joining import concat, stack, unstack
from ..ops.nn import recurrence
from ..ops.nn.activations import bias_add, sigmoid, tanh
from ..ops.nn.dropout import checked_rate, dropout
from ..ops.shaping import reshape, transpose
from ..ops.sizes import size_of
from ..shapes import TensorSpec
from .layers import Activation, channels, find_activation, positive, weight
from .module import Layer

States = list[Tensor]


def _unchanged(x: Tensor) -> Tensor:
    return x


class _Cell(Layer):
    """One step: `cell(x, states)` gives the output and the next states."""

    _GATES: ClassVar[int]
    _STATES: ClassVar[int] = 1

    def __init__(
        self,
        units: int,
        activation: str | Activation | None = "tanh",
        recurrent_activation: str | Activation | None = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: str | Initializer = "glorot_uniform",
        recurrent_initializer: str | Initializer = "orthogonal",
        bias_initializer: str | Initializer = "zeros",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.units, self.use_bias = positive(self, "units", units), use_bias
        self.activation = find_activation(activation) or _unchanged
        self.recurrent_activation = find_activation(recurrent_activation) or _unchanged
        self._initializers = [
            *map(initializers.get, (kernel_initializer, recurrent_initializer, bias_initializer))
        ]

    def build(self, spec: TensorSpec) -> None:
        for_kernel, for_recurrent, _ = self._initializers
        width = self._GATES * self.units
        self.kernel = weight("kernel", for_kernel, (channels(self, spec), width), spec.dtype)
        self.recurrent_kernel = weight("recurrent_kernel", for_recurrent, (self.units, width), spec.dtype)
        self.bias = weight("bias", self._first_bias, (width,), spec.dtype) if self.use_bias else None

    def _first_bias(self, shape: Sequence[int], dtype: dt.DType) -> Tensor:
        return self._initializers[2](shape, dtype)

    def get_initial_state(self, batch_size: Any) -> States:
        dtype = self.kernel.dtype if self.built else dt.float32
        return [zeros((batch_size, self.units), dtype) for _ in range(self._STATES)]

    def call(self, x: Tensor, states: Any, training: bool = False) -> Any:
        following = self._step(self._project(x), self._as_states(states, x.dtype), *self._recurrent_weights())
        return following[0], following

    def _as_states(self, states: Any, dtype: dt.DType) -> States:
        given = [
            convert_to_tensor(s, dtype) for s in (states if isinstance(states, list | tuple) else [states])
        ]
        if len(given) != self._STATES or not all(
            s.shape.is_compatible_with((None, self.units)) for s in given
        ):
            raise InvalidArgumentError(
                f"{type(self).__name__} needs {self._STATES} state(s) of shape (batch, {self.units}), "
                f"got {[s.shape for s in given]}"
            )
        return given

    def _project(self, x: Tensor) -> Tensor:
        """What the input adds to the gates. It does not depend on the state, so all steps can take it at once."""
        return matmul(x, self.kernel)

    def _recurrent_weights(self) -> tuple[Tensor, Tensor]:
        """The matrix that multiplies the state, and the bias that is added to that product."""
        matrix = self.recurrent_kernel.read_value()
        return matrix, zeros(matrix.shape[1:], matrix.dtype) if self.bias is None else self.bias.read_value()

    def _step(
        self, x: Tensor, states: States, matrix: Tensor, bias: Tensor, kept: Tensor | None = None
    ) -> States:
        """`kept` is recurrent dropout's factor for the state that enters the product."""
        raise NotImplementedError

    def _sequence_op(self) -> recurrence.SequenceOps | None:
        """What runs a whole sequence at once, if this cell's settings allow it."""
        return None

    @property
    def _has_usual_activations(self) -> bool:
        return self.activation is tanh and self.recurrent_activation is sigmoid


class LSTMCell(_Cell):
    """The states are the output and the memory. The gates are in the order input, forget, candidate, output."""

    _GATES, _STATES = 4, 2

    def __init__(self, *args: Any, unit_forget_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.unit_forget_bias = unit_forget_bias

    def _first_bias(self, shape: Sequence[int], dtype: dt.DType) -> Tensor:
        bias, units = super()._first_bias(shape, dtype), self.units
        return (
            concat([bias[:units], ones(units, dtype), bias[2 * units :]], 0)
            if self.unit_forget_bias
            else bias
        )

    def _step(
        self, x: Tensor, states: States, matrix: Tensor, bias: Tensor, kept: Tensor | None = None
    ) -> States:
        product = bias_add(matmul(states[0] if kept is None else states[0] * kept, matrix), bias)
        return recurrence.lstm_step(x, product, states, self.activation, self.recurrent_activation)

    def _sequence_op(self) -> recurrence.SequenceOps | None:
        return recurrence.LSTM if self._has_usual_activations else None


class GRUCell(_Cell):
    """The gates are in the order update, reset, candidate.

    With `reset_after`, the reset gate comes after the product, and the bias has a row for each of the two products.
    """

    _GATES = 3

    def __init__(self, *args: Any, reset_after: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.reset_after = reset_after

    def _first_bias(self, shape: Sequence[int], dtype: dt.DType) -> Tensor:
        return super()._first_bias((2, *shape) if self.reset_after else shape, dtype)

    def _project(self, x: Tensor) -> Tensor:
        y = super()._project(x)
        return y if self.bias is None else bias_add(y, self.bias[0] if self.reset_after else self.bias)

    def _recurrent_weights(self) -> tuple[Tensor, Tensor]:
        matrix, bias = super()._recurrent_weights()
        return matrix, bias[1] if self.reset_after and self.use_bias else bias

    def _step(
        self, x: Tensor, states: States, matrix: Tensor, bias: Tensor, kept: Tensor | None = None
    ) -> States:
        h, n = states[0] if kept is None else states[0] * kept, self.units
        if self.reset_after:
            product = bias_add(matmul(h, matrix), bias)
            return recurrence.gru_step(x, product, states, self.activation, self.recurrent_activation)
        gates = self.recurrent_activation(x[:, : 2 * n] + matmul(h, matrix[:, : 2 * n]))
        candidate = self.activation(x[:, 2 * n :] + matmul(gates[:, n:] * h, matrix[:, 2 * n :]))
        return [candidate + gates[:, :n] * (states[0] - candidate)]

    def _sequence_op(self) -> recurrence.SequenceOps | None:
        return recurrence.GRU if self._has_usual_activations and self.reset_after else None


class _Recurrent(Layer):
    """Takes its cell's arguments too. `unroll` has no effect."""

    _CELL: ClassVar[type[_Cell]]

    def __init__(
        self,
        *args: Any,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name)
        self.cell = self._CELL(*args, **kwargs)
        self.units = self.cell.units
        self.dropout, self.recurrent_dropout = (
            checked_rate(self.name, r) for r in (dropout, recurrent_dropout)
        )
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful = go_backwards, stateful

    def build(self, spec: TensorSpec) -> None:
        batch, _, features = shapes.with_rank(spec.dims, 3, f"{type(self).__name__}: a batch of sequences")
        if self.stateful and batch is None:
            raise InvalidArgumentError(
                f"a stateful {type(self).__name__} must know its batch's size, got {spec}"
            )
        self.cell._build_once(spec.with_dims((batch, features)))
        self.states = [
            weight("state", "zeros", (batch or 0, self.units), spec.dtype, trainable=False)
            for _ in range(self.cell._STATES if self.stateful else 0)
        ]

    def get_initial_state(self, batch_size: Any) -> States:
        return self.cell.get_initial_state(batch_size)

    def reset_state(self) -> None:
        """Makes a stateful layer start from zeros again."""
        for state in self.states if self.built else ():
            state.assign(zeros(state.shape, state.dtype))

    reset_states = reset_state

    def call(
        self, x: Tensor, initial_state: Any = None, mask: TensorLike = None, training: bool = False
    ) -> Any:
        """Where `mask`, of shape (batch, steps), does not hold, a step repeats the last output and keeps the state."""
        cell, features = self.cell, self.cell.kernel.shape[0]
        if not x.shape.is_compatible_with((None, None, features)) or x.shape[1] == 0:
            raise InvalidArgumentError(
                f"{type(self).__name__} needs a shape of (batch, steps, {features}) with a step or more, got {x.shape}"
            )
        batch, steps = size_of(x, 0), size_of(x, 1)
        given = initial_state if initial_state is not None else self.states or cell.get_initial_state(batch)
        states = cell._as_states(given, x.dtype)
        if training and self.dropout:  # As in Keras, a sequence loses the same features at every step.
            x = x * dropout(ones((batch, 1, features), x.dtype), self.dropout)
        kept = (
            dropout(ones_like(states[0]), self.recurrent_dropout)
            if training and self.recurrent_dropout
            else None
        )
        counted = None if mask is None else cast(mask, dt.bool)
        if self.go_backwards:
            x, counted = x[:, ::-1], None if counted is None else counted[:, ::-1]
        projected = reshape(cell._project(reshape(x, (-1, features))), (batch, steps, cell.kernel.shape[1]))
        sequence = cell._sequence_op()
        if sequence is not None and projected.dtype is dt.float32 and kept is None and counted is None:
            outputs, states = sequence.run(projected, *cell._recurrent_weights(), states)
            last = states[0]
        else:
            outputs, last, states = self._step_by_step(projected, states, counted, kept)
        for variable, state in zip(self.states, states, strict=False):
            variable.assign(state)
        result = outputs if self.return_sequences else last
        return (result, *states) if self.return_state else result

    def _step_by_step(
        self, x: Tensor, states: States, mask: Tensor | None, kept: Tensor | None
    ) -> tuple[Tensor, Tensor, States]:
        weights = self.cell._recurrent_weights()

        def advance(before: States, step: States) -> States:
            """Both lists of states begin with the output, which is 0 until a step has counted."""
            after = self.cell._step(step[0], before[1:], *weights, kept)
            after = [after[0], *after]
            return (
                after
                if mask is None
                else [SELECT(step[1], *pair) for pair in zip(after, before, strict=True)]
            )

        by_step = [transpose(each, (1, 0, 2)) for each in ([x] if mask is None else [x, mask[..., None]])]
        carried = [zeros((size_of(x, 0), self.units), x.dtype), *states]
        if x.shape[1] is None:
            every = HOOKS.scan(advance, by_step, carried)
            return transpose(every[0], (1, 0, 2)), every[0][-1], [each[-1] for each in every[1:]]
        outputs = []
        for step in zip(*(unstack(each, x.shape[1]) for each in by_step), strict=True):
            carried = advance(carried, list(step))
            outputs.append(carried[0])
        return stack(outputs, 1), carried[0], carried[1:]


class LSTM(_Recurrent):
    """Gives the last output or, with `return_sequences`, all. `return_state` adds the output and the memory.

    It takes sequences of shape (batch, steps, features) and an `initial_state`, and has Keras's weights in
    Keras's order. `GRU` works alike.

    - `return_sequences`, `return_state`: Gives every step's output rather than the last, and adds the last
      states.
    - `go_backwards`: Reads the steps from the last to the first.
    - `stateful`: Starts each call from the last one's states, until `reset_state()`.
    - `dropout`, `recurrent_dropout`: In training, drops the same inputs or states at every step of a sequence.
    - `activation`, `recurrent_activation`, `use_bias`, the three initializers, an LSTM's `unit_forget_bias`, a
      GRU's `reset_after`: As in Keras. `LSTMCell` and `GRUCell`, called as `cell(x, states)` for one step, take
      these too.
    - `mask`, in a call: Where it is false, a step keeps the states and repeats the last output.

    A float32 sequence runs as one product and one `LSTMSequence` or `GRUSequence` op. Its second derivatives and
    forward mode need a number of steps that is known when tracing. With float64, a mask, recurrent dropout, other
    activations or `reset_after=False`, each step runs as several ordinary ops, which is slower.
    """

    _CELL = LSTMCell


class GRU(_Recurrent):
    """Gives the last output or, with `return_sequences`, all. `return_state` adds the state."""

    _CELL = GRUCell


class Bidirectional(Layer):
    """Runs an LSTM or a GRU forward and a copy of it backward, and joins their outputs along the last axis."""

    def __init__(self, layer: _Recurrent, *, name: str | None = None) -> None:
        super().__init__(name)
        if not isinstance(layer, _Recurrent) or layer.built:
            raise InvalidArgumentError(
                f"Bidirectional takes an LSTM or a GRU that is not yet built, got {layer!r}"
            )
        self.forward_layer, self.backward_layer = layer, copy.deepcopy(layer)
        self.backward_layer.go_backwards = not layer.go_backwards

    def call(self, x: Tensor, initial_state: Any = None, mask: TensorLike = None) -> Any:
        """Sequences are 0 where `mask` does not hold. The forward layer's states come first."""
        layer, half = self.forward_layer, self.forward_layer.cell._STATES
        given = (None, None) if initial_state is None else (initial_state[:half], initial_state[half:])
        results: Any = [
            each(x, state, mask) for each, state in zip((layer, self.backward_layer), given, strict=True)
        ]
        (forward, *first), (backward, *second) = results if layer.return_state else [[y] for y in results]
        y = concat([forward, backward[:, ::-1] if layer.return_sequences else backward], -1)
        if mask is not None and layer.return_sequences:
            y = SELECT(cast(mask, dt.bool)[..., None], y, 0)
        return (y, *first, *second) if layer.return_state else y
