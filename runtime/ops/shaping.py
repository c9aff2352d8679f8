"""Ops that keep the values and change the shape, or keep both."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record, pass_on
from ..core._tensor import Operand, Tensor
from ..core.conversion import TensorLike, static, static_ints
from ..core.opdef import Array
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..shapes import Dims, TensorSpec
from .families import linear, safe_conj, unchanged

identity: Op = linear(
    "Identity",
    cost=costs.FREE,
    inputs={"input": "T"},
    kernel=lambda x: x,
    infer=unchanged,
    transpose=pass_on,
    kernel_checks_shapes=True,
)
stop_gradient = define(
    "StopGradient",
    cost=costs.FREE,
    inputs={"input": "T"},
    kernel=lambda x: x,
    infer=unchanged,
    differentiable=False,
    kernel_checks_shapes=True,
)
IDENTITY_N = define(
    "IdentityN",
    cost=costs.FREE,
    inputs={"*values": dt.ALL},
    multiple=True,
    kernel=lambda *values: values,
    infer=lambda *values: values,
    vjp=lambda op, *gradients: gradients,
    jvp=lambda op, *tangents: tangents,
    saves=(),
    kernel_checks_shapes=True,
)


def identity_n(input: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    return list(IDENTITY_N(*input, name=name))


def _counts(numbers: Any, out_type: dt.DType) -> Array:
    try:
        return np.array(numbers, out_type.dtype)
    except OverflowError:
        raise InvalidArgumentError(
            f"{numbers} does not fit {out_type.name}; pass out_type=tw.int64"
        ) from None


def _shape_spec(x: TensorSpec, out_type: dt.DType) -> TensorSpec:
    if out_type not in dt.INDICES:
        raise InvalidArgumentError(f"out_type must be int32 or int64, got {out_type.name}")
    return TensorSpec.of((None if x.dims is None else len(x.dims),), out_type)


def _shape(x: Array, out_type: dt.DType) -> Array:
    if out_type not in dt.INDICES:
        raise TypeError
    return _counts(x.shape, out_type)


SHAPE = define(
    "Shape",
    cost=costs.FREE,
    inputs={"x": "T"},
    attrs={"out_type": attr.dtype(dt.int32)},
    kernel=_shape,
    infer=_shape_spec,
    kernel_checks_shapes=True,
    differentiable=False,
)


def shape(input: TensorLike, out_type: dt.DTypeLike = dt.int32, name: str | None = None) -> Tensor:
    """The shape as a tensor. Unlike `input.shape`, it has every size even while tracing."""
    return SHAPE(input, out_type=dt.as_dtype(out_type), name=name)


SIZE = define(
    "Size",
    cost=costs.FREE,
    inputs={"x": "T"},
    attrs={"out_type": attr.dtype(dt.int32)},
    kernel=lambda x, out_type: _counts(x.size, out_type),
    infer=lambda x, out_type: _shape_spec(x, out_type).with_dims(()),
    differentiable=False,
)
RANK = define(
    "Rank",
    cost=costs.FREE,
    inputs={"input": "T"},
    kernel=lambda x: np.int32(x.ndim),
    infer=lambda x: TensorSpec.of((), dt.int32),
    differentiable=False,
    kernel_checks_shapes=True,
)


def size(input: TensorLike, out_type: dt.DTypeLike = None, name: str | None = None) -> Tensor:
    """The number of elements, as an int32 by default."""
    return SIZE(input, out_type=dt.as_dtype(out_type or dt.int32), name=name)


def static_shape(x: Operand) -> Any:
    """The shape as an op's attribute: a tuple where it is known, else a tensor of the graph."""
    return x._dims if shapes.is_known(x._dims) else static(shape(x, dt.int64))


def reshaped(x: TensorSpec, shape: Dims) -> TensorSpec:
    if shape is None:
        return x.with_dims(None)
    if shape.count(-1) > 1:
        raise InvalidArgumentError(f"only one size may be -1, got {shape}")
    given = shapes.num_elements(shapes.checked_sizes(tuple(size for size in shape if size != -1)))
    count = shapes.num_elements(x.dims)
    if count is None or given is None:
        return x.with_dims(None if size == -1 else size for size in shape)
    # With no elements on either side, any size would fit in place of -1. TensorFlow ignores the zeros.
    rest = (
        count // given
        if given
        else math.prod(filter(None, x.dims or ())) // abs(math.prod(filter(None, shape)))
    )
    sizes = tuple(rest if size == -1 else size for size in shape)
    if shapes.num_elements(sizes) != count:
        raise InvalidArgumentError(f"cannot give the {count} values of shape {x.dims} the shape {shape}")
    return x.with_dims(shapes.checked_sizes(sizes))


RESHAPE: Op = linear(
    "Reshape",
    cost=costs.FREE,
    attrs={"shape": attr.ints(fed=True)},
    infer=reshaped,
    transpose=lambda op, g: RESHAPE(g, shape=op.shape()),
    kernel_checks_shapes=True,
)


