"""An eager op as a graph of one node, and the signature under which its executable is kept."""

from collections.abc import Hashable, Sequence
from typing import Any

from ...core._dispatch import Op
from ...core._tensor import Operand, Tensor
from ...execution.random_state import RandomState
from ...graph.graph import Graph
from ...graph.node import PLACEHOLDER, Output
from .manifest import Manifest


def signature_of(inputs: Sequence[Tensor], attrs: dict[str, Any], manifest: Manifest) -> Hashable:
    """State is an argument, so variables count only by their specs, and streams, seeds and schedules not at all."""
    places = {key: at for at, key in enumerate(manifest.variables)}

    def plain(value: Any) -> Hashable:
        if isinstance(value, tuple | list):
            return tuple(map(plain, value))
        if isinstance(value, Operand):
            return places[id(value)], value._dims, value.dtype.name
        if isinstance(value, RandomState) or (callable(value) and not isinstance(value, Op)):
            return "given"
        return repr(value)  # Since 1, 1.0 and True are equal, and so are 0.0 and -0.0.

    settings = tuple((name, plain(value)) for name, value in sorted(attrs.items()) if name != "seed")
    return tuple([(x._dims, x.dtype.name) for x in inputs]), settings


def graph_of(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Graph:
    graph = Graph(op.name)
    graph.inputs = [Output(graph.add_node(PLACEHOLDER, (), {"spec": x._spec})) for x in inputs]
    graph.outputs = list(graph.add_node(op, graph.inputs, attrs).outputs)
    return graph
