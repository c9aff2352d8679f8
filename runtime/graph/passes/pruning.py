"""Drops what neither an output nor a side effect needs."""

from ..graph import Graph
from ..node import Node


def prune(graph: Graph) -> None:
    needed: set[Node] = set()
    pending = [x.node for x in (*graph.inputs, *graph.outputs)]
    pending += [node for node in graph.nodes if node.is_stateful]
    while pending:
        node = pending.pop()
        if node not in needed:
            needed.add(node)
            pending += [x.node for x in node.inputs]
    graph.keep(needed)
