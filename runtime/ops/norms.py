"""Norms, variances and standard deviations, and clipping by norm.

Squares overflow or vanish long before their root does, so no op here is built from `square`.
"""

import math
from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, static
from ..core.registry import define
from ..errors import ConversionError, InvalidArgumentError
from ..shapes import TensorSpec
from .elementwise.arithmetic import ADD_N, cast, multiply
from .elementwise.comparison import is_finite
from .elementwise.components import absolute, divide_or_zero, real_product
from .elementwise.powers import power
from .elementwise.selection import SELECT
from .extremes import reduce_max
from .reduction import SUM, SUM_GRAD, over_axes, reduce_sum, reduced_to_real, reduction
from .shaping import stop_gradient
from .variance import DEVIATION, VARIANCE


def _inexact(value: TensorLike, function: str) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype not in dt.INEXACT:
        raise ConversionError(
            f"{function} takes {dt.describe(dt.INEXACT)}, got {tensor.dtype.name}; use tw.cast"
        )
    return tensor


def reduce_variance(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean, with no correction for a sample."""
    x = _inexact(input_tensor, "reduce_variance")
    return VARIANCE(x, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_std(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    x = _inexact(input_tensor, "reduce_std")
    return DEVIATION(x, axis=static(axis), keepdims=bool(keepdims), epsilon=0.0, name=name)


def _direction(op: Record) -> Tensor:
    return L2_NORMALIZE(op.saved[0], axis=op.attrs["axis"], min_norm=0.0)


def _normalize_rule(op: Record, t: Tensor) -> Tensor:
    """The Jacobian is symmetric, so one rule serves both modes."""
    (x, y), axis, min_norm = op.saved, op.attrs["axis"], op.attrs["min_norm"]
    length = EUCLIDEAN_NORM(x, axis=axis, keepdims=True)
    radial = SUM(real_product(t, y), axis=axis, keepdims=True)
    if min_norm:
        short = length < min_norm
        length, radial = SELECT(short, min_norm, length), SELECT(short, 0, radial)
    return divide_or_zero(t - y * cast(radial, y.dtype), length)


EUCLIDEAN_NORM: Op = reduction(
    "EuclideanNorm",
    dtypes=dt.INEXACT,
    infer=reduced_to_real,
    saves=("x",),
    vjp=lambda op, g: SUM_GRAD(cast(g, op.dtype()), shape=op.shape(), **op.attrs) * _direction(op),
    jvp=lambda op, t: SUM(real_product(t, _direction(op)), **op.attrs),
)
# `x / max(norm, min_norm)`, which is right even where the norm is too large for the dtype, and 0 for 0 / 0.
L2_NORMALIZE: Op = reduction(
    "L2Normalize",
    cost=costs.per_input(3),
    dtypes=dt.INEXACT,
    attrs={"axis": attr.ints(None), "min_norm": attr.number(0.0)},
    infer=over_axes,
    saves=("x", "y"),
    vjp=_normalize_rule,
    jvp=_normalize_rule,
)


def _root_of(x: Tensor, exponent: float) -> Tensor:
    """A power below 1, with a slope of 0 at 0 in place of an infinite one."""
    zero = x == 0
    return SELECT(zero, 0, power(SELECT(zero, 1, x), exponent))


def _p_norm(x: Tensor, p: float, axis: Any, keepdims: bool, name: str | None) -> Tensor:
    """The powers are taken relative to the largest magnitude, which keeps them in range."""
    magnitudes = absolute(x)
    peak = reduce_max(stop_gradient(magnitudes), axis, keepdims=True)
    scale = SELECT(is_finite(peak) & (peak > 0), peak, 1)
    powers = _root_of(magnitudes / scale, p) if p < 1 else power(magnitudes / scale, p)
    root = _root_of(reduce_sum(powers, axis, keepdims), 1 / p)
    return multiply(root, reduce_sum(scale, axis, keepdims), name=name)


def norm(
    tensor: TensorLike,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The p-norm of vectors along one axis, or of all the values. With two axes, the norm of matrices.

    A matrix has the norms "fro" (or "euclidean"), 1 and infinity.
    """
    x, ord, axis, keep = _inexact(tensor, "norm"), static(ord), static(axis), bool(keepdims)
    matrix = isinstance(axis, tuple) and len(axis) == 2
    if isinstance(axis, tuple) and len(axis) not in (1, 2):
        raise InvalidArgumentError(f"norm takes one axis, two or None, got {axis}")
    if ord == "euclidean" or ord == ("fro" if matrix else 2):
        result = EUCLIDEAN_NORM(x, axis=axis, keepdims=keep, name=name)
    elif matrix and ord in (1, math.inf):
        summed = axis[0 if ord == 1 else 1]
        result = reduce_max(reduce_sum(absolute(x), summed, keepdims=True), axis, keep, name)
    elif matrix or not isinstance(ord, int | float) or not ord > 0:
        allowed = "'fro', 1 or inf for matrices" if matrix else "'euclidean' or a positive number for vectors"
        raise InvalidArgumentError(f"norm takes an ord of {allowed}, got {ord!r}")
    elif ord in (1, math.inf):
        result = (reduce_sum if ord == 1 else reduce_max)(absolute(x), axis, keep, name)
    else:
        result = _p_norm(x, ord, axis, keep, name)
    return cast(result, x.dtype)


def clip_by_norm(t: TensorLike, clip_norm: TensorLike, axes: Any = None, name: str | None = None) -> Tensor:
    """Scales down whatever has an L2 norm over `axes` above `clip_norm`."""
    x, axes = convert_to_tensor(t), static(axes)
    limit = convert_to_tensor(clip_norm, dtype_hint=x.dtype)
    within = EUCLIDEAN_NORM(x, axis=axes, keepdims=True) < limit
    # The branch not taken must stay finite for the gradient's sake, even if the limit is not.
    clipped = L2_NORMALIZE(x, axis=axes, min_norm=0.0) * SELECT(within, 0, limit)
    return SELECT(within, x, clipped, name=name)


def _global_norm_spec(*values: TensorSpec, wide: bool) -> TensorSpec:
    if not values:
        raise InvalidArgumentError("takes at least one tensor")
    return TensorSpec.of((), dt.float64 if wide else values[0].dtype)


def _global_slope(op: Record, index: int) -> Tensor:
    return cast(divide_or_zero(cast(op.inputs[index], op.outputs[0].dtype), op.outputs[0]), op.dtype())


def _global_norm_jvp(op: Record, *tangents: Tensor | None) -> Tensor:
    terms = [SUM(t * _global_slope(op, at)) for at, t in enumerate(tangents) if t is not None]
    return cast(ADD_N(*terms), op.outputs[0].dtype)


# With `wide` the result is a float64, which can hold the norm of any float32 tensors.
GLOBAL_NORM = define(
    "GlobalNorm",
    cost=costs.per_operand(2),
    inputs={"*values": "T"},
    dtypes=dt.FLOATS,
    attrs={"wide": attr.flag(False)},
    infer=_global_norm_spec,
    vjp=lambda op, g: [cast(g, op.dtype()) * _global_slope(op, at) for at in range(len(op.needs))],
    jvp=_global_norm_jvp,
    kernel_checks_shapes=True,
)


def _quotient_spec(x: TensorSpec, divisor: TensorSpec) -> TensorSpec:
    shapes.with_rank(divisor.dims, 0, "the divisor")
    return x


def _quotient_vjp(op: Record, g: Tensor) -> Any:
    divisor, y = op.saved
    return WIDE_DIV(g, divisor), -cast(SUM(g * y), dt.float64) / divisor if op.needs[1] else None


# Divides by a float64 scalar, which may be too large for the dtype of `x`.
WIDE_DIV: Op = define(
    "WideDiv",
    inputs={"x": "T", "divisor": frozenset({dt.float64})},
    dtypes=dt.FLOATS,
    infer=_quotient_spec,
    saves=("divisor", "y"),
    vjp=_quotient_vjp,
    cost=costs.per_output(),
    kernel_checks_shapes=True,
)


def global_norm(t_list: Any, name: str | None = None) -> Tensor:
    """The L2 norm of all the tensors together. Any None among them is left out."""
    return GLOBAL_NORM(*[t for t in t_list if t is not None] or [0.0], wide=False, name=name)


def clip_by_global_norm(
    t_list: Any, clip_norm: TensorLike, use_norm: TensorLike = None, name: str | None = None
) -> tuple[list[Tensor | None], Tensor]:
    """Scales all the tensors alike, so that their global norm is at most `clip_norm`. Also gives the norm before.

    None stays None. If any value is NaN or infinite, every value becomes NaN.
    """
    tensors = [None if t is None else convert_to_tensor(t) for t in t_list]
    present = [t for t in tensors if t is not None] or [convert_to_tensor(0.0)]
    dtype = present[0].dtype
    given = None if use_norm is None else convert_to_tensor(use_norm, dtype_hint=dtype)
    length = GLOBAL_NORM(*present, wide=True, name=name) if given is None else cast(given, dt.float64)
    excess = length / (clip_norm if isinstance(clip_norm, int | float) else cast(clip_norm, dt.float64))
    divisor = SELECT(excess <= 1, 1, excess) + (length - length)
    clipped = [None if t is None else WIDE_DIV(t, divisor) for t in tensors]
    return clipped, cast(length, dtype) if given is None else given
