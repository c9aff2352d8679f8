"""A TensorArray of a fixed size as one array, with a row for each element. Its gradient is such an array too."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ... import dtypes as dt
from ... import shapes
from ...core._dispatch import Op
from ...graph import list_ops
from ...graph.graph import Graph, bodies_of
from ...graph.node import Node
from .rules.indexing import Shape, gather, within
from .rules.table import Check, NotCompilable, Value

_WRITES = (list_ops.SET_ITEM, list_ops.SCATTER)
_READS = (list_ops.GET_ITEM, list_ops.GATHER, list_ops.STACK, list_ops.CONCAT)


class TensorList(NamedTuple):
    rows: Value

    @property
    def shape(self) -> Shape:
        return self.rows.shape

    @property
    def dtype(self) -> Any:
        return self.rows.dtype


@jax.tree_util.register_static
@dataclass(frozen=True)
class Blank:
    """A list whose elements have no shape yet."""

    origin: Node
    shape: Shape
    dtype: Any


class FirstUse(Exception):
    """A blank list's elements have turned out to have this shape.

    A loop's variables cannot change theirs, so the lowering starts again from the node that made the list.
    """

    def __init__(self, origin: Node, element: Shape) -> None:
        self.origin, self.element = origin, element


def lower(node: Node, inputs: Sequence[Value], element: Shape | None = None) -> Value:
    """`element` is what a FirstUse has said of the list that this node makes."""
    op, first = node.op, inputs[0]
    if op is list_ops.LENGTH:
        return dt.int32.dtype.type(first.shape[0])
    if op is list_ops.FROM_ELEMENTS:
        return _from_elements(node, *inputs, element=element)
    if op is list_ops.FROM_TENSOR:
        shapes.check_min_rank(first.shape, 1, "what a TensorArray takes its elements from")
        return TensorList(jnp.asarray(first))
    rank = int(op in (list_ops.GATHER, list_ops.SCATTER))
    if len(inputs) > 1 and (inputs[1].ndim != rank or inputs[1].dtype.kind not in "iu"):
        raise NotCompilable(f"a TensorArray's index is {inputs[1].dtype} of shape {inputs[1].shape}")
    if op in _WRITES:
        element = inputs[2].shape[op is list_ops.SCATTER :]
        if op is list_ops.SCATTER and inputs[1].shape != inputs[2].shape[:1]:
            raise NotCompilable("a TensorArray is given more or fewer values than indices")
    elif shapes.is_known(node.attrs["element"].dims):
        element = node.attrs["element"].dims
    if isinstance(first, Blank) and element is not None:
        raise FirstUse(first.origin, element)
    if isinstance(first, Blank) or element not in (None, first.shape[1:]):
        raise NotCompilable("the elements of a TensorArray differ in shape, or have none")
    result = _RULES[op](first.rows, *map(jnp.asarray, inputs[1:]))
    return TensorList(result) if op in _WRITES else result


def _from_elements(node: Node, size: Value, *values: Value, element: Shape | None) -> Value:
    if isinstance(size, jax.Array):
        raise NotCompilable("the size of a TensorArray is known only when it runs")
    size, dtype = list_ops.checked_size(size.tolist()), node.attrs["dtype"].dtype
    if len({x.shape for x in values}) > 1:
        raise NotCompilable("the elements of a TensorArray differ in shape")
    if values:
        rows = jnp.zeros((size, *values[0].shape), dtype)
        return TensorList(rows.at[jnp.array(node.attrs["indices"])].set(jnp.stack(values)))
    return Blank(node, (size,), dtype) if element is None else TensorList(jnp.zeros((size, *element), dtype))


def checks(node: Node, inputs: Sequence[Value]) -> Iterator[Check]:
    if node.op in (*_WRITES, list_ops.GET_ITEM, list_ops.GATHER):
        size = inputs[0].shape[0]
        yield from within(inputs[1], 0, size, f"index {{}} is outside a TensorArray of size {size}")


def pull_back(node: Node, inputs: Sequence[Value], g: Value) -> dict[int, Value]:
    """The gradients of a node's inputs, by their positions."""
    if node.op is list_ops.FROM_ELEMENTS:
        return {at: g[index] for at, index in enumerate(node.attrs["indices"], 1)}
    if node.op is list_ops.FROM_TENSOR:
        return {0: g}
    if node.op is list_ops.SET_ITEM and len(g):
        # The index passes through a branch so that XLA reads the row before it clears it, and need not copy the rest.
        index = jnp.asarray(inputs[1])
        row, index = lax.cond(
            index >= 0, lambda: (g[index], index), lambda: (jnp.zeros_like(g[0]), 0 * index)
        )
        return {0: g.at[index].set(0), 2: row}
    gradients = jax.vjp(_RULES[node.op], inputs[0].rows, *map(jnp.asarray, inputs[1:]))[1](g)
    return dict(enumerate(gradients))


def only_written(loop: Sequence[Graph], start: Sequence[Value]) -> set[int]:
    """The positions of the lists among a loop's variables, if its graphs read no element of any of them."""
    positions = {at for at, x in enumerate(start) if isinstance(x, TensorList)}
    versions = {graph.inputs[at] for graph in loop for at in positions}
    for node in (node for graph in loop for node in graph.nodes):
        if not versions.isdisjoint(node.inputs):
            graphs = bodies_of(node.op, node.attrs)
            inner = [each for x in graphs for graph in x.walk(recorded=True) for each in graph.nodes]
            if any(each.op in _READS for each in (node, *inner)):
                return set()
            versions.update(node.outputs)
    return positions


def _set(rows: Value, indices: Value, values: Value) -> Value:
    """JAX refuses any index into no rows, though a loop over none never gets here."""
    return rows.at[indices].set(values) if len(rows) else rows


def _scatter(rows: Value, indices: Value, values: Value) -> Value:
    """Of several values for one index the last is kept, which XLA does not promise."""
    if not len(rows):
        return rows
    order = jnp.arange(len(indices))
    last = jnp.zeros(len(rows), order.dtype).at[indices].max(order)[indices]
    return rows.at[jnp.where(last == order, indices, len(rows))].set(values, mode="drop")


def _concat(rows: Value) -> Value:
    if rows.ndim < 2:
        raise NotCompilable("a TensorArray of scalars cannot be concatenated")
    return lax.collapse(rows, 0, 2)


_RULES: dict[Op, Callable[..., Value]] = {
    list_ops.SET_ITEM: _set,
    list_ops.SCATTER: _scatter,
    list_ops.GET_ITEM: partial(gather, axis=0, batch_dims=0),
    list_ops.GATHER: partial(gather, axis=0, batch_dims=0),
    list_ops.STACK: lambda rows: rows,
    list_ops.CONCAT: _concat,
}
