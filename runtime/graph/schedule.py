"""Where each value of a graph is kept while it runs, and when it can go."""

import functools
from collections import defaultdict
from typing import NamedTuple

from ..core._tensor import Tensor
from .graph import Graph
from .node import CONST, PLACEHOLDER, Node, Output


class Step(NamedTuple):
    node: Node
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    last_reads: tuple[int, ...]
    """The inputs that no later step needs."""
    unread: tuple[int, ...]
    """The outputs that none does."""


class Schedule:
    """Numbers the values as slots of a list, with the graph's inputs first."""

    def __init__(self, graph: Graph) -> None:
        self.slots: dict[Output, int] = {x: slot for slot, x in enumerate(graph.inputs)}
        for node in graph.nodes:
            for y in node.outputs:
                self.slots.setdefault(y, len(self.slots))
        values = [x.node.attrs["value"] if x.node.op is CONST else None for x in self.slots]
        self.constants: list[Tensor | None] = values[len(graph.inputs) :]
        self.outputs = [self.slots[y] for y in graph.outputs]
        nodes = [node for node in graph.nodes if node.op is not CONST and node.op is not PLACEHOLDER]
        last_reader: dict[Output, Node | None] = {x: node for node in nodes for x in node.inputs}
        last_reader.update(dict.fromkeys(graph.outputs))
        last_reads = defaultdict(list)
        for x, reader in last_reader.items():
            last_reads[reader].append(self.slots[x])
        self.steps = [
            Step(
                node,
                tuple([self.slots[x] for x in node.inputs]),
                tuple([self.slots[y] for y in node.outputs]),
                tuple(last_reads[node]),
                tuple([self.slots[y] for y in node.outputs if y not in last_reader]),
            )
            for node in nodes
        ]

    @functools.cached_property
    def slots_by_identity(self) -> dict[tuple[object, int], int]:
        return {x._identity: slot for x, slot in self.slots.items()}


def schedule_of(graph: Graph) -> Schedule:
    if graph._schedule is None:
        graph._schedule = Schedule(graph)
    return graph._schedule
