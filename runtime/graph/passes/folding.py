"""Computes now what will be the same at every call."""

from collections.abc import Sequence

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core.conversion import from_array
from ...core.opdef import Array
from ...core.registry import find_kernel
from ..graph import Graph
from ..node import Node, Output

MAX_FOLDED_BYTES = 2**20
"""A larger result is cheaper to make at each call than to keep for good."""


def fold_constants(graph: Graph) -> None:
    colocated = graph.colocated()

    def visit(node: Node) -> Sequence[Output] | None:
        if node.is_stateful or node.op.structural or node.device or node in colocated:
            return None
        if (values := _values(node)) is None:
            return None
        return [graph.add_constant(from_array(value), site=node.site) for value in values]

    graph.rewrite(visit)


def _values(node: Node) -> list[Array] | None:
    """The kernel is called directly, so that it is not counted and meets no fault."""
    if node.type == "Shape" and shapes.is_known(node.inputs[0].spec.dims):
        return [np.array(node.inputs[0].spec.dims, node.specs[0].dtype.dtype)]
    if node.type != "Cast" and any(x.spec.dtype in dt.HALVES for x in node.inputs):
        return None  # The graph may be for a device that computes with them, which the CPU's kernels cannot.
    arrays = [x.constant._value() for x in node.inputs if x.constant is not None]
    if len(arrays) < len(node.inputs):
        return None
    try:
        attrs = node.filled_attrs(arrays)
        specs = node.op.definition._output_specs([x.spec for x in node.inputs[: node.arity]], attrs)
        sizes = [(shapes.num_elements(spec.dims), spec.dtype.size) for spec in specs]
        if not specs or any(count is None or count * size > MAX_FOLDED_BYTES for count, size in sizes):
            return None
        with np.errstate(all="ignore"):
            result = find_kernel(node.type, "CPU")(*arrays[: node.arity], **attrs)
    except Exception:  # The node stays, to fail and be counted if a call ever reaches it.
        return None
    results = list(result) if node.op.multiple else [result]
    # An op at which NaN or infinity begins stays, for the numerics watch to find.
    return results if _all_finite(results) or not _all_finite(arrays) else None


def _all_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
