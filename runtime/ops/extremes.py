"""Reductions to the largest or smallest value, to where it is, and to whether any or all values hold."""

from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, static
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec
from .elementwise.arithmetic import add, cast, exp, log
from .elementwise.comparison import is_finite
from .elementwise.selection import SELECT
from .reduction import SUM, SUM_GRAD, reduced, reduction
from .shaping import stop_gradient


def _shares(op: Record) -> Tensor:
    """Each element's part in the result. Those that tie for it share it evenly."""
    x, y = op.saved
    winners = cast(x == SUM_GRAD(y, shape=op.shape(), **op.attrs), x.dtype)
    return winners / SUM(winners, axis=op.attrs["axis"], keepdims=True)


def _extreme(name: str) -> Op:
    return reduction(
        name,
        dtypes=dt.REALS,
        saves=("x", "y"),
        vjp=lambda op, g: SUM_GRAD(g, shape=op.shape(), **op.attrs) * _shares(op),
        jvp=lambda op, t: SUM(t * _shares(op), **op.attrs),
    )


MAX, MIN = _extreme("Max"), _extreme("Min")
ANY = reduction("Any", dtypes=dt.BOOLS, differentiable=False)
ALL = reduction("All", dtypes=dt.BOOLS, differentiable=False)


def reduce_max(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return MAX(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_min(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return MIN(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_any(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return ANY(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_all(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return ALL(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_logsumexp(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x, axis = convert_to_tensor(input_tensor), static(axis)
    peak = MAX(stop_gradient(x), axis=axis, keepdims=True)
    shift = SELECT(is_finite(peak), peak, 0)
    result = log(SUM(exp(x - shift), axis=axis, keepdims=bool(keepdims)))
    return add(result, shift if keepdims else SUM(shift, axis=axis, keepdims=False), name=name)


def _index_spec(x: TensorSpec, axis: int, output_type: dt.DType) -> TensorSpec:
    if output_type not in dt.INDICES:
        raise InvalidArgumentError(f"output_type must be int32 or int64, got {output_type.name}")
    size = None if x.dims is None else x.dims[shapes.normalize_axis(axis, x.dims)]
    if size == 0:
        raise InvalidArgumentError(f"axis {axis} of shape {x.dims} is empty")
    if size is not None and size - 1 > output_type.max:
        raise InvalidArgumentError(
            f"positions along axis {axis} of shape {x.dims} do not fit int32; pass output_type=tw.int64"
        )
    return reduced(x, axis, False).with_dtype(output_type)


def _locator(name: str, locate: Any) -> Op:
    return define(
        name,
        cost=costs.per_input(),
        inputs={"x": "T"},
        dtypes=dt.REALS | dt.BOOLS,
        attrs={"axis": attr.ints(0), "output_type": attr.dtype(dt.int64)},
        kernel=lambda x, axis, output_type: locate(x, axis).astype(output_type.dtype),
        infer=_index_spec,
        differentiable=False,
    )


ARG_MAX = _locator("ArgMax", np.ndarray.argmax)
ARG_MIN = _locator("ArgMin", np.ndarray.argmin)


def argmax(
    input: TensorLike, axis: int | None = None, output_type: dt.DTypeLike = dt.int64, name: str | None = None
) -> Tensor:
    """The first index of the largest value along `axis`, which is 0 by default."""
    return ARG_MAX(
        input, axis=0 if axis is None else static(axis), output_type=dt.as_dtype(output_type), name=name
    )


def argmin(
    input: TensorLike, axis: int | None = None, output_type: dt.DTypeLike = dt.int64, name: str | None = None
) -> Tensor:
    """The first index of the smallest value along `axis`, which is 0 by default."""
    return ARG_MIN(
        input, axis=0 if axis is None else static(axis), output_type=dt.as_dtype(output_type), name=name
    )


def count_nonzero(
    input: TensorLike,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: dt.DTypeLike = dt.int64,
    name: str | None = None,
) -> Tensor:
    counts = SUM(cast(cast(input, dt.bool), dt.int64), axis=static(axis), keepdims=bool(keepdims), name=name)
    return cast(counts, dtype)
