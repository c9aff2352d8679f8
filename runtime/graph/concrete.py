"""One trace of a `tw.function`."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .. import nest
from ..core._tensor import Tensor
from ..core.hooks import HOOKS
from ..errors import ConversionError
from ..shapes import TensorSpec
from .callee import Callee, Pack, Program
from .graph import Graph, _exporter
from .signatures import conform
from .tracer import Trace


class ConcreteFunction(Callee):
    """One trace of a function. It takes the same arguments, of which the Python values may be left out.

    `graph.as_graph_def()` and `function_def` write it as TensorFlow's `GraphDef` and `FunctionDef`, without
    TensorFlow. The messages are not of TensorFlow's classes, so pass their bytes:
    `tf.compat.v1.GraphDef.FromString` reads them for `tf.import_graph_def`. The inputs are named after the
    arguments, and the outputs are `Identity`, `Identity_1` and so on.

    - A variable that is read: A constant with its present value. Together, constants must stay below 2 GiB.
    - An op that TensorFlow lacks, such as `LayerNorm`, `Attention` or `LSTMSequence`: TensorFlow's ops that give
      the same values.
    - `cond` and `while_loop`: `If` and `While`, whose functions are in the `GraphDef`'s `library`.
    - Assertions and `check_numerics`: Nodes that the outputs wait for.
    - Random ops: TensorFlow's, which draw other numbers.
    - Assignments, optimizer steps, collectives, `print`, `py_function`, iterators, ops of your own, and
      `TensorArray` with the `map_fn` and `scan` that use it: UNIMPLEMENTED, with the op's name and your line.
    - The gradient of a branch, a loop, a dilated or grouped convolution, or a sequence of unknown length;
      `reduce_prod`'s second derivative: UNIMPLEMENTED likewise.

    TensorFlow's kernels then decide the corner cases. They lack some dtypes, refuse some empty tensors, and treat
    NaN and ties in their own ways.
    """

    def __init__(self, name: str, traced: Trace, arguments: inspect.BoundArguments, program: Program) -> None:
        self.name = name
        self.structured_input_signature = arguments.args, arguments.kwargs
        self.structured_outputs = traced.result
        self._traced, self._arguments, self._program = traced, arguments, program

    @functools.cached_property
    def graph(self) -> Graph:
        """The ops as they were traced."""
        return self._program.as_traced()

    @property
    def optimized_graph(self) -> Graph:
        """The ops that a call runs. Runs the passes if no call has yet."""
        return self._program.optimized().copy()

    @property
    def function_def(self) -> Any:
        """TensorFlow's FunctionDef. The functions of its branches and loops are in `graph.as_graph_def().library`."""
        return _exporter().function_def(self.graph)

    def to_stablehlo(self) -> str:
        """The function as the text of a StableHLO module, with its variables' present values as constants."""
        return HOOKS.to_stablehlo(self._program.optimized())

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Sequence[Tensor], Pack]:
        signature = self._arguments.signature
        try:
            return self._with(self._inputs(signature.bind_partial(*args, **kwargs).arguments))
        except TypeError:
            # As in TensorFlow, the positions may also count only the arguments that hold tensors.
            names = [
                name
                for name, x in self._arguments.arguments.items()
                if _holds_specs(x) and name not in kwargs
            ]
            if len(args) > len(names) or list(signature.parameters)[: len(args)] == names[: len(args)]:
                raise
            with suppress(ConversionError):
                return self._with(self._inputs({**dict(zip(names, args, strict=False)), **kwargs}))
            raise

    def _inputs(self, given: Mapping[str, Any]) -> list[Tensor]:
        inputs: list[Tensor] = []
        for name, expected in self._arguments.arguments.items():
            if name in given:
                conform(expected, given[name], name, inputs)
            elif _holds_specs(expected):
                default = self._arguments.signature.parameters[name].default
                if default is inspect.Parameter.empty:
                    raise ConversionError(f"{self.name} needs the argument {name}")
                conform(expected, default, name, inputs)
        return inputs

    def _with(self, inputs: Sequence[Tensor]) -> tuple[Program, Sequence[Tensor], Pack]:
        return self._program, [*inputs, *self._traced.captures], self._traced.pack

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}={value!r}" for name, value in self._arguments.arguments.items())
        return f"<ConcreteFunction {self.name}({inputs}) -> {self.structured_outputs!r}>"


def _holds_specs(argument: Any) -> bool:
    return any(isinstance(x, TensorSpec) for x in nest.flatten(argument))
