"""Joining tensors along an axis, and taking them apart."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Operand, Tensor, spec_of
from ..core.conversion import TensorLike, convert_to_tensor, is_symbolic, static
from ..core.opdef import Array
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec
from .families import alike, linear
from .shaping import expanded


def _resized(x: TensorSpec, axis: int, size: int | None) -> TensorSpec:
    if x.dims is None:
        return x
    at = shapes.normalize_axis(axis, x.dims)
    return x.with_dims((*x.dims[:at], size, *x.dims[at + 1 :]))


def _size(x: TensorSpec, axis: int) -> int | None:
    return None if x.dims is None else x.dims[shapes.normalize_axis(axis, x.dims)]


def concatenated(*values: TensorSpec, axis: int) -> TensorSpec:
    sizes = [_size(value, axis) for value in values]
    try:
        rest = alike(*[_resized(value, axis, None) for value in values])
    except InvalidArgumentError:
        if not values:
            raise
        got = ", ".join(str(value.dims) for value in values)
        raise InvalidArgumentError(f"shapes may differ only along axis {axis}, got {got}") from None
    return _resized(rest, axis, None if None in sizes else sum(filter(None, sizes)))


def _unconcat(op: Record, g: Tensor) -> Any:
    axis = op.attrs["axis"]
    return SPLIT_V(g, sizes=static([op.shape(at)[axis] for at in range(len(op.needs))]), axis=axis)


CONCAT = linear(
    "ConcatV2",
    cost=costs.COPY,
    inputs={"*values": "T"},
    attrs={"axis": attr.ints()},
    infer=concatenated,
    transpose=_unconcat,
    kernel_checks_shapes=True,
)


def concat(values: Sequence[TensorLike], axis: int, name: str | None = None) -> Tensor:
    return CONCAT(*([values] if isinstance(values, Operand) else values), axis=static(axis), name=name)


def _equal_sections(x: TensorSpec, num_split: int, axis: int) -> list[TensorSpec]:
    size = _size(x, axis)
    if type(num_split) is not int or num_split < 1 or (size or 0) % num_split:
        raise InvalidArgumentError(f"cannot split axis {axis} of shape {x.dims} into {num_split} equal parts")
    return [_resized(x, axis, None if size is None else size // num_split)] * num_split


def _given_sections(x: TensorSpec, sizes: tuple[Any, ...] | None, axis: int) -> list[TensorSpec]:
    if sizes is None:
        raise InvalidArgumentError("the number of parts must be known when tracing; pass num")
    if (
        not sizes
        or sizes.count(-1) > 1
        or any(n is not None and (type(n) is not int or n < -1) for n in sizes)
    ):
        raise InvalidArgumentError(f"sizes must be whole numbers, of which one may be -1, got {sizes}")
    whole, rest = _size(x, axis), None
    if whole is not None and None not in sizes:
        rest = whole - sum(size for size in sizes if size != -1)
        if rest < 0 or (rest and -1 not in sizes):
            raise InvalidArgumentError(f"sizes {sizes} do not add up to axis {axis} of shape {x.dims}")
    return [_resized(x, axis, rest if size == -1 else size) for size in sizes]


def _cut(x: Array, sections: list[TensorSpec], axis: int) -> list[Array]:
    lead = (slice(None),) * (axis % x.ndim)
    ends = itertools.accumulate((section.shape[axis] for section in sections), initial=0)
    return [x[(*lead, slice(start, stop))] for start, stop in itertools.pairwise(ends)]


def _splitter(name: str, infer: Any, **attrs: attr.Attr) -> Op:
    return linear(
        name,
        cost=costs.COPY,
        attrs={**attrs, "axis": attr.ints(0)},
        multiple=True,
        kernel=lambda x, **attrs: _cut(x, infer(spec_of(x), **attrs), attrs["axis"]),
        infer=infer,
        transpose=lambda op, *gradients: CONCAT(*gradients, axis=op.attrs["axis"]),
        kernel_checks_shapes=True,
    )


SPLIT = _splitter("Split", _equal_sections, num_split=attr.output_count())
SPLIT_V = _splitter("SplitV", _given_sections, sizes=attr.ints(fed=True))


def split(
    value: TensorLike, num_or_size_splits: Any, axis: int = 0, num: int | None = None, name: str | None = None
) -> list[Tensor]:
    """Into a number of equal parts, or into parts of the given sizes, of which one may be -1."""
    sizes = static(num_or_size_splits)
    if isinstance(sizes, Tensor) and num is not None:
        sizes = tuple(unstack(sizes, num))
    if isinstance(sizes, tuple) or (isinstance(sizes, Tensor) and sizes._dims != ()):
        return list(SPLIT_V(value, sizes=sizes, axis=static(axis), name=name))
    return list(SPLIT(value, num_split=sizes, axis=static(axis), name=name))


def _packed(*values: TensorSpec, axis: int) -> TensorSpec:
    return expanded(alike(*values), axis, len(values))


def _pack(*values: Array, axis: int) -> Array:
    if type(axis) is not int or values[0].ndim >= shapes.MAX_RANK:
        raise ValueError
    return np.stack(values, axis) if axis else np.array(values, values[0].dtype)


def _unpacked(x: TensorSpec, num: int | None, axis: int) -> list[TensorSpec]:
    size = _size(x, axis)
    if num is None:
        raise InvalidArgumentError(f"the size of axis {axis} of shape {x.dims} is not known; pass num")
    if type(num) is not int or num < 0 or not shapes.same_size(size, num):
        raise InvalidArgumentError(f"cannot unstack axis {axis} of shape {x.dims} into {num} tensors")
    dims = x.dims and [size for at, size in enumerate(x.dims) if at != axis % len(x.dims)]
    return [x.with_dims(dims)] * num


def _unpack(x: Any, num: int, axis: int) -> list[Array]:
    lead = (slice(None),) * (axis % x.ndim)
    return [x[(*lead, at)] for at in range(num)]


PACK: Op = linear(
    "Pack",
    cost=costs.COPY,
    inputs={"*values": "T"},
    attrs={"axis": attr.ints(0)},
    kernel=_pack,
    infer=_packed,
    transpose=lambda op, g: UNPACK(g, num=len(op.needs), axis=op.attrs["axis"]),
    kernel_checks_shapes=True,
)
UNPACK: Op = linear(
    "Unpack",
    cost=costs.COPY,
    attrs={"num": attr.output_count(), "axis": attr.ints(0)},
    multiple=True,
    kernel=_unpack,
    infer=_unpacked,
    transpose=lambda op, *gradients: PACK(*gradients, axis=op.attrs["axis"]),
)


def stack(values: Sequence[TensorLike], axis: int = 0, name: str | None = None) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return PACK(*values, axis=static(axis), name=name)


def unstack(
    value: TensorLike, num: int | None = None, axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """The slices along an axis. `num`, their number, is needed only where tracing does not know it."""
    tensor, axis = convert_to_tensor(value), static(axis)
    if num is None:
        dims = tensor._dims if is_symbolic(tensor) else tuple(tensor.shape)
        if dims is not None and axis in range(-len(dims), len(dims)) and type(axis) is int:
            num = dims[axis]
    return list(UNPACK(tensor, num=static(num), axis=axis, name=name))
