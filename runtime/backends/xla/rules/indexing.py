"""Lowerings of the ops that read or write by index. XLA would clamp one that is out of range, so each is checked."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....ops.lookup.gathering import GATHER, gather_axes
from ....ops.lookup.indexing import numpy_index
from ....ops.lookup.slice_gradients import unpack_slices
from ....ops.lookup.sorting import ALL
from .table import Check, Value, checks, first_where, lowers, transposed

Shape = tuple[int, ...]


def within(indices: Value, low: int, size: int, message: str) -> Iterator[Check]:
    """`message` has a gap for the first index that is not."""
    if indices.size:
        wide = indices.astype(np.int64)
        bad = (wide < low) | (wide >= size)
        yield Check(bad.any(), lambda index: message.format(int(index)), [first_where(bad, wide)])


def _index(pattern: tuple[str, ...], bounds: Any, indices: Any) -> Any:
    """JAX does an index's arithmetic in its own dtype, which a size may not fit."""
    return numpy_index(pattern, bounds, [x if x.dtype == bool else x.astype(np.int64) for x in indices])


@lowers("StridedSlice", "AdvancedIndex", moves=True, shaped=True)
def _pick(specs: Any, x: Value, *indices: Value, pattern: tuple[str, ...], bounds: Any) -> Value:
    if not x.size:  # JAX refuses any index into no rows, though a loop over none never gets here.
        return jnp.zeros(tuple(specs[0].shape), x.dtype)
    return x[_index(pattern, bounds, indices)]


@lowers("StridedSliceGrad", "AdvancedIndexGrad")
def _unpick(g: Value, *indices: Value, shape: Shape, pattern: tuple[str, ...], bounds: Any) -> Value:
    return transposed(lambda x: x[_index(pattern, bounds, indices)], shape, g)


@checks("StridedSlice", "AdvancedIndex", "StridedSliceGrad", "AdvancedIndexGrad")
def _picks_inside(
    x: Value, *indices: Value, pattern: tuple[str, ...], bounds: Any, shape: Shape | None = None
) -> Iterator[Check]:
    shape, axis = x.shape if shape is None else shape, 0
    entries = numpy_index(pattern, bounds, indices)
    widths = [
        entry.ndim if word == "@" and entry.dtype == bool else word not in ("...", "None")
        for word, entry in zip(pattern, entries, strict=True)
    ]
    for word, entry, width in zip(pattern, entries, widths, strict=True):
        if word in "#@" and not isinstance(entry, int) and entry.dtype != bool:
            message = f"index {{}} is out of range for axis {axis} of shape {shape}"
            yield from within(entry, -shape[axis], shape[axis], message)
        axis += len(shape) - sum(widths) if word == "..." else width


@lowers("GatherV2", moves=True)
def gather(params: Value, indices: Value, axis: int | None, batch_dims: int) -> Value:
    at, batch = gather_axes(params.shape, indices.shape, axis, batch_dims)
    if not params.size:
        return jnp.zeros(params.shape[:at] + indices.shape[batch:] + params.shape[at + 1 :], params.dtype)
    take = functools.partial(jnp.take, axis=at - batch, mode="clip")
    for _ in range(batch):
        take = jax.vmap(take)
    return take(params, indices)


@lowers("GatherGrad")
def _ungather(g: Value, indices: Value, /, *, shape: Shape, **attrs: Any) -> Value:
    return transposed(lambda params: gather(params, indices, **attrs), shape, g)


@checks("GatherV2", "GatherGrad")
def _gathers_inside(
    x: Value, indices: Value, /, *, shape: Shape | None = None, **attrs: Any
) -> Iterator[Check]:
    shape = x.shape if shape is None else shape
    size = shape[gather_axes(shape, indices.shape, **attrs)[0]]
    return within(indices, 0, size, f"index {{}} is not in [0, {size})")


@lowers("AddSlices")
def _add_slices(*inputs: Value, slices: Any, **whole: Any) -> Value:
    """`whole` holds the shape of the tensor that was sliced."""
    total = None
    for op, g, indices, attrs in unpack_slices(inputs, slices):
        if total is None and attrs.get("pattern") == ():
            total = g
        elif total is not None and (index := _late_index(op, total, indices, attrs)) is not None:
            total = total.at[index].add(g)
        else:
            padded = (_ungather if op is GATHER else _unpick)(g, *indices, **attrs, **whole)
            total = padded if total is None else total + padded
    return total


def _late_index(op: Any, x: Value, indices: Any, attrs: dict[str, Any]) -> Any:
    """Where the op reads, if only the device knows. A loop's turn then adds in place, in the time of one row."""
    if op is GATHER:
        axis, batch = gather_axes(x.shape, indices[0].shape, **attrs)
        index = None if batch else (*[slice(None)] * axis, indices[0].astype(np.int64))
    else:
        index = _index(attrs["pattern"], attrs["bounds"], indices)
    return index if x.size and any(isinstance(each, jax.Array) for each in jax.tree.leaves(index)) else None


@checks("AddSlices")
def _slices_inside(*inputs: Value, slices: Any, **whole: Any) -> Iterator[Check]:
    for op, g, indices, attrs in unpack_slices(inputs, slices):
        yield from (_gathers_inside if op is GATHER else _picks_inside)(g, *indices, **attrs, **whole)


@lowers("OneHot", moves=True)
def _one_hot(indices: Value, on: Value, off: Value, depth: int, axis: int) -> Value:
    return jnp.moveaxis(
        jnp.where(indices[..., None].astype(np.int64) == jnp.arange(depth), on, off), -1, axis
    )


@lowers("ArgSort")
def _arg_sort(x: Value, k: int, descending: bool) -> Value:
    return jnp.argsort(x, stable=True, descending=descending)[..., : None if k == ALL else k]


def _rows(x: Value, indices: Value) -> tuple[Value, Value]:
    """`x` with the axes that the coordinates name as one, and each position's row in that."""
    lead, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    strides = np.array([math.prod(lead[at + 1 :]) for at in range(len(lead))], np.int64)
    return x.reshape(math.prod(lead), *rest), (indices * strides).sum(-1)


@lowers("GatherNd", moves=True)
def _gather_nd(params: Value, indices: Value) -> Value:
    return gather(*_rows(params, indices), 0, 0)


def _scatter(method: str, tensor: Value, indices: Value, updates: Value) -> Value:
    table, rows = _rows(tensor, indices)
    return getattr(table.at[rows], method)(updates).reshape(tensor.shape)


@lowers("ScatterNd")
def _scatter_nd(indices: Value, updates: Value, shape: Shape) -> Value:
    return _scatter(
        "max" if updates.dtype == bool else "add", jnp.zeros(shape, updates.dtype), indices, updates
    )


lowers("TensorScatterUpdate", moves=True)(functools.partial(_scatter, "set"))
lowers("TensorScatterMax")(functools.partial(_scatter, "max"))
lowers("TensorScatterMin")(functools.partial(_scatter, "min"))


def _coordinates_inside(indices: Value, shape: Shape) -> Iterator[Check]:
    for axis in range(indices.shape[-1]):
        yield from within(
            indices[..., axis], 0, shape[axis], f"{{}} on axis {axis} does not index into shape {shape}"
        )


checks("ScatterNd")(lambda indices, updates, shape: _coordinates_inside(indices, shape))
checks("GatherNd", "TensorScatterUpdate", "TensorScatterMax", "TensorScatterMin")(
    lambda x, indices, *updates: _coordinates_inside(indices, x.shape)
)
