"""Lets an elementwise op write over an input that nothing will read again."""

import numpy as np

from ... import shapes
from ..graph import Graph
from ..node import CONST, PLACEHOLDER


def reuse_buffers(graph: Graph) -> None:
    """Only marks the chance. When the node runs, the buffer is taken if no view or variable holds it either."""
    last_reader = {x: node for node in graph.nodes for x in node.inputs}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if not isinstance(node.op.definition.kernel, np.ufunc) or node.attrs:
            continue
        (result,) = node.specs
        for at, x in enumerate(node.inputs):
            spent = last_reader[x] is node and x not in outputs and x.node.op not in (CONST, PLACEHOLDER)
            alike = x.spec.dtype is result.dtype and shapes.compatible(x.spec.dims, result.dims)
            if spent and alike and x.node.assigned_device == node.assigned_device:
                node.reuses = at
                break