def reshape(tensor: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """One size may be -1, to take what is left."""
    return RESHAPE(tensor, shape=static_ints(shape), name=name)


def _transposed(x: TensorSpec, perm: tuple[int, ...] | None) -> TensorSpec:
    if perm is None:
        return x.with_dims(x.dims and x.dims[::-1])
    dims = shapes.with_rank(x.dims, len(perm), f"an input for perm {perm}")
    return x.with_dims(dims[axis] for axis in shapes.normalize_axes(perm, dims))


def _untranspose(op: Record, g: Tensor) -> Tensor:
    perm = op.attrs["perm"]
    return TRANSPOSE(g, perm=perm and tuple(sorted(range(len(perm)), key=lambda at: perm[at] % len(perm))))


TRANSPOSE = linear(
    "Transpose",
    cost=costs.COPY,
    attrs={"perm": attr.ints(None)},
    kernel=lambda x, perm: x.transpose(perm),
    infer=_transposed,
    transpose=_untranspose,
    kernel_checks_shapes=True,
)


def transpose(a: TensorLike, perm: Any = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """Reverses the axes, or puts them in the order `perm`."""
    result = TRANSPOSE(a, perm=static_ints(perm), name=name)
    return safe_conj(result) if conjugate else result


def expanded(x: TensorSpec, axis: int, size: int | None = 1) -> TensorSpec:
    """The spec with one more axis."""
    if x.dims is None:
        return x
    at = shapes.normalize_axis(axis, x.dims, extra=1)
    return x.with_dims(shapes.checked_sizes((*x.dims[:at], size, *x.dims[at:])))


def _expand_dims(x: Array, axis: int) -> Array:
    if type(axis) is not int or not -x.ndim - 1 <= axis <= x.ndim < shapes.MAX_RANK:
        raise ValueError
    at = axis % (x.ndim + 1)
    return x.reshape((*x.shape[:at], 1, *x.shape[at:]))


EXPAND_DIMS = linear(
    "ExpandDims",
    cost=costs.FREE,
    attrs={"axis": attr.ints()},
    kernel=_expand_dims,
    infer=expanded,
    transpose=lambda op, g: SQUEEZE(g, axis=(op.attrs["axis"],)),
    kernel_checks_shapes=True,
)


def expand_dims(input: TensorLike, axis: int, name: str | None = None) -> Tensor:
    return EXPAND_DIMS(input, axis=static(axis), name=name)


def _squeezed(x: TensorSpec, axis: tuple[int, ...] | None) -> TensorSpec:
    if x.dims is None or (axis is None and None in x.dims):
        return x.with_dims(None)
    if axis is None:
        return x.with_dims(size for size in x.dims if size != 1)
    axes = shapes.normalize_axes(axis, x.dims)
    for at in axes:
        if not shapes.same_size(x.dims[at], 1):
            raise InvalidArgumentError(f"axis {at} of shape {x.dims} does not have size 1")
    return x.with_dims(size for at, size in enumerate(x.dims) if at not in axes)


SQUEEZE: Op = linear(
    "Squeeze",
    cost=costs.FREE,
    attrs={"axis": attr.ints(None)},
    kernel=lambda x, axis: x.squeeze(axis),
    infer=_squeezed,
    transpose=lambda op, g: RESHAPE(g, shape=op.shape()),
    kernel_checks_shapes=True,
)


def squeeze(input: TensorLike, axis: Any = None, name: str | None = None) -> Tensor:
    """Drops the given axes, which must have size 1, or else every axis that has."""
    axes = static_ints(axis)
    return SQUEEZE(input, axis=None if isinstance(axes, tuple) and not axes else axes, name=name)


def _check_broadcasts(small: Dims, large: Dims) -> None:
    if small is None or large is None:
        return
    pairs = zip(reversed(small), reversed(large), strict=False)
    if len(small) > len(large) or not all(m == 1 or shapes.same_size(m, n) for m, n in pairs):
        raise InvalidArgumentError(f"shape {small} cannot be broadcast to {large}")


def _broadcast_spec(x: TensorSpec, shape: Dims) -> TensorSpec:
    _check_broadcasts(x.dims, shapes.checked_sizes(shape))
    return x.with_dims(shape)


def _summed_spec(x: TensorSpec, shape: Dims) -> TensorSpec:
    _check_broadcasts(shapes.checked_sizes(shape), x.dims)
    return x.with_dims(shape)


BROADCAST_TO: Op = linear(
    "BroadcastTo",
    cost=costs.COPY,
    attrs={"shape": attr.ints(fed=True)},
    infer=_broadcast_spec,
    transpose=lambda op, g: SUM_TO_SHAPE(g, shape=op.shape()),
)
SUM_TO_SHAPE: Op = linear(
    "SumToShape",
    cost=costs.per_input(),
    dtypes=dt.NUMBERS | dt.HALVES,
    attrs={"shape": attr.ints(fed=True)},
    infer=_summed_spec,
    transpose=lambda op, g: BROADCAST_TO(g, shape=op.shape()),
    kernel_checks_shapes=True,
)


def broadcast_to(input: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    return BROADCAST_TO(input, shape=static_ints(shape), name=name)
