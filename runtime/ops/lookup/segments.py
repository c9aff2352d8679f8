"""Reductions over the rows that share a segment id. A row whose id is negative is left out."""

import math
from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static
from ..creation import fill, ones_like
from ..elementwise.arithmetic import cast, realdiv, sqrt
from ..elementwise.selection import SELECT, maximum
from ..extremes import reduce_max
from ..shaping import expand_dims
from ..sizes import rank_of, sizes_of
from .coordinates import SCATTER_MAX, SCATTER_MIN, SCATTER_ND


def _like_rows(values: Tensor, data: Tensor) -> Tensor:
    """One value for each row, with the axes that let it broadcast against the rows."""
    return values[(..., *[None] * (len(data.shape) - len(values.shape)))]


def _arguments(data: Tensor, segment_ids: TensorLike, count: Any, neutral: Any) -> tuple[Tensor, Tensor, Any]:
    """A scatter's indices, updates and shape. A row that is left out adds `neutral` to the first segment."""
    ids = convert_to_tensor(segment_ids, dtype_hint=dt.int32)
    depth = rank_of(ids, "a segment reduction")
    row = sizes_of(data, "a segment reduction", depth)[depth:]
    shapes.merge(data.shape[:depth], ids._dims, "the first axes of data and the shape of segment_ids")
    rows = SELECT(_like_rows(ids >= 0, data), data, neutral)
    return expand_dims(maximum(ids, 0), -1), rows, static((count, *row))


def unsorted_segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    indices, rows, shape = _arguments(convert_to_tensor(data), segment_ids, num_segments, 0)
    return SCATTER_ND(indices, rows, shape=shape, name=name)


def _counts(segment_ids: TensorLike, num_segments: Any, like: Tensor) -> Tensor:
    ids = convert_to_tensor(segment_ids, dtype_hint=dt.int32)
    return _like_rows(unsorted_segment_sum(ones_like(ids, dt.int64), ids, num_segments), like)


def unsorted_segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """An empty segment gives 0."""
    sums = unsorted_segment_sum(data, segment_ids, num_segments)
    return sums / cast(maximum(_counts(segment_ids, num_segments, sums), 1), sums.dtype)


def unsorted_segment_sqrt_n(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Each sum over the square root of its number of rows."""
    sums = unsorted_segment_sum(data, segment_ids, num_segments)
    counts = cast(maximum(_counts(segment_ids, num_segments, sums), 1), sums.dtype)
    return realdiv(sums, sqrt(counts), name=name)


def _extreme(op: Op, x: Tensor, segment_ids: TensorLike, count: Any, start: Any, name: str | None) -> Tensor:
    neutral = convert_to_tensor(start, x.dtype)
    indices, rows, shape = _arguments(x, segment_ids, count, neutral)
    return op(fill(shape, neutral), indices, rows, name=name)


def unsorted_segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """An empty segment gives the dtype's lowest value."""
    x = convert_to_tensor(data)
    return _extreme(SCATTER_MAX, x, segment_ids, num_segments, x.dtype.min, name)


def unsorted_segment_min(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """An empty segment gives the dtype's highest value."""
    x = convert_to_tensor(data)
    return _extreme(SCATTER_MIN, x, segment_ids, num_segments, x.dtype.max, name)


def _count(segment_ids: TensorLike) -> Tensor:
    return maximum(reduce_max(convert_to_tensor(segment_ids, dtype_hint=dt.int32)), -1) + 1


def segment_sum(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Has a row for each id up to the largest. An empty segment gives 0."""
    return unsorted_segment_sum(data, segment_ids, _count(segment_ids), name)


def segment_mean(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(data)
    return cast(unsorted_segment_mean(x, segment_ids, _count(segment_ids)), x.dtype, name)


def _extreme_or_zero(op: Op, data: TensorLike, segment_ids: TensorLike, name: str | None) -> Tensor:
    x, count = convert_to_tensor(data), _count(segment_ids)
    lowest, highest = (-math.inf, math.inf) if x.dtype.is_floating else (x.dtype.min, x.dtype.max)
    result = _extreme(op, x, segment_ids, count, lowest if op is SCATTER_MAX else highest, None)
    return SELECT(_counts(segment_ids, count, result) > 0, result, 0, name=name)


def segment_max(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    return _extreme_or_zero(SCATTER_MAX, data, segment_ids, name)


def segment_min(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    return _extreme_or_zero(SCATTER_MIN, data, segment_ids, name)
