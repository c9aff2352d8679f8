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
    """One trace of a function. It takes the same arguments, of which the Python values may be left out."""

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
