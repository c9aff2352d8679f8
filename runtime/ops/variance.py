"""The ops behind variances, standard deviations and the normalization layers."""

from typing import Any

from .. import dtypes as dt
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.opdef import Rule
from .elementwise.arithmetic import cast
from .elementwise.components import divide_or_zero, real_product
from .reduction import MEAN, MEAN_GRAD, REDUCTION_ATTRS, over_axes, reduced_to_real, reduction


def _spread(name: str, slope: Rule, **attrs: attr.Attr) -> Op:
    """`slope(x, axis, **attrs)` is the derivative by each element, times the number of elements."""

    def slope_at(op: Record) -> Tensor:
        return slope(op.saved[0], **{key: op.attrs[key] for key in ("axis", *attrs)})

    def axes(op: Record) -> dict[str, Any]:
        return {key: op.attrs[key] for key in REDUCTION_ATTRS}

    return reduction(
        name,
        dtypes=dt.INEXACT,
        attrs=REDUCTION_ATTRS | attrs,
        infer=reduced_to_real,
        saves=("x",),
        vjp=lambda op, g: MEAN_GRAD(cast(g, op.dtype()), shape=op.shape(), **axes(op)) * slope_at(op),
        jvp=lambda op, t: MEAN(real_product(t, slope_at(op)), **axes(op)),
    )


def _centered(x: Tensor, axis: Any) -> Tensor:
    return x - MEAN(x, axis=axis, keepdims=True)


def standardize_derivative(t: Tensor, x: Tensor, y: Tensor, axis: Any, epsilon: float) -> Tensor:
    """`t` times the Jacobian of Standardize, which made `y` of `x`. It is symmetric, so one rule serves both modes."""
    radial = cast(MEAN(real_product(t, y), axis=axis, keepdims=True), y.dtype)
    deviation = DEVIATION(x, axis=axis, keepdims=True, epsilon=epsilon)
    return divide_or_zero(_centered(t, axis) - y * radial, deviation)


def _standardize_rule(op: Record, t: Tensor) -> Tensor:
    return standardize_derivative(t, op.saved[0], op.saved[1], **op.attrs)


# `(x - mean) / sqrt(variance + epsilon)`, which is right whatever the offset and scale of `x`, and 0 for 0 / 0.
STANDARDIZE: Op = reduction(
    "Standardize",
    cost=costs.per_input(5),
    dtypes=dt.INEXACT,
    attrs={"axis": attr.ints(None), "epsilon": attr.number(0.0)},
    infer=over_axes,
    saves=("x", "y"),
    vjp=_standardize_rule,
    jvp=_standardize_rule,
)
# `sqrt(variance + epsilon)`.
DEVIATION: Op = _spread("StandardDeviation", STANDARDIZE, epsilon=attr.number(0.0))
# Centering again removes the error of the first mean, which was rounded to the precision of a large offset.
VARIANCE = _spread("Variance", lambda x, axis: 2 * _centered(_centered(x, axis), axis))
