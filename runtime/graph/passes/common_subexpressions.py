"""Computes once what the function computes twice."""

from collections.abc import Hashable, Sequence
from typing import Any

from ...core._tensor import Tensor
from ..graph import Graph
from ..node import CONST, Node, Output

_MAX_COMPARED_BYTES = 4096


def merge_common_subexpressions(graph: Graph) -> None:
    colocated = graph.colocated()
    first: dict[Hashable, Node] = {}

    def visit(node: Node) -> Sequence[Output] | None:
        if node.is_stateful or node in colocated or (node.op.structural and node.op is not CONST):
            return None
        attrs = tuple([(name, _exactly(node.attrs[name])) for name in node.op.definition.attrs])
        twin = first.setdefault((node.op, node.inputs, attrs, node.device), node)
        return None if twin is node else twin.outputs

    graph.rewrite(visit)


def _exactly(value: Any) -> Hashable:
    """Equal only for values that no kernel could tell apart, as it could 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    if isinstance(value, Tensor) and value._storage is None and value._value().nbytes <= _MAX_COMPARED_BYTES:
        return value._spec, value._value().tobytes()
    if isinstance(value, Hashable) and not hasattr(value, "__array__"):
        return type(value), repr(value) if isinstance(value, float | complex) else value
    return id(value)
