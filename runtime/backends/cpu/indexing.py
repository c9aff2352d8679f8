"""Taking elements by index, and adding gradients back where they were taken."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core._tensor import spec_of
from ...core.opdef import Array
from ...core.registry import kernel_of
from ...errors import InvalidArgumentError
from ...ops.lookup.gathering import GATHER, GATHER_GRAD, ONE_HOT, gather_axes, gathered
from ...ops.lookup.indexing import (
    ADVANCED_INDEX,
    ADVANCED_INDEX_GRAD,
    STRIDED_SLICE,
    STRIDED_SLICE_GRAD,
    Pattern,
    numpy_index,
)
from ...ops.lookup.slice_gradients import ADD_SLICES, unpack_slices
from .summation import GROUP, add_rows, widened

_FEW_TERMS = 256

Shape = tuple[int, ...]
Rows = tuple[Array, Array]
"""Row numbers, and a matrix with a row of values for each. They refer to the target seen as a matrix of that width."""


@kernel_of(STRIDED_SLICE)
def _slice(x: Array, pattern: Pattern, bounds: Shape) -> Any:
    result = x[numpy_index(pattern, bounds)]
    if result.ndim > shapes.MAX_RANK:
        raise ValueError
    return result


@kernel_of(STRIDED_SLICE_GRAD)
def _unslice(g: Array, shape: Shape, pattern: Pattern, bounds: Shape) -> Array:
    result, index = np.zeros(shape, g.dtype), numpy_index(pattern, bounds)
    if result[index].shape != g.shape:
        raise ValueError
    result[index] = g
    return result


@kernel_of(ADVANCED_INDEX)
def _pick(x: Array, *indices: Array, pattern: Pattern, bounds: Shape) -> Any:
    try:
        return x[numpy_index(pattern, bounds, indices)]
    except IndexError as error:
        raise InvalidArgumentError(f"{error}".strip()) from None


def _coordinates(shape: Shape) -> list[Array]:
    """For each axis, a view of that shape that holds each element's position along the axis."""
    return [np.broadcast_to(positions, shape) for positions in np.indices(shape, sparse=True)]


