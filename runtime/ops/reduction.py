"""Sums and means over axes, and what all reductions share."""

from collections.abc import Mapping
from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, static
from ..core.registry import define
from ..shapes import Dims, TensorSpec
from .families import linear

REDUCTION_ATTRS = {"axis": attr.ints(None), "keepdims": attr.flag(False)}


def reduced(x: TensorSpec, axis: Any, keepdims: bool) -> TensorSpec:
    """The shape rule of every reduction."""
    if x.dims is None:
        return x.with_dims(() if axis is None and not keepdims else None)
    axes = shapes.normalize_axes(axis, x.dims)
    return x.with_dims(
        1 if at in axes else size for at, size in enumerate(x.dims) if keepdims or at not in axes
    )


def reduced_to_real(x: TensorSpec, axis: Any, keepdims: bool, **rest: float) -> TensorSpec:
    return reduced(x, axis, keepdims).with_dtype(x.dtype.real_dtype)


def over_axes(x: TensorSpec, axis: Any, **rest: float) -> TensorSpec:
    """The shape rule of an op that rescales its input by something reduced from it."""
    reduced(x, axis, True)
    return x


def spread_spec(g: TensorSpec, shape: Dims, axis: Any, keepdims: bool) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    shapes.merge(reduced(result, axis, keepdims).dims, g.dims, "the reduced shape and the gradient's")
    return result


def _linear_reduction(name: str) -> tuple[Op, Op]:
    """A reduction and its transpose, each the other's gradient."""
    forward: Op = linear(
        name,
        cost=costs.per_input(),
        dtypes=dt.NUMBERS,
        attrs=REDUCTION_ATTRS,
        infer=reduced,
        transpose=lambda op, g: backward(g, shape=op.shape(), **op.attrs),
        kernel_checks_shapes=True,
    )
    backward: Op = linear(
        f"{name}Grad",
        cost=costs.COPY,
        dtypes=dt.INEXACT,
        attrs={"shape": attr.ints(fed=True), **REDUCTION_ATTRS},
        infer=spread_spec,
        transpose=lambda op, g: forward(g, axis=op.attrs["axis"], keepdims=op.attrs["keepdims"]),
        kernel_checks_shapes=True,
    )
    return forward, backward


SUM, SUM_GRAD = _linear_reduction("Sum")
MEAN, MEAN_GRAD = _linear_reduction("Mean")


def reduction(name: str, attrs: Mapping[str, attr.Attr] = REDUCTION_ATTRS, **fields: Any) -> Op:
    """Declares a reduction that is not linear."""
    fields.setdefault("infer", reduced)
    fields.setdefault("cost", costs.per_input())
    return define(name, inputs={"x": "T"}, attrs=attrs, kernel_checks_shapes=True, **fields)


def reduce_sum(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return SUM(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_mean(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return MEAN(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def along_axis(x: TensorSpec, axis: int, **flags: bool) -> TensorSpec:
    """The shape rule of an op that works along one axis and keeps the shape."""
    if x.dims is not None:
        shapes.normalize_axis(axis, x.dims)
    return x


CUMSUM: Op = linear(
    "Cumsum",
    cost=costs.per_input(),
    dtypes=dt.NUMBERS,
    attrs={"axis": attr.ints(0), "exclusive": attr.flag(False), "reverse": attr.flag(False)},
    infer=along_axis,
    transpose=lambda op, g: CUMSUM(g, **{**op.attrs, "reverse": not op.attrs["reverse"]}),
)


def cumsum(
    x: TensorLike, axis: int = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running sums. `exclusive` leaves each element out of its own sum, and `reverse` starts from the end."""
    return CUMSUM(x, axis=static(axis), exclusive=bool(exclusive), reverse=bool(reverse), name=name)
