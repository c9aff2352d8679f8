"""Rules for taking parts of a tensor, and for putting their gradients back."""

import functools
from collections.abc import Sequence
from typing import Any

from ... import dtypes as dt
from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...ops.creation import zeros_like
from ...ops.elementwise.arithmetic import add, add_n, cast
from ...ops.elementwise.selection import SELECT, WHERE
from ...ops.joining import stack, unstack
from ...ops.lookup.coordinates import GATHER_ND, SCATTER_ND
from ...ops.lookup.gathering import GATHER
from ...ops.lookup.indexing import ADVANCED_INDEX, Pattern, numpy_index
from ...ops.lookup.ranges import arange
from ...ops.lookup.slice_gradients import _TRANSPOSES, unpack_slices
from ...ops.product import reduce_prod
from ...ops.shaping import reshape, transpose
from ...ops.sizes import rank_of, size_of
from .writer import RULES, ints, raw, rule

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_WHOLE = slice(None)


def _strides(pattern: Pattern, bounds: Sequence[Any]) -> tuple[list[Tensor], dict[str, int]]:
    """The beginnings, ends and steps, and the masks whose bits say which entries mean something else."""
    rows, masks = [], dict.fromkeys(_MASKS, 0)
    for at, entry in enumerate(numpy_index(pattern, bounds) or (...,)):
        if isinstance(entry, slice):
            flags = {"begin_mask": entry.start is None, "end_mask": entry.stop is None}
            given = (entry.start, entry.stop, entry.step)
            rows.append([default if n is None else n for n, default in zip(given, (0, 0, 1), strict=True)])
        elif entry is None or entry is ...:
            flags = {"new_axis_mask" if entry is None else "ellipsis_mask": True}
            rows.append([0, 0, 1])
        else:
            flags = {"shrink_axis_mask": True}
            rows.append([entry, entry + 1, 1])
        for name, flag in flags.items():
            masks[name] |= flag << at
    # Python's slices take bounds of any size.
    clamped = [[max(-(2**62), min(n, 2**62)) if type(n) is int else n for n in row] for row in rows]
    return [ints(column, dt.int64) for column in zip(*clamped, strict=True)], masks


@rule("StridedSlice")
def _slice(x: Tensor, pattern: Pattern, bounds: Sequence[Any]) -> Any:
    vectors, masks = _strides(pattern, bounds)
    return raw("StridedSlice", x, *vectors, **masks)


@rule("StridedSliceGrad")
def _unslice(g: Tensor, shape: Any, pattern: Pattern, bounds: Sequence[Any]) -> Any:
    vectors, masks = _strides(pattern, bounds)
    return raw("StridedSliceGrad", ints(shape, dt.int64), *vectors, g, **masks)


@rule("AdvancedIndex")
def _pick(x: Tensor, *arrays: Tensor, pattern: Pattern, bounds: Sequence[Any]) -> Tensor:
    """Slices first, then moves the axes that arrays pick from to the front, gathers, and moves the result back."""
    rank, entries = rank_of(x, "exporting AdvancedIndex"), numpy_index(pattern, bounds, arrays)
    widths = [
        rank_of(entry, "exporting AdvancedIndex")
        if word == "@" and entry.dtype.is_bool
        else word not in ("...", "None")
        for word, entry in zip(pattern, entries, strict=True)
    ]
    plain: list[Any] = []
    picks: dict[int, Tensor] = {}
    for word, entry, width in zip(pattern, entries, widths, strict=True):
        if word == "...":
            plain += [_WHOLE] * (rank - sum(widths))
        elif word not in ("@", "#"):
            plain.append(entry)
        else:
            is_mask = word == "@" and entry.dtype.is_bool  # A scalar one picks from a new axis.
            columns = unstack(WHERE(entry if width else entry[None]), width or 1, 1) if is_mask else [entry]
            for column in columns:
                picks[len(plain)] = ints(column, dt.int64)
                plain.append(_WHOLE if width else None)
    x = x[tuple(plain)]
    kept = [axis for axis in range(len(x.shape)) if axis not in picks]
    zero = functools.reduce(add, map(zeros_like, picks.values()))
    places = [SELECT(at < 0, at + cast(size_of(x, axis), dt.int64), at) + zero for axis, at in picks.items()]
    y = GATHER_ND(transpose(x, [*picks, *kept]), stack(places, -1))
    picking = [at for at, word in enumerate(pattern) if word in ("@", "#")]
    if picking[-1] - picking[0] >= len(picking) or not (first := min(picks)):
        return y
    count = rank_of(zero, "exporting AdvancedIndex")
    return transpose(
        y, [*range(count, count + first), *range(count), *range(count + first, count + len(kept))]
    )


@rule("GatherV2")
def _gather(params: Tensor, indices: Tensor, axis: int | None, batch_dims: int) -> Any:
    if batch_dims < 0:
        batch_dims += rank_of(indices, "exporting GatherV2")
    return raw("GatherV2", params, indices, ints(batch_dims if axis is None else axis), batch_dims=batch_dims)


def _put_back(take: Op, g: Tensor, *indices: Tensor, shape: Any, **attrs: Any) -> Tensor:
    """Taking from the elements' own positions tells where each gradient goes."""
    count = reduce_prod(ints(shape, dt.int64))
    places = take(reshape(arange(count), shape), *indices, **attrs)
    return reshape(SCATTER_ND(reshape(places, (-1, 1)), reshape(g, (-1,)), shape=(count,)), shape)


RULES["GatherGrad"] = functools.partial(_put_back, GATHER)
RULES["AdvancedIndexGrad"] = functools.partial(_put_back, ADVANCED_INDEX)


@rule("AddSlices")
def _add_slices(*inputs: Tensor, shape: Any, slices: Sequence[Any]) -> Tensor:
    parts = unpack_slices(inputs, slices)
    return add_n([_TRANSPOSES[op](g, *indices, shape=shape, **attrs) for op, g, indices, attrs in parts])


@rule("ScatterNd")
def _scatter(indices: Tensor, updates: Tensor, shape: Any) -> Any:
    """TensorFlow's op wants a list of coordinates, even for one."""
    return raw("ScatterNd", indices[None], updates[None], ints(shape, indices.dtype))


def _write_at(op_type: str, tensor: Tensor, indices: Tensor, updates: Tensor) -> Any:
    return raw(op_type, tensor, indices[None], updates[None])


RULES.update(
    {
        f"TensorScatter{how}": functools.partial(_write_at, f"TensorScatter{how}")
        for how in ("Update", "Max", "Min")
    }
)


@rule("Where")
def _where(condition: Tensor) -> Any:
    """TensorFlow's op takes no scalar."""
    if condition._dims != ():
        return raw("Where", condition)
    return WHERE(condition[None])[:, :0]
