"""Rules for the ops that make, reshape, join, pad and sort tensors."""

import functools
from typing import Any

from ... import dtypes as dt
from ...core._tensor import Tensor
from ...ops.elementwise.arithmetic import cast
from ...ops.joining import stack
from ...ops.lookup.ranges import arange
from ...ops.lookup.sorting import ALL
from ...ops.shaping import RANK, reshape, shape, size
from ...ops.sizes import size_of
from .writer import RULES, ints, raw, rule, writer

RULES["Shape"] = lambda x, out_type: raw("Shape", x, out_type=out_type)
RULES["Size"] = lambda x, out_type: raw("Size", x, out_type=out_type)
RULES["Reshape"] = lambda x, shape: raw("Reshape", x, ints(shape))
RULES["BroadcastTo"] = lambda x, shape: raw("BroadcastTo", x, ints(shape))
RULES["ExpandDims"] = lambda x, axis: raw("ExpandDims", x, ints(axis))
RULES["Squeeze"] = lambda x, axis: raw("Squeeze", x, squeeze_dims=list(axis or ()))
RULES["Fill"] = lambda value, dims: raw("Fill", ints(dims), value)
RULES["Tile"] = lambda x, multiples: raw("Tile", x, ints(multiples))
RULES["ConcatV2"] = lambda *values, axis: raw("ConcatV2", values, ints(axis)) if values[1:] else values[0]
RULES["Split"] = lambda x, num_split, axis: raw("Split", ints(axis), x, num_split=num_split)
RULES["Pack"] = lambda *values, axis: raw("Pack", values, axis=axis)
RULES["Unpack"] = lambda x, num, axis: raw("Unpack", x, num=num, axis=axis) if num else ()
RULES["Unique"] = lambda x, out_idx: raw("Unique", x, out_idx=out_idx)
RULES["MatrixBandPart"] = lambda x, num_lower, num_upper: raw(
    "MatrixBandPart", x, ints(num_lower), ints(num_upper)
)


@rule("SplitV")
def _split(x: Tensor, sizes: Any, axis: int) -> Any:
    return raw("SplitV", x, ints(sizes), ints(axis), num_split=len(writer().expected))


@rule("Transpose")
def _transpose(x: Tensor, perm: tuple[int, ...] | None) -> Any:
    return raw(
        "Transpose", x, arange(RANK(x))[::-1] if perm is None else ints([at % len(perm) for at in perm])
    )


@rule("Range")
def _range(start: Any, limit: Any, delta: Any, dtype: dt.DType) -> Any:
    return raw("Range", *(ints(number, dtype) for number in (start, limit, delta)))


@rule("OneHot")
def _one_hot(indices: Tensor, on: Tensor, off: Tensor, depth: Any, axis: int) -> Any:
    if axis < -1:
        axis += len(indices.shape) + 1
    return raw("OneHot", cast(indices, dt.int64), ints(depth), on, off, axis=axis)


@rule("TileGrad")
def _untile(g: Tensor, shape: Any, multiples: Any) -> Tensor:
    """Each axis is cut into its copies and what they hold, and the copies are summed."""
    sizes = reshape(stack([ints(multiples), ints(shape)], 1), (-1,))
    return raw("Sum", reshape(g, sizes), arange(0, size(sizes), 2))


def _pad(op_type: str, x: Tensor, *value: Tensor, before: Any, after: Any, **mode: str) -> Any:
    return raw(op_type, x, stack([ints(before), ints(after)], 1), *value, **mode)


RULES.update({name: functools.partial(_pad, name) for name in ("Pad", "PadV2", "MirrorPad", "MirrorPadGrad")})


@rule("PadGrad")
def _crop(g: Tensor, before: Any, after: Any) -> Any:
    return raw("Slice", g, start := ints(before), shape(g) - start - ints(after))


@rule("ArgSort")
def _arg_sort(x: Tensor, k: Any, descending: bool) -> Any:
    """TensorFlow only finds the largest values. Inverting an integer's bits reverses the order and cannot overflow."""
    if not descending:
        x = raw("Invert", x, like=x._spec) if x.dtype.is_integer else -x
    (positions,) = writer().expected
    count = size_of(x, -1) if type(k) is int and k == ALL else k
    return raw("TopKV2", x, ints(count), like=[positions.with_dtype(x.dtype), positions])[1]
