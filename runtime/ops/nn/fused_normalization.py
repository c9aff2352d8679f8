"""The fused ops of the normalization layers. Channels are the last axis, and `scale` and `offset` have one each."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..elementwise.arithmetic import sqrt
from ..elementwise.components import divide_or_zero
from ..families import fused
from ..reduction import MEAN
from ..shaping import SUM_TO_SHAPE, static_shape, stop_gradient
from ..variance import STANDARDIZE, VARIANCE, standardize_derivative

Axes = Callable[[Tensor], Any]


def _scaled_spec(x: TensorSpec, *vectors: TensorSpec, epsilon: float, min_rank: int = 1) -> TensorSpec:
    shapes.check_min_rank(x.dims, min_rank, "x")
    if not epsilon >= 0:
        raise InvalidArgumentError(f"epsilon must be at least 0, got {epsilon}")
    for name, vector in zip(("scale", "offset"), vectors, strict=False):
        (size,) = shapes.with_rank(vector.dims, 1, name)
        if x.dims is not None and not shapes.same_size(x.dims[-1], size):
            raise InvalidArgumentError(
                f"x of shape {x.dims} has {x.dims[-1]} channels, but {name} has shape {vector.dims}"
            )
    return x


def _batch_spec(x: TensorSpec, scale: TensorSpec, offset: TensorSpec, epsilon: float) -> list[TensorSpec]:
    return [_scaled_spec(x, scale, offset, epsilon=epsilon, min_rank=2), scale, scale]


def _gradient_op(name: str, composed: Callable[..., Any], vectors: int, min_rank: int = 1) -> Op:
    """It gives the gradients of `x` and of that many vectors. The statistics are cheaper to recompute than to read."""

    def infer(g: TensorSpec, x: TensorSpec, scale: TensorSpec, epsilon: float) -> list[TensorSpec]:
        x = x.with_dims(shapes.merge(g.dims, x.dims, "the shapes of the gradient and x"))
        return [_scaled_spec(x, scale, epsilon=epsilon, min_rank=min_rank), *[scale] * vectors]

    return fused(
        name,
        composed,
        inputs={"g": "T", "x": "T", "scale": "T"},
        infer=infer,
        multiple=True,
        cost=costs.per_input(7 + 3 * vectors),
        **_COMMON,
    )


def _last_axis(x: Tensor) -> int:
    return -1


def _batch_axes(x: Tensor) -> tuple[int, ...]:
    if x._dims is None:
        raise InvalidArgumentError("the rank of a batch to normalize must be known")
    return tuple(range(len(x._dims) - 1))


def _layer_norm(x: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> Tensor:
    return STANDARDIZE(x, axis=-1, epsilon=epsilon) * scale + offset


def _batch_norm(x: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> list[Tensor]:
    axes, fixed = _batch_axes(x), stop_gradient(x)
    y = STANDARDIZE(x, axis=axes, epsilon=epsilon) * scale + offset
    return [y, MEAN(fixed, axis=axes, keepdims=False), VARIANCE(fixed, axis=axes, keepdims=False)]


def _standardizing_grad(axes: Axes, g: Tensor, x: Tensor, scale: Tensor, epsilon: float) -> list[Tensor]:
    y, channels = STANDARDIZE(x, axis=axes(x), epsilon=epsilon), static_shape(scale)
    by_x = standardize_derivative(g * scale, x, y, axes(x), epsilon)
    return [by_x, SUM_TO_SHAPE(g * y, shape=channels), SUM_TO_SHAPE(g, shape=channels)]


def _root_mean_square(x: Tensor, epsilon: float) -> Tensor:
    return sqrt(MEAN(x * x, axis=-1, keepdims=True) + epsilon)


def _rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
    return divide_or_zero(x, _root_mean_square(x, epsilon)) * scale


def _rms_norm_grad(g: Tensor, x: Tensor, scale: Tensor, epsilon: float) -> list[Tensor]:
    root = _root_mean_square(x, epsilon)
    y, t = divide_or_zero(x, root), g * scale
    by_x = divide_or_zero(t - y * MEAN(t * y, axis=-1, keepdims=True), root)
    return [by_x, SUM_TO_SHAPE(g * y, shape=static_shape(scale))]


_COMMON: dict[str, Any] = {"dtypes": dt.FLOATS, "attrs": {"epsilon": attr.number(1e-3)}, "_overwrites": True}

LAYER_NORM = fused(
    "LayerNorm",
    _layer_norm,
    inputs={"x": "T", "scale": "T", "offset": "T"},
    infer=_scaled_spec,
    saves=("x", "scale"),
    vjp=lambda op, g: LAYER_NORM_GRAD(g, *op.saved, **op.attrs),
    cost=costs.per_input(7),
    **_COMMON,
)
LAYER_NORM_GRAD: Op = _gradient_op("LayerNormGrad", partial(_standardizing_grad, _last_axis), 2)

RMS_NORM = fused(
    "RMSNorm",
    _rms_norm,
    inputs={"x": "T", "scale": "T"},
    infer=_scaled_spec,
    saves=("x", "scale"),
    vjp=lambda op, g: RMS_NORM_GRAD(g, *op.saved, **op.attrs),
    cost=costs.per_input(4),
    **_COMMON,
)
RMS_NORM_GRAD: Op = _gradient_op("RMSNormGrad", _rms_norm_grad, 1)

# It also gives the batch's mean and variance. They are for moving averages, and no gradient passes them.
BATCH_NORM = fused(
    "BatchNorm",
    _batch_norm,
    inputs={"x": "T", "scale": "T", "offset": "T"},
    infer=_batch_spec,
    multiple=True,
    saves=("x", "scale"),
    vjp=lambda op, g, *statistics: BATCH_NORM_GRAD(g, *op.saved, **op.attrs),
    cost=costs.per_input(7),
    **_COMMON,
)
BATCH_NORM_GRAD: Op = _gradient_op("BatchNormGrad", partial(_standardizing_grad, _batch_axes), 2, min_rank=2)
