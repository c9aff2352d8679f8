"""Orders the nodes so that less memory is held at once.

A node that frees more than it allocates runs as soon as it can, and one that allocates more runs only when it is
needed. The program's own order stays unless, by the shapes, the peak then falls.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...core import costs
from ..graph import Graph
from ..node import CONST, PLACEHOLDER, Node, Output

MIN_SAVING = 2**18
"""Bytes. For less, the order that the program's author expects is worth more."""


class _Memory:
    """The bytes that a graph's values hold as its nodes run. A view counts as the value that it is a view of."""

    def __init__(self, graph: Graph) -> None:
        self.live = self.peak = 0
        self._owner: dict[Output, Output] = {}
        self._sizes: dict[Output, int] = {}
        self._readers: dict[Output, dict[Node | None, None]] = defaultdict(dict)
        for node in graph.nodes:
            is_view = node.op.definition.cost is costs.FREE and len(node.specs) == node.arity == 1
            is_held = node.op in (CONST, PLACEHOLDER) or node.op.reads_variable
            for y in node.outputs:
                self._owner[y] = self._owner[node.inputs[0]] if is_view else y
                count = math.prod(32 if size is None else size for size in y.spec.dims or ())
                self._sizes[y] = 0 if is_view or is_held else count * y.spec.dtype.size
            for x in node.inputs:
                self._readers[self._owner[x]][node] = None
        for x in graph.outputs:
            self._readers[self._owner[x]][None] = None

    def _buffers(self, values: Iterable[Output]) -> list[Output]:
        return list(dict.fromkeys(self._owner[x] for x in values))

    def growth(self, node: Node) -> int:
        """If the node were to run now."""
        freed = [x for x in self._buffers(node.inputs) if len(self._readers[x]) == 1]
        return sum(self._sizes[y] for y in node.outputs if self._readers[y]) - sum(
            map(self._sizes.__getitem__, freed)
        )

    def run(self, node: Node) -> list[Node]:
        """Gives the nodes that are now the last readers of a value."""
        self.peak = max(self.peak, self.live + sum(self._sizes[y] for y in node.outputs))
        self.live += self.growth(node)
        remaining = [self._readers[x] for x in self._buffers(node.inputs)]
        for readers in remaining:
            del readers[node]
        return [reader for readers in remaining if len(readers) == 1 for reader in readers if reader]


def order_for_memory(graph: Graph) -> None:
    before = _peak(graph, graph.nodes)
    if before > MIN_SAVING:
        orders = [_reordered(graph, delays) for delays in (False, True)]
        peak, order = min([(_peak(graph, order), order) for order in orders], key=lambda pair: pair[0])
        if peak <= before - MIN_SAVING:
            graph.nodes = order


def _peak(graph: Graph, order: Sequence[Node]) -> int:
    memory = _Memory(graph)
    for node in order:
        memory.run(node)
    return memory.peak


def _stretches(nodes: Sequence[Node]) -> list[list[Node]]:
    """No node passes an effect, which its failure must prevent or not, nor the start or end of a backward pass."""

    def kind(node: Node) -> object:
        return node if node.is_stateful and not node.op.reads_variable else node.site.phase

    computed = [node for node in nodes if node.op not in (CONST, PLACEHOLDER)]
    return [list(stretch) for _, stretch in itertools.groupby(computed, kind)]


def _reordered(graph: Graph, delays: bool) -> list[Node]:
    memory = _Memory(graph)
    order = [node for node in graph.nodes if node.op in (CONST, PLACEHOLDER)]
    done = set(order)
    consumers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            consumers[x.node].append(node)

    def run(wanted: Node, movable: set[Node]) -> None:
        stack = [wanted]  # Not recursion, since a delayed chain may be thousands of nodes long.
        while stack:
            node = stack.pop()
            if missing := [x.node for x in node.inputs if x.node not in done]:
                stack += [node, *reversed(missing)]
            elif node not in done:
                done.add(node)
                order.append(node)
                stack += [
                    other
                    for other in [*memory.run(node), *consumers[node]]
                    if other in movable
                    and other not in done
                    and _is_ready(other, done)
                    and memory.growth(other) < 0
                ]

    for stretch in _stretches(graph.nodes):
        movable = {node for node in stretch if not node.is_stateful}
        for node in stretch:
            if node not in done and not (delays and node in movable and memory.growth(node) >= 0):
                run(node, movable)
        for node in stretch:
            run(node, movable)
    return order


def _is_ready(node: Node, done: set[Node]) -> bool:
    # The last input mostly comes last, so a node with thousands of them is not searched again for each.
    return all(x.node in done for x in reversed(node.inputs))
