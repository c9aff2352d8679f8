"""Graphs for people to read: as text, and for Graphviz."""

import itertools
import reprlib
import textwrap
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

from ..core._tensor import Tensor
from ..ops.operators import value_text
from ..variables import Variable
from .node import PLACEHOLDER, Fed, Node, Output


@runtime_checkable
class GraphLike(Protocol):
    """What is shown of a graph. `Graph` itself imports this module."""

    name: str
    nodes: list[Node]
    inputs: list[Output]
    outputs: list[Output]


def to_text(graph: GraphLike) -> str:
    parameters = ", ".join(f"{_reference(x)}: {x.spec}" for x in graph.inputs)
    lines = []
    for node in graph.nodes:
        if node.op is not PLACEHOLDER or Output(node) not in graph.inputs:
            arguments = ", ".join([*map(_reference, node.inputs[: node.arity]), *_attributes(node)])
            results = ", ".join(f"{_reference(y)}: {y.spec}" for y in node.outputs)
            lines.append(f"{results}{results and ' = '}{node.type}({arguments}){_placement(node)}")
            lines += [textwrap.indent(to_text(body), "    ") for body in _bodies(node)]
    lines.append(f"return {', '.join(map(_reference, graph.outputs))}".rstrip())
    return f"{graph.name}({parameters}):\n" + textwrap.indent("\n".join(lines), "    ")


def to_dot(graph: GraphLike) -> str:
    lines = ["node [shape=box]", *_dot_lines(graph, itertools.count())]
    return f"digraph {_quoted(graph.name)} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _dot_lines(graph: GraphLike, numbers: Iterator[int]) -> Iterator[str]:
    ids = {node: f"n{next(numbers)}" for node in graph.nodes}
    for node, here in ids.items():
        label = _quoted(node.name, node.type + _placement(node), *_attributes(node))
        style = " shape=ellipse" if node.op is PLACEHOLDER else " style=bold" if node.is_stateful else ""
        yield f"{here} [label={label}{style}]"
        yield from (f"{ids[x.node]} -> {here} [label={_quoted(str(x.spec))}]" for x in node.inputs)
        for body in _bodies(node):
            yield f"subgraph cluster_{next(numbers)} {{"
            yield f"label={_quoted(f'{node.name}: {body.name}')}"
            yield from _dot_lines(body, numbers)
            yield "}"
    result = f"n{next(numbers)}"
    yield f"{result} [label=return shape=ellipse]"
    yield from (f"{ids[y.node]} -> {result} [label={_quoted(str(y.spec))}]" for y in graph.outputs)


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})
    return '"' + "\n".join(lines).translate(escapes) + '"'


def _reference(output: Output) -> str:
    return output.name if len(output.node.specs) > 1 else output.node.name


def _bodies(node: Node) -> list[GraphLike]:
    return [value for value in node.attrs.values() if isinstance(value, GraphLike)]


def _placement(node: Node) -> str:
    device = node.assigned_device or node.device
    return "".join([device and f" on {device}", *(f" with {other.name}" for other in node.colocation)])


def _attributes(node: Node) -> list[str]:
    """Those that differ from the op's defaults."""
    defaults = node.op.definition.attrs
    return [
        f"{name}={_attribute(node, value)}"
        for name, value in node.attrs.items()
        if value is not defaults[name] and not isinstance(value, GraphLike) and node.op is not PLACEHOLDER
    ]


def _attribute(node: Node, value: Any) -> str:
    if type(value) is tuple:
        return f"[{', '.join(_attribute(node, item) for item in value[:8])}{', ...' * (len(value) > 8)}]"
    if isinstance(value, Fed):
        return _reference(node.inputs[value.input])
    if isinstance(value, Tensor):
        return value_text(value)
    if isinstance(value, Variable):
        return repr(value.name)
    return f"<{type(value).__name__}>" if " at 0x" in repr(value) else reprlib.repr(value)
