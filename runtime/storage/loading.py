"""From the content of a saved function's file to objects, trusting none of it."""

import inspect
from collections.abc import Mapping
from typing import Any

from .. import nest
from ..core._tensor import Tensor
from ..errors import NotFoundError, OpError
from ..graph import ConcreteFunction
from ..graph.callee import Program
from ..graph.tracer import Trace
from ..shapes import TensorSpec
from ..variables import Variable
from .graphs import GraphDecoder, UnknownOp, check_fit
from .integrity import Malformed, expect
from .loaded import LoadedFunction, LoadedModule, Signature
from .values import MAX_DEPTH, Decoder

_MAX_NAME = 1000
_PARAMETER_KINDS = {
    name: getattr(inspect.Parameter, name)
    for name in ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL", "KEYWORD_ONLY", "VAR_KEYWORD")
}


def rebuild(path: str, content: dict[str, Any], stored: Mapping[str, Tensor | Variable]) -> LoadedModule:
    try:
        return _Loader(stored).root(content)
    except UnknownOp as op:
        raise NotFoundError(
            f"{path} uses the op {op.args[0]!r:.110}, which this process lacks; register it before loading, "
            "or upgrade tapewatch"
        ) from None
    except OpError as error:
        raise Malformed(f"{error!s:.500}") from None


class _Loader:
    def __init__(self, stored: Mapping[str, Tensor | Variable]) -> None:
        self._variables = [x for x in stored.values() if isinstance(x, Variable)]
        self._values = Decoder(stored)
        self._graphs = GraphDecoder(self._values)
        self._traces: dict[int, ConcreteFunction] = {}

    def root(self, content: dict[str, Any]) -> LoadedModule:
        self._traces = dict(enumerate(map(self._trace, expect(content["traces"], list))))
        root: LoadedModule = self._member({"module": content["members"]}, 0)
        for name, at in expect(content["signatures"], dict).items():
            root.signatures[name] = Signature(self._traces[expect(at, int)])
        owned = set(map(id, root.variables))
        # Those that a function uses and no module holds belong among `variables` too.
        if others := [x for x in self._variables if id(x) not in owned]:
            vars(root)["_captured"] = [vars(root).get("_captured"), *others]
        return root

    def _member(self, data: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Malformed(f"modules are nested more than {MAX_DEPTH} deep")
        match data:
            case None:
                return None
            case {"variable": str()}:
                return self._values.decode(data)
            case {"function": [_, *_] as indices, "concrete": bool(is_concrete)}:
                return LoadedFunction([self._traces[expect(at, int)] for at in indices], is_concrete)
            case {"module": dict(members)}:
                return LoadedModule({name: self._member(x, depth + 1) for name, x in members.items()})
            case {"list": list(items)}:
                return [self._member(x, depth + 1) for x in items]
            case {"dict": list(pairs)}:
                return {self._values.decode(key): self._member(x, depth + 1) for key, x in pairs}
        raise Malformed(f"a module cannot hold {data!r:.60}")

    def _trace(self, data: Any) -> ConcreteFunction:
        name, graph = expect(data["name"], str), self._graphs.decode(data["graph"])
        if len(name) > _MAX_NAME:  # It becomes a metric's label.
            raise Malformed(f"a function's name has more than {_MAX_NAME} characters")
        parameters, arguments = [], {}
        for fields in expect(data["parameters"], list):
            default = (
                self._values.decode(fields["default"]) if "default" in fields else inspect.Parameter.empty
            )
            parameters.append(
                inspect.Parameter(fields["name"], _PARAMETER_KINDS[fields["kind"]], default=default)
            )
            arguments[fields["name"]] = self._values.decode(fields["value"])
        result = self._values.decode(data["result"])
        check_fit(
            "a function's arguments and its graph's inputs", _specs(tuple(arguments.values())), graph.inputs
        )
        check_fit("a function's result and its graph's outputs", _specs(result), graph.outputs)
        disabled = data["disabled_passes"]
        if not isinstance(disabled, bool):
            disabled = frozenset(expect(x, str) for x in expect(disabled, list))
        # A default that could not be saved may leave a required parameter after an optional one.
        signature = inspect.Signature(parameters, __validate_parameters__=False)
        bound = inspect.BoundArguments(signature, arguments)
        return ConcreteFunction(name, Trace(graph, [], result, 0), bound, Program(graph, disabled))


def _specs(structure: Any) -> list[TensorSpec]:
    return [x for x in nest.flatten(structure) if isinstance(x, TensorSpec)]
