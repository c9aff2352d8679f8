"""What `tw.saved_model.load` gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import nest
from ..core._tensor import Tensor
from ..core.conversion import convert_to_tensor
from ..errors import ConversionError
from ..graph import ConcreteFunction
from ..graph.callee import Callee, Pack, Program
from ..nn import Module
from ..shapes import TensorSpec

CALL = "__call__"
DEFAULT_SIGNATURE = "serving_default"


class LoadedFunction(Callee):
    """Runs the saved trace that the arguments fit. Without the source, it cannot make another."""

    def __init__(self, traces: Sequence[ConcreteFunction], is_concrete: bool) -> None:
        self.name, self.is_concrete = traces[0].name, is_concrete
        # A Python number also fits a spec, so a trace that was made for that very number comes first.
        self.concrete_functions = sorted(traces, key=lambda trace: len(trace._traced.graph.inputs))

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Sequence[Tensor], Pack]:
        if not self.is_concrete:  # Else a Python value that is left out is the traced one, not the default.
            bound = self.concrete_functions[0]._arguments.signature.bind_partial(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        attempts = [(args, kwargs)]
        if len(self.concrete_functions) > 1:  # An array is converted only if no trace takes its own dtype.
            attempts.insert(0, nest.map_structure(_with_own_dtype, (args, kwargs)))
        refusals = {}
        for attempt in attempts:
            for trace in self.concrete_functions:
                try:
                    return trace._resolve(*attempt)
                except ConversionError as error:
                    refusals[trace] = str(error)
        raise ConversionError(f"no saved trace of {self.name} fits: {'; '.join(refusals.values())}")

    def __repr__(self) -> str:
        return f"<LoadedFunction {self.name} with {len(self.concrete_functions)} trace(s)>"


def _with_own_dtype(value: Any) -> Any:
    return convert_to_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


class Signature(LoadedFunction):
    """As in TensorFlow it gives a dict: the function's own, or else its tensors as `output_0` and so on."""

    def __init__(self, trace: ConcreteFunction) -> None:
        super().__init__([trace], is_concrete=True)
        self.structured_input_signature = trace.structured_input_signature
        result = trace.structured_outputs
        self._is_dict = isinstance(result, Mapping)
        specs = [x for x in nest.flatten(result) if isinstance(x, TensorSpec)]
        self.structured_outputs = result if self._is_dict else _numbered(specs)

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Sequence[Tensor], Pack]:
        program, inputs, pack = super()._resolve(args, kwargs)
        return program, inputs, pack if self._is_dict else _numbered

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, tuple(self.concrete_functions)


def _numbered(values: Sequence[Any]) -> dict[str, Any]:
    return {f"output_{at}": value for at, value in enumerate(values)}


class LoadedModule(Module):
    """Has the saved object's variables, modules and traced functions as attributes, and can be called as it was."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        super().__init__()
        self.signatures: dict[str, Signature] = {}
        reserved = {"signatures", *dir(LoadedModule)} - {CALL}
        vars(self).update({name: member for name, member in members.items() if name not in reserved})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the saved object has no {name!r}, only {list(vars(self))}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if CALL not in vars(self):
            offered = [name for name, x in vars(self).items() if isinstance(x, LoadedFunction)]
            offered += [f"signatures[{name!r}]" for name in self.signatures]
            raise TypeError(f"the saved object had no traced __call__; its functions are {offered}")
        return vars(self)[CALL](*args, **kwargs)
