"""Slices, masks, repetitions and grids, all composed of other ops."""

import builtins
from typing import Any

from .. import dtypes as dt
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, convert_together, static
from ..errors import InvalidArgumentError
from .creation import ones_like
from .elementwise.arithmetic import cast
from .elementwise.selection import SELECT, maximum
from .extremes import reduce_max
from .lookup.coordinates import SCATTER_ND
from .lookup.gathering import gather
from .lookup.ranges import arange
from .reduction import cumsum, reduce_sum
from .shaping import broadcast_to, expand_dims, reshape
from .sizes import as_size, as_sizes, axis_of, rank_of, size_of, sizes_of

_WHOLE = builtins.slice(None)


def slice(input_: TensorLike, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """`size[i]` elements from `begin[i]` along each axis. A size of -1 takes the rest."""
    x, starts, counts = convert_to_tensor(input_), as_sizes(begin), as_sizes(size)
    if len(starts) != len(counts) or x.shape.rank not in (None, len(starts)):
        raise InvalidArgumentError(f"slice: begin and size need one number for each axis of shape {x.shape}")
    index, shape = [], []
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True)):
        whole = size_of(x, axis)
        if isinstance(count, Tensor):
            count = SELECT(count == -1, whole - start, count)
        elif count == -1:
            count = whole - start
        if any(type(n) is int and n < 0 for n in (start, count, whole - start - count)):
            raise InvalidArgumentError(
                f"slice: {counts[axis]} elements from {start} do not fit axis {axis} of shape {x.shape}"
            )
        index.append(builtins.slice(start, start + count))
        shape.append(count)
    # Python's slices stop at the end without complaint. The reshape does not, and it tells a trace the sizes.
    part = x[tuple(index)]
    return part if part.shape.is_fully_defined() else reshape(part, shape, name)


def reverse(tensor: TensorLike, axis: Any, name: str | None = None) -> Tensor:
    x = convert_to_tensor(tensor)
    axes = [axis_of(x, one, "reverse") for one in as_sizes(axis)]
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"reverse: axis {axis} names an axis of shape {x.shape} twice")
    steps = [-1 if at in axes else None for at in range(rank_of(x, "reverse"))]
    return x[tuple(builtins.slice(None, None, step) for step in steps)]


def roll(input: TensorLike, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Moves elements toward higher positions. Those that pass the end come back at the start."""
    x, shifts, axes = convert_to_tensor(input), as_sizes(shift), as_sizes(axis)
    if len(shifts) != len(axes):
        raise InvalidArgumentError(f"roll: takes one shift for each axis, got {len(shifts)} for {len(axes)}")
    for by, along in zip(shifts, axes, strict=True):
        size = size_of(x, at := axis_of(x, along, "roll"))
        x = gather(x, (arange(size) - by) % maximum(size, 1), axis=at, name=name)
    return x


def repeat(input: TensorLike, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Each element along an axis, or of the flattened input, as often as one number or its own says."""
    x = convert_to_tensor(input)
    x = reshape(x, (-1,)) if axis is None or x._dims == () else x
    at, counts = axis_of(x, axis or 0, "repeat"), static(repeats)
    if isinstance(counts, tuple) and len(counts) == 1:
        (counts,) = counts
    if any(type(n) is int and n < 0 for n in (counts if isinstance(counts, tuple) else [counts])):
        raise InvalidArgumentError(f"repeat: repeats cannot be negative, got {counts}")
    sizes = sizes_of(x, "repeat")
    before, size, after = sizes[:at], sizes[at], sizes[at + 1 :]
    if type(counts) is int or (isinstance(counts, Tensor) and counts._dims == ()):
        copies = broadcast_to(expand_dims(x, at + 1), (*before, size, counts, *after))
        return reshape(copies, (*before, size * as_size(counts), *after), name)
    each = broadcast_to(convert_to_tensor(counts, dtype_hint=dt.int32), (size,))
    known = isinstance(counts, tuple) and all(type(n) is int for n in counts)
    length = sum(counts) if known else reduce_sum(each)
    # An output's source is the number of runs that have ended by its position.
    ends = SCATTER_ND(expand_dims(cumsum(each), -1), ones_like(each), shape=static((length + 1,)))
    return gather(x, cumsum(ends)[:-1], axis=at, name=name)


def boolean_mask(
    tensor: TensorLike, mask: TensorLike, axis: int | None = None, name: str | None = None
) -> Tensor:
    """The slices where `mask` holds. Its axes, which start at `axis`, become one."""
    x, chosen = convert_to_tensor(tensor), cast(mask, dt.bool)
    rank_of(chosen, "boolean_mask", 1)
    return x[(*[_WHOLE] * (axis_of(x, axis, "boolean_mask") if static(axis) else 0), chosen)]


def sequence_mask(
    lengths: TensorLike, maxlen: Any = None, dtype: dt.DTypeLike = dt.bool, name: str | None = None
) -> Tensor:
    """Holds at the first `lengths[...]` positions of a new last axis, which by default fits the longest."""
    ends = cast(lengths, dt.int64)
    width = maximum(reduce_max(ends), 0) if maxlen is None else maxlen
    return cast(arange(width, dtype=dt.int64) < expand_dims(ends, -1), dtype, name)


def linspace(start: TensorLike, stop: TensorLike, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values along a new axis, with both ends exact. Integers give float64."""
    first, last = convert_together(start, stop)
    if first.dtype.is_integer:
        first, last = cast(first, dt.float64), cast(last, dt.float64)
    if type(count := as_size(num)) is int and count < 0:
        raise InvalidArgumentError(f"linspace: num cannot be negative, got {count}")
    span = expand_dims(last - first, axis)
    at = axis_of(span, axis, "linspace")
    steps = arange(count)[(..., *[None] * (len(span.shape) - at - 1))]
    # The ends are first broadcast against each other, so that the new axis is the same one in both.
    shape = sizes_of(span, "linspace")
    first, last = (expand_dims(broadcast_to(x, shape[:at] + shape[at + 1 :]), at) for x in (first, last))
    gaps = maximum(count - 1, 1)
    return SELECT(
        steps == gaps, last, first + span / cast(gaps, span.dtype) * cast(steps, span.dtype), name=name
    )


def meshgrid(*args: TensorLike, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """For each vector, its values repeated over a grid. With "xy" the first two axes are swapped, as in images."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    vectors, axes = [reshape(x, (-1,)) for x in args], list(range(len(args)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [size_of(vectors[at], 0) for at in axes]
    return [
        broadcast_to(x[tuple(_WHOLE if other == at else None for other in axes)], shape)
        for at, x in enumerate(vectors)
    ]