def _picked_rows(
    g: Array,
    indices: Sequence[Array],
    shape: Shape,
    coordinates: Callable[[Shape], list[Array]],
    pattern: Pattern,
    bounds: Shape,
) -> Rows:
    """The axes that the index leaves whole at the end make up a row."""
    while pattern[-1:] == ("::",) and "..." not in pattern:
        pattern = pattern[:-1]
    masked = sum(index.ndim - 1 for index in indices if index.dtype == bool)
    taken = len(shape) if "..." in pattern else len(pattern) - pattern.count("None") + masked
    lead = shape[:taken]
    if not lead:  # Only scalar masks, each of which takes the whole tensor once or not at all.
        return np.zeros(g.size // max(math.prod(shape), 1), np.intp), g.reshape(-1, max(math.prod(shape), 1))
    picked = [_pick(along, *indices, pattern=pattern, bounds=bounds) for along in coordinates(lead)]
    if picked[0].shape + shape[taken:] != g.shape:
        raise InvalidArgumentError(f"the index takes shape {picked[0].shape + shape[taken:]}, got {g.shape}")
    rows = np.ravel(np.ravel_multi_index(picked, lead)) if picked[0].size else np.zeros(0, np.intp)
    return rows, g.reshape(len(rows), math.prod(shape[taken:]))


@kernel_of(ADVANCED_INDEX_GRAD)
def _unpick(g: Array, *indices: Array, shape: Shape, **attrs: Any) -> Array:
    result = np.zeros(shape, g.dtype)
    if g.size > _FEW_TERMS or g.itemsize == 2:
        return add_rows(result, *_picked_rows(g, indices, shape, _coordinates, **attrs))
    _pick(result, *indices, **attrs)  # For its message, if an index is out of range.
    np.add.at(result, numpy_index(arrays=indices, **attrs), g)
    return result


def _check_range(indices: Array, size: int) -> None:
    # Seen as unsigned, a negative index is above any size, so one pass checks both ends.
    limit = min(size, 1 << (8 * indices.itemsize - 1))
    if indices.size and np.maximum.reduce(indices.view(f"u{indices.itemsize}"), None) >= limit:
        at = tuple(np.argwhere((indices < 0) | (indices >= size))[0].tolist())
        raise InvalidArgumentError(f"indices{list(at) or ''} = {indices[at]} is not in [0, {size})")


def _row_numbers(shape: Shape, indices: Array, at: int, batch: int) -> Array:
    """What the indices pick when the axes up to `at` are flattened into one."""
    _check_range(indices, shape[at])
    batches, between = math.prod(shape[:batch]), math.prod(shape[batch:at])
    starts = np.arange(batches * between).reshape(batches, between, 1) * shape[at]
    return (starts + indices.reshape(batches, 1, math.prod(indices.shape[batch:]))).ravel()


@kernel_of(GATHER)
def _gather(params: Array, indices: Array, axis: int | None, batch_dims: int) -> Any:
    at, batch = gather_axes(params.shape, indices.shape, axis, batch_dims)
    if not batch and params.size and params.ndim + indices.ndim <= shapes.MAX_RANK:
        _check_range(indices, params.shape[at])
        if params.flags.c_contiguous:
            return params.take(indices, at)
        return params[(slice(None),) * at + (indices,)]  # `take` would first copy the whole array.
    shape = gathered(spec_of(params), spec_of(indices), axis, batch_dims).shape
    table = params.reshape(math.prod(params.shape[: at + 1]), math.prod(params.shape[at + 1 :]))
    return table[_row_numbers(params.shape, indices, at, batch)].reshape(shape)


def _gathered_rows(g: Array, indices: Array, shape: Shape, axis: int | None, batch_dims: int) -> Rows:
    at, batch = gather_axes(shape, indices.shape, axis, batch_dims)
    if g.shape != shape[:at] + indices.shape[batch:] + shape[at + 1 :]:
        raise ValueError
    rows = _row_numbers(shape, indices, at, batch)
    return rows, g.reshape(len(rows), math.prod(shape[at + 1 :]))


@kernel_of(GATHER_GRAD)
def _scatter(g: Array, indices: Array, shape: Shape, **attrs: Any) -> Array:
    return add_rows(np.zeros(shape, g.dtype), *_gathered_rows(g, indices, shape, **attrs))


@kernel_of(ADD_SLICES)
def _add_slices(*inputs: Array, shape: Shape, slices: Sequence[Any]) -> Array:
    dtype, coordinates = inputs[0].dtype, functools.cache(_coordinates)
    views: list[tuple[Any, Array]] = []
    rows_by_width: dict[int, list[Rows]] = defaultdict(list)
    for op, g, indices, attrs in unpack_slices(inputs, slices):
        if g.dtype != dtype or dt.kind_of(dtype) not in "fc":
            raise ValueError
        if op is STRIDED_SLICE:
            views.append((numpy_index(**attrs), g))
            continue
        if op is GATHER:
            rows = _gathered_rows(g, indices[0], shape, **attrs)
        else:
            rows = _picked_rows(g, indices, shape, coordinates, **attrs)
        rows_by_width[rows[1].shape[1]].append(rows)
    whole = views and views[0][0] == () and views[0][1].shape == shape
    result = views.pop(0)[1].copy() if whole else np.zeros(shape, dtype)
    if len(views) > GROUP or dtype.itemsize == 2:  # The slices may all overlap, and a narrow sum would drift.
        result = widened(result)
    for index, g in views:
        if result[index].shape != g.shape:
            raise ValueError
        result[index] += g
    for group in rows_by_width.values():
        add_rows(result, *map(np.concatenate, zip(*group, strict=True)))
    return result.astype(dtype, copy=False)


@kernel_of(ONE_HOT)
def _one_hot(indices: Array, on: Array, off: Array, depth: int, axis: int) -> Array:
    flat = indices.ravel()
    result = np.full((flat.size, depth), off)
    (inside,) = ((flat >= 0) & (flat < depth)).nonzero()
    result[inside, flat[inside]] = on
    result = result.reshape(*indices.shape, depth)
    return result if axis == -1 else np.moveaxis(result, -1, axis)
