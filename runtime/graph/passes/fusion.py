"""Joins a matrix product, its bias and its activation into one kernel with one buffer."""

from collections.abc import Sequence

from ...ops.nn.fused_matmul import ACTIVATIONS, FUSED_MATMUL
from ..graph import Graph
from ..node import Node, Output


def fuse(graph: Graph) -> None:
    uses, colocated = graph.uses(), graph.colocated()
    absorbed: set[Node] = set()

    def sole_source(node: Node) -> Node | None:
        """The node behind the first input, if it serves this node alone and has the same device and layer."""
        source = node.inputs[0].node
        together = (source.device, source.assigned_device) == (node.device, node.assigned_device)
        together = together and source.site._layer is node.site._layer
        return source if uses[node.inputs[0]] == 1 and together and not {node, source} & colocated else None

    def visit(node: Node) -> Sequence[Output] | None:
        if not node.specs or node.specs[0].dtype not in FUSED_MATMUL.definition.dtypes:
            return None
        if node.type == "BiasAdd" and (source := sole_source(node)) and source.type == "MatMul":
            inputs, attrs = (*source.inputs, node.inputs[1]), source.attrs
        elif (
            node.type in ACTIVATIONS
            and (source := sole_source(node))
            and source.op is FUSED_MATMUL
            and source.attrs["activation"] is None
        ):
            inputs, attrs = source.inputs, {**source.attrs, "activation": node.type}
        else:
            return None
        absorbed.add(source)
        fused = graph.add_node(FUSED_MATMUL, inputs, attrs, device=node.device, site=source.site)
        fused.assigned_device = node.assigned_device
        uses[Output(fused)] = uses[Output(node)]
        return fused.outputs

    graph.rewrite(visit)
    graph.keep(node for node in graph.nodes if node not in absorbed)
