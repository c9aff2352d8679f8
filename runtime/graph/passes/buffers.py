"""Lets an elementwise or fused op write over an input that nothing will read again."""

import numpy as np

from ... import shapes
from ..graph import Graph
from ..node import CONST, PLACEHOLDER


def reuse_buffers(graph: Graph) -> None:
    """Only marks the chance. When the node runs, the buffer is taken if no view or variable holds it either."""
    last_reader = {x: node for node in graph.nodes for x in node.inputs}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        kernel = node.op.definition.kernel
        # NumPy warns if these two get their `out` by position.
        is_ufunc = isinstance(kernel, np.ufunc) and not node.attrs and kernel not in (np.maximum, np.minimum)
        if not (is_ufunc or node.op.definition._overwrites):
            continue
        result = node.specs[0]
        for at, x in enumerate(node.inputs):
            spent = last_reader[x] is node and x not in outputs and x.node.op not in (CONST, PLACEHOLDER)
            alike = x.spec.dtype is result.dtype and shapes.compatible(x.spec.dims, result.dims)
            if (
                spent
                and alike
                and not x.node.op.reads_variable
                and x.node.assigned_device == node.assigned_device
            ):
                node.reuses = at
                break
