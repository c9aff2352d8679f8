"""Joins elementwise ops whose results only each other read, so that memory is passed over once."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from ...ops.elementwise.chains import FUSED_ELEMENTWISE, MAX_STEPS, loop_of
from ..graph import Graph
from ..node import Node, Output

MIN_ELEMENTS = 8192
"""Fewer stay in the cache in any case, and their ops keep their own names in the metrics."""


def fuse_chains(graph: Graph) -> None:
    chains = {chain[-1]: chain for chain in _find_chains(graph) if len(chain) > 1}

    def visit(node: Node) -> Sequence[Output] | None:
        if (chain := chains.get(node)) is None:
            return None
        results = [Output(part) for part in chain]
        inputs = [x for x in dict.fromkeys(x for part in chain for x in part.inputs) if x not in results]
        numbers = {x: number for number, x in enumerate([*inputs, *results])}
        steps = tuple([(part.type, tuple([numbers[x] for x in part.inputs])) for part in chain])
        fused = graph.add_node(
            FUSED_ELEMENTWISE, inputs, {"steps": steps}, device=node.device, site=node.site
        )
        fused.assigned_device, fused._part_sites = node.assigned_device, tuple([part.site for part in chain])
        return fused.outputs

    graph.rewrite(visit)
    absorbed = {part for chain in chains.values() for part in chain}
    graph.keep(node for node in graph.nodes if node not in absorbed)


def _find_chains(graph: Graph) -> list[list[Node]]:
    """Goes backward. A node joins the chain that holds all of its readers, or else ends a new one."""
    readers: dict[Node, set[Node | None]] = defaultdict(set)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x.node].add(node)
    for x in graph.outputs:
        readers[x.node].add(None)
    colocated = graph.colocated()
    end_of: dict[Node | None, Node] = {}
    chains: dict[Node | None, list[Node]] = {}
    for node in reversed(graph.nodes):
        if _has_effects(node):
            end_of.clear()  # What fails before an effect must still prevent it.
        if node in colocated or not _can_chain(node):
            continue
        ends = {end_of.get(reader) for reader in readers[node]}
        end = ends.pop() if len(ends) == 1 else None
        # A ReLU stays at the end, where the count of dead units can see its result.
        if end is None or node.type == "Relu" or _kind(node) != _kind(end) or len(chains[end]) == MAX_STEPS:
            end = node
        end_of[node] = end
        chains.setdefault(end, []).append(node)
    return [chain[::-1] for chain in chains.values()]


def _has_effects(node: Node) -> bool:
    return node.is_stateful and not node.op.reads_variable


def _can_chain(node: Node) -> bool:
    if node.op.structural or loop_of(node.op) is None:
        return False
    (spec,) = node.specs
    # An unknown size is most often a batch's.
    elements = math.prod(32 if size is None else size for size in spec.dims or ())
    dtypes = {spec.dtype, *(x.spec.dtype for x in node.inputs)}
    return elements >= MIN_ELEMENTS and len(dtypes) == 1 and spec.dtype in FUSED_ELEMENTWISE.definition.dtypes


def _kind(node: Node) -> Hashable:
    """Joined to a larger result, an op would be computed again for each element that it is broadcast to."""
    return node.specs[0].dims, node.device, node.assigned_device, node.site._layer, node.site.phase
