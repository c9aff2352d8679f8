"""Gives each node its device."""

from collections import defaultdict

from ...errors import InvalidArgumentError
from ..graph import Graph
from ..node import Node


def place(graph: Graph) -> None:
    """Colocated nodes go where one of them asks to. A node of which nothing is asked runs on the caller's device."""
    neighbours: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        node.assigned_device = node.device
        for other in node.colocation:
            neighbours[node].append(other)
            neighbours[other].append(node)
    while neighbours:
        group = [next(iter(neighbours))]
        for node in group:  # It grows while it is read.
            group += neighbours.pop(node, ())
        asked = {node.device: node.name for node in group if node.device}
        if len(asked) > 1:
            claims = " and ".join(f"{name!r} asks for {device}" for device, name in sorted(asked.items()))
            raise InvalidArgumentError(f"colocated nodes must share a device, but {claims}")
        for node in group:
            node.assigned_device = next(iter(asked), "")
