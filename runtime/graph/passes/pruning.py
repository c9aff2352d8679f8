"""Drops what neither an output nor a side effect needs."""

from ..graph import Graph, ancestors


def prune(graph: Graph) -> None:
    roots = [x.node for x in (*graph.inputs, *graph.outputs)] + [
        node for node in graph.nodes if node.is_stateful
    ]
    graph.keep(ancestors(roots))
