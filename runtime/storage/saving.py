"""From a function or a module to the content of a saved function's file."""

import inspect
import reprlib
from collections.abc import Mapping
from typing import Any

from .. import nest
from ..errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from ..graph import ConcreteFunction, Function, function
from ..nn import Module
from ..shapes import TensorSpec
from ..variables import Variable
from .graphs import encode_graph
from .loaded import CALL, DEFAULT_SIGNATURE, LoadedFunction, LoadedModule
from .values import Encoder

_FUNCTIONS = (Function, ConcreteFunction, LoadedFunction)
_HOW_TO_TRACE = "give it an input_signature, call it once, or pass signatures=[tw.TensorSpec(…)]"


class Saver:
    def __init__(self) -> None:
        self.values = Encoder()
        self._traces: dict[ConcreteFunction, int] = {}

    def content(self, obj: object, signatures: Any) -> dict[str, Any]:
        if not isinstance(obj, Module) and not callable(obj):
            raise InvalidArgumentError(
                f"only a function or a tw.Module can be saved, got {reprlib.repr(obj)}"
            )
        named = _signatures(obj, signatures)
        Saver()._member(obj, "", ())  # Tracing makes layers' variables, which the walk below must find.
        found = self._member(obj, "", ())
        members = found["module"] if isinstance(obj, Module) else {CALL: found} if found else {}
        if not named and CALL in members and len(indices := members[CALL]["function"]) == 1:
            named = {DEFAULT_SIGNATURE: list(self._traces)[indices[0]]}
        if CALL not in members and DEFAULT_SIGNATURE in named:
            members[CALL] = self._member(named[DEFAULT_SIGNATURE], "", ())
        served = {name: self._index_of(trace) for name, trace in named.items()}
        if not self._traces:
            raise FailedPreconditionError(f"{obj!r:.80} has no traced tw.function to save; {_HOW_TO_TRACE}")
        traces = [self._trace(trace) for trace in self._traces]
        variables = {
            key: {"name": x.name, "trainable": x.trainable}
            for key, x in self.values.stored.items()
            if isinstance(x, Variable)
        }
        return {"members": members, "signatures": served, "traces": traces, "variables": variables}

    def _index_of(self, trace: ConcreteFunction) -> int:
        return self._traces.setdefault(trace, len(self._traces))

    def _member(self, value: object, path: str, ancestors: tuple[int, ...]) -> Any:
        """The variables and traced functions in a value, or None. `ancestors` has the ids of what contains it."""
        if isinstance(value, Variable):
            return {"variable": self.values.key_of(value, path[1:])}
        if isinstance(value, _FUNCTIONS):
            indices = [self._index_of(trace) for trace in _traces_of(value)]
            is_concrete = isinstance(value, ConcreteFunction) or getattr(value, "is_concrete", False)
            return {"function": indices, "concrete": is_concrete} if indices else None
        if not isinstance(value, Module | list | tuple | dict) or id(value) in ancestors:
            return None
        if len(ancestors) > nest.MAX_MEMBER_DEPTH:
            raise nest.NestingError.at(path[1:], nest.MAX_MEMBER_DEPTH)
        items = _attributes(value) if isinstance(value, Module) else value
        found = {
            key: self._member(item, f"{path}/{key}", (*ancestors, id(value)))
            for key, item in (items.items() if isinstance(items, dict) else enumerate(items))
        }
        kept = {key: member for key, member in found.items() if member is not None}
        if isinstance(value, Module):
            return {"module": kept}
        if not kept:
            return None
        if isinstance(value, dict):
            return {"dict": [[self.values.encode(key, f"a key of {path[1:]}"), x] for key, x in kept.items()]}
        return {"list": list(found.values())}

    def _parameter(self, parameter: inspect.Parameter, value: Any, owner: str) -> dict[str, Any]:
        what = f"the argument {parameter.name} of {owner}"
        fields: dict[str, Any] = {"name": parameter.name, "kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            try:
                fields["default"] = self.values.encode(parameter.default, what)
            except UnimplementedError:
                # Such as `activation=tw.nn.relu`. If it was traced, its work is in the graph, and None stands in.
                if value is parameter.default:
                    return {**fields, "default": None, "value": None}
        return {**fields, "value": self.values.encode(value, what)}

    def _trace(self, trace: ConcreteFunction) -> dict[str, Any]:
        if trace._traced.captures:
            raise FailedPreconditionError(f"{trace.name} uses tensors of the function that it was traced in")
        parameters = [
            self._parameter(trace._arguments.signature.parameters[name], value, trace.name)
            for name, value in trace._arguments.arguments.items()
        ]
        disabled = trace._program._disabled
        return {
            "name": trace.name,
            "parameters": parameters,
            "result": self.values.encode(trace.structured_outputs, f"the result of {trace.name}"),
            "disabled_passes": disabled if isinstance(disabled, bool) else sorted(disabled),
            "graph": encode_graph(trace.graph, self.values),
        }


def _attributes(module: Module) -> dict[str, Any]:
    methods = {
        name: getattr(module, name)
        for kind in reversed(type(module).__mro__)
        for name, value in vars(kind).items()
        if isinstance(value, Function)
    }
    found = {**methods, **vars(module)}
    if isinstance(module, LoadedModule):
        del found["signatures"]
    return found


def _traces_of(value: Function | ConcreteFunction | LoadedFunction) -> list[ConcreteFunction]:
    if isinstance(value, ConcreteFunction):
        return [value]
    if isinstance(value, LoadedFunction):
        return value.concrete_functions
    if value.input_signature is not None and not value._cache:
        value.get_concrete_function()
    # A loaded function runs the first trace that fits, so traces for inference go before those for training.
    return [
        trace for _, trace in sorted(value._cache._entries.items(), key=lambda entry: entry[0].in_training)
    ]


def _signatures(obj: Any, signatures: Any) -> dict[str, ConcreteFunction]:
    if signatures is None:
        signatures = obj.signatures if isinstance(obj, LoadedModule) else {}
    found = {}
    for name, value in (
        signatures if isinstance(signatures, Mapping) else {DEFAULT_SIGNATURE: signatures}
    ).items():
        is_specs = isinstance(value, list | tuple) and all(type(x) is TensorSpec for x in nest.flatten(value))
        if is_specs and callable(obj):
            value = (obj if isinstance(obj, Function) else function(obj)).get_concrete_function(*value)
        if not isinstance(name, str) or not isinstance(value, _FUNCTIONS):
            raise InvalidArgumentError(
                "a signature has a name in text, and is a tw.function, a concrete function or, for what can be "
                f"called, a list of TensorSpecs; got {name!r}: {reprlib.repr(value)}"
            )
        if len(traces := _traces_of(value)) != 1:
            raise InvalidArgumentError(
                f"the signature {name!r} must have one trace, but has {len(traces)}; use get_concrete_function"
            )
        found[name] = traces[0]
    return found
