"""Replays a graph's ops, and writes TensorFlow's nodes for them.

A rule takes an op's inputs and attributes, as its kernel would, and gives its outputs. It makes them with `raw`, which
writes one node, or with other ops, whose rules then run in turn.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import dtypes as dt
from ...core import scopes
from ...core._dispatch import Link, Op, Scope, current_scope
from ...core._tensor import Tensor, deferred
from ...core.attributes import map_attr
from ...core.conversion import constant, is_symbolic
from ...core.protos import CLASSES, TYPE_NAMES
from ...core.storage import SymbolicStorage
from ...errors import UnimplementedError
from ...ops.elementwise.arithmetic import cast
from ...ops.joining import stack
from ...shapes import TensorShape, TensorSpec, is_known
from ..graph import Graph
from ..node import CONST, PLACEHOLDER, Node, Output
from ..passes.pruning import prune
from ..tracer import Tracer
from .signatures import SIGNATURES

RuleT = TypeVar("RuleT", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}

_TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}
# The version of GraphDef that TensorFlow 2.6 wrote. Without one, a scalar's shape is unknown.
_PRODUCER = 808
_MAX_CONSTANT_BYTES = 2**31 - 2**24  # A protocol buffer holds less than 2 GiB.


def rule(*op_types: str) -> Callable[[RuleT], RuleT]:
    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


class Function(NamedTuple):
    """An attribute that names a function of the library."""

    name: str


class _Edge(SymbolicStorage):
    """An output of a NodeDef, by the name that other nodes give as their input."""

    def __init__(self, reference: str) -> None:
        self.reference = reference

    @property
    def name(self) -> str:
        return self.reference


def _edge_of(x: Tensor) -> _Edge:
    assert isinstance(x._storage, _Edge)
    return x._storage


class _Export:
    """What all the functions of one GraphDef share."""

    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.constant_bytes = 0


class Writer(Tracer):
    """Writes the nodes of a GraphDef or, with `in_function`, those of a FunctionDef."""

    def __init__(self, nodes: Any, export: _Export, in_function: bool) -> None:
        super().__init__(Graph())
        self.nodes, self.export, self.in_function = nodes, export, in_function
        self.expected: Sequence[TensorSpec] = ()
        """The outputs of the op whose rule is running."""
        self.checks: list[str] = []
        """Nodes that must run although no output needs their values."""
        self.is_stateful = False
        self._names: Counter[str] = Counter()
        self._prefix = ""
        self._constants: dict[int, tuple[object, Tensor]] = {}

    def unique(self, name: str) -> str:
        unique = name
        while unique in self._names:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 0
        return unique

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        fed = {name: map_attr(attrs[name], _as_inferred) for name in op.definition.fed_attrs}
        outputs = self._lower(
            op, inputs, attrs, op.definition._output_specs([x._spec for x in inputs], attrs | fed)
        )
        return tuple(outputs) if op.multiple else outputs[0]

    def _lower(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], specs: Sequence[TensorSpec]
    ) -> list[Tensor]:
        if (lower := RULES.get(op.name) or op.definition._composed) is None:
            raise UnimplementedError(f"{op.name} cannot be exported to TensorFlow")
        outer, self.expected = self.expected, specs
        result = lower(*inputs, **attrs)
        self.expected = outer
        outputs = result if isinstance(result, list | tuple) else [result]
        # The shape rule may know more than the ops that stand in for it.
        return [deferred(_edge_of(self.edge(y)), spec, None) for y, spec in zip(outputs, specs, strict=True)]

    def replay(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        graph = graph.copy()
        prune(graph)
        values: dict[Output, Tensor] = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.op is CONST:
                values[Output(node)] = node.attrs["value"]
            elif node.op is not PLACEHOLDER:
                values.update(
                    zip(node.outputs, self._write(node, [values[x] for x in node.inputs]), strict=True)
                )
        return [values[y] for y in graph.outputs]

    def _write(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        self._prefix = f"{_node_name(node.name)}/"
        try:
            return self._lower(node.op, inputs[: node.arity], node.filled_attrs(inputs), node.specs)
        except Exception as error:
            error.add_note(node.describe())
            raise
        finally:
            self._prefix = ""

    def edge(self, x: Any) -> Tensor:
        """A tensor of the export. Any other tensor, and a variable's present value, becomes a constant, once."""
        if isinstance(x, Tensor) and is_symbolic(x):
            if not isinstance(x._storage, _Edge):
                raise UnimplementedError(
                    f"{x!r} belongs to an enclosing graph, which must be exported in its place"
                )
            return x
        if id(x) not in self._constants:
            with scopes.using(current_scope().replace(link=None, tracer=None)):
                value = np.array(x)
            self.export.constant_bytes += value.nbytes
            if self.export.constant_bytes > _MAX_CONSTANT_BYTES:
                raise UnimplementedError(
                    "the variables and constants exceed the 2 GiB that a GraphDef can hold"
                )
            self._constants[id(x)] = (
                x,
                self.add("Const", [], [x._spec], {"dtype": x.dtype, "value": value})[0],
            )
        return self._constants[id(x)][1]

    def add(
        self,
        op_type: str,
        inputs: Sequence[Any],
        specs: Sequence[TensorSpec],
        attrs: dict[str, Any],
        name: str | None = None,
    ) -> list[Tensor]:
        signature, references = SIGNATURES[op_type], []
        for kind, given in zip(signature.inputs, inputs, strict=True):
            tensors = [self.edge(x) for x in (given if kind[0] in "*[" else [given])]
            references += [_edge_of(x).name for x in tensors]
            if kind[0] == "[":
                attrs[kind[1:-1]] = [x.dtype for x in tensors]
            elif kind[0] == "*":
                attrs |= {"N": len(tensors), kind[1:]: tensors[0].dtype}
            elif kind != "_":
                attrs[kind] = tensors[0].dtype
        node = self.nodes.add(name=name or self.unique(self._prefix + op_type), op=op_type, input=references)
        for key, value in attrs.items():
            _set_attr(node.attr[key], value)
        return [deferred(_Edge(self._reference(node, at)), spec, None) for at, spec in enumerate(specs)]

    def _reference(self, node: Any, index: int) -> str:
        if not self.in_function:
            return f"{node.name}:{index}"
        outputs = SIGNATURES[node.op].outputs
        return (
            f"{node.name}:{outputs[0][1:]}:{index}"
            if outputs[0][0] == "*"
            else f"{node.name}:{outputs[index]}:0"
        )

    def finish(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Gives each output a node named `Identity`, `Identity_1` and so on, which waits for the checks."""
        results = []
        for y in outputs:
            results += self.add("Identity", [y], [y._spec], {})
            self.nodes[-1].input.extend(f"^{name}" for name in self.checks)
        return results

    def function(
        self, name: str, specs: Sequence[TensorSpec], body: Callable[..., Sequence[Tensor]]
    ) -> Function:
        """Adds a function to the library. Its name has its hash, so that two exports can share a TensorFlow graph."""
        definition = _function_def(self.export, name, [("arg", spec) for spec in specs], body)
        self.export.functions[definition.signature.name] = definition
        self.is_stateful |= definition.signature.is_stateful
        return Function(definition.signature.name)


def writer() -> Writer:
    tracer = current_scope().tracer
    assert isinstance(tracer, Writer)
    return tracer


def raw(op_type: str, *inputs: Any, like: Any = None, **attrs: Any) -> Any:
    """Writes a node. Its outputs are like those of the op being exported, or `like` a spec or a list of them."""
    specs = writer().expected if like is None else like if isinstance(like, list) else [like]
    outputs = writer().add(op_type, inputs, specs, attrs)
    return outputs[0] if len(outputs) == 1 else outputs


def ints(value: Any, dtype: dt.DType = dt.int32) -> Tensor:
    """An attribute as a tensor: an int, a tensor that was fed in, or a tuple of those."""
    if isinstance(value, Tensor):
        return cast(value, dtype)
    if isinstance(value, tuple | list) and any(isinstance(item, Tensor | tuple) for item in value):
        return stack([ints(item, dtype) for item in value])
    return constant(value, dtype)


def _as_inferred(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (None,) * value.shape[0] if value._dims and is_known(value._dims) else None


def _node_name(name: str) -> str:
    return re.sub(r"^[^A-Za-z0-9.]", "x", re.sub(r"[^\w./-]", "_", name, flags=re.ASCII))


def _argument_name(name: str) -> str:
    return re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9]", "_", name.lower()))


def _set_shape(message: Any, dims: Any) -> None:
    message.SetInParent()
    if dims is None:
        message.unknown_rank = True
    for size in dims or ():
        message.dim.add(size=-1 if size is None else size)


def _set_attr(message: Any, value: Any) -> None:
    match value:
        case bool():
            message.b = value
        case int():
            message.i = value
        case float():
            message.f = value
        case str():
            message.s = value.encode()
        case dt.DType():
            message.type = _TYPE_NUMBERS[value.name]
        case Function():
            message.func.name = value.name
        case TensorShape():
            _set_shape(message.shape, None if value.rank is None else value)
        case np.ndarray():
            message.tensor.dtype = _TYPE_NUMBERS[value.dtype.name]
            message.tensor.tensor_content = value.tobytes()
            _set_shape(message.tensor.tensor_shape, value.shape)
        case [dt.DType(), *_]:
            message.list.type.extend(_TYPE_NUMBERS[dtype.name] for dtype in value)
        case _:
            message.list.SetInParent()
            message.list.i.extend(value)


def _function_def(
    export: _Export,
    name: str,
    arguments: Sequence[tuple[str, TensorSpec]],
    body: Callable[..., Sequence[Tensor]],
) -> Any:
    definition = CLASSES["FunctionDef"]()
    signature, inner, inputs = definition.signature, Writer(definition.node_def, export, in_function=True), []
    for given, spec in arguments:
        argument = signature.input_arg.add(
            name=inner.unique(_argument_name(given)), type=_TYPE_NUMBERS[spec.dtype.name]
        )
        inputs.append(deferred(_Edge(argument.name), spec, None))
    with inner.active():
        outputs = inner.finish(body(*inputs))
    for y in outputs:
        argument = signature.output_arg.add(name=inner.unique("output"), type=_TYPE_NUMBERS[y.dtype.name])
        definition.ret[argument.name] = _edge_of(y).name
    signature.is_stateful = inner.is_stateful
    digest = hashlib.sha256(definition.SerializeToString(deterministic=True)).hexdigest()
    signature.name = f"{_argument_name(name)}_{digest[:12]}"
    return definition


def function_def(graph: Graph) -> Any:
    arguments = [(x.node.name, x.spec) for x in graph.inputs]
    return _function_def(_Export(), graph.name, arguments, lambda *inputs: writer().replay(graph, inputs))


def graph_def(graph: Graph) -> Any:
    definition, export = CLASSES["GraphDef"](versions={"producer": _PRODUCER}), _Export()
    top, inputs = Writer(definition.node, export, in_function=False), []
    with top.active():
        for x in graph.inputs:
            attrs = {"dtype": x.spec.dtype, "shape": x.spec.shape}
            inputs += top.add("Placeholder", [], [x.spec], attrs, top.unique(_node_name(x.node.name)))
        top.finish(top.replay(graph, inputs))
    definition.library.function.extend(export.functions.values())
    return definition
