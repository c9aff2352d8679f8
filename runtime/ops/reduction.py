"""Sums and means over axes, and what all reductions share."""

import math
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..backends.cpu.native import _direct
from ..core import attributes as attr
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, static
from ..core.opdef import Array, Kernel
from ..shapes import Dims, TensorSpec
from .creation import filled
from .families import linear

REDUCTION_ATTRS = {"axis": attr.ints(None), "keepdims": attr.flag(False)}
SMALL = 8192
"""Elements, as in a batch's losses. Beyond this, finding NumPy's loop is a small part of the time."""


def reduced(x: TensorSpec, axis: Any, keepdims: bool) -> TensorSpec:
    """The shape rule of every reduction."""
    if x.dims is None:
        return x.with_dims(() if axis is None and not keepdims else None)
    axes = shapes.normalize_axes(axis, x.dims)
    return x.with_dims(
        1 if at in axes else size for at, size in enumerate(x.dims) if keepdims or at not in axes
    )


def check_scalar_axis(x: Array, axis: Any) -> None:
    """NumPy takes axis 0 of a scalar. Every other bad axis it refuses by itself."""
    if not x.ndim:
        shapes.normalize_axes(axis, ())


def _sum(x: Array, axis: Any, keepdims: Any) -> Any:
    check_scalar_axis(x, axis)
    return np.add.reduce(x, axis, x.dtype, keepdims=keepdims)


def _mean(x: Array, axis: Any, keepdims: bool) -> Any:
    if axis is None and not keepdims and x.dtype.kind == "f" and x.size <= SMALL:
        return _direct.mean(x)
    if x.dtype.kind in "fc":
        sums = _sum(x, axis, keepdims)
        return sums / (x.size // max(sums.size, 1))
    # Integers are summed wide, and divided toward zero as TensorFlow does.
    sums = _sum(x.astype(f"{x.dtype.kind}8"), axis, keepdims)
    count = max(x.size // max(sums.size, 1), 1)
    return ((sums - np.fmod(sums, count)) // count).astype(x.dtype)


def _spread_spec(g: TensorSpec, shape: Dims, axis: Any, keepdims: bool) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    shapes.merge(reduced(result, axis, keepdims).dims, g.dims, "the reduced shape and the gradient's")
    return result


def _spread(g: Array, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Array:
    if axis is None and not g.ndim and not keepdims:
        return filled(shape, g, g.dtype)
    _spread_spec(TensorSpec.of(g.shape, dt.float32), shape, axis, keepdims)
    return np.full(shape, g if keepdims else np.expand_dims(g, axis))


def _spread_mean(g: Array, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Array:
    if axis is None and not keepdims and g.dtype.kind == "f" and not g.ndim:
        return filled(shape, float(g) / (math.prod(shape) or 1), g.dtype)
    return _spread(g / (math.prod(shape) // max(g.size, 1)), shape, axis, keepdims)


def _linear_reduction(name: str, kernel: Kernel, spread_kernel: Kernel) -> tuple[Op, Op]:
    """A reduction and its transpose, each the other's gradient."""
    forward: Op = linear(
        name,
        dtypes=dt.NUMBERS,
        attrs=REDUCTION_ATTRS,
        kernel=kernel,
        infer=reduced,
        transpose=lambda op, g: backward(g, shape=op.shape(), **op.attrs),
        kernel_checks_shapes=True,
    )
    backward: Op = linear(
        f"{name}Grad",
        dtypes=dt.INEXACT,
        attrs={"shape": attr.ints(fed=True), **REDUCTION_ATTRS},
        kernel=spread_kernel,
        infer=_spread_spec,
        transpose=lambda op, g: forward(g, axis=op.attrs["axis"], keepdims=op.attrs["keepdims"]),
        kernel_checks_shapes=True,
    )
    return forward, backward


SUM, SUM_GRAD = _linear_reduction("Sum", _sum, _spread)
MEAN, _ = _linear_reduction("Mean", _mean, _spread_mean)


def reduce_sum(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return SUM(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_mean(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return MEAN(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def _along(x: TensorSpec, axis: int, **flags: bool) -> TensorSpec:
    if x.dims is not None:
        shapes.normalize_axis(axis, x.dims)
    return x


def _cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    result = np.zeros(x.shape, x.dtype)
    terms, sums = (a.swapaxes(axis, 0)[:: -1 if reverse else 1] for a in (x, result))
    if exclusive:
        terms, sums = terms[:-1], sums[1:]
    np.add.accumulate(terms, 0, x.dtype, sums)
    return result


CUMSUM: Op = linear(
    "Cumsum",
    dtypes=dt.NUMBERS,
    attrs={"axis": attr.ints(0), "exclusive": attr.flag(False), "reverse": attr.flag(False)},
    kernel=_cumsum,
    infer=_along,
    transpose=lambda op, g: CUMSUM(g, **{**op.attrs, "reverse": not op.attrs["reverse"]}),
)


def cumsum(
    x: TensorLike, axis: int = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running sums. `exclusive` leaves each element out of its own sum, and `reverse` starts from the end."""
    return CUMSUM(x, axis=static(axis), exclusive=bool(exclusive), reverse=bool(reverse), name=name)
