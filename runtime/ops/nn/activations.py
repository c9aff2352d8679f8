"""Biases and activation functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..creation import zeros
from ..elementwise.arithmetic import cast, exp
from ..elementwise.selection import where
from ..families import alike, elementwise, fused, linear, unchanged
from ..reduction import SUM, along_axis

CHANNEL_AXES = {"NHWC": -1, "NWC": -1, "NDHWC": -1, "N...C": -1, "NCHW": 1, "NCW": 1, "NCDHW": 1, "NC...": 1}


def _channel_count(value: TensorSpec, data_format: str) -> int | None:
    if data_format not in CHANNEL_AXES:
        raise InvalidArgumentError(f"data_format must be NHWC or NCHW, got {data_format!r}")
    shapes.check_min_rank(value.dims, 2, "value")
    return None if value.dims is None else value.dims[CHANNEL_AXES[data_format]]


def bias_add_spec(value: TensorSpec, bias: TensorSpec, data_format: str) -> TensorSpec:
    channels = _channel_count(value, data_format)
    if not shapes.same_size(channels, *shapes.with_rank(bias.dims, 1, "bias")):
        raise InvalidArgumentError(
            f"a value of shape {value.dims} in {data_format} has {channels} channels, but bias has shape {bias.dims}"
        )
    return value


BIAS_ADD = linear(
    "BiasAdd",
    cost=costs.per_output(),
    inputs={"value": "T", "bias": "T"},
    dtypes=dt.NUMBERS,
    attrs={"data_format": attr.text("NHWC")},
    infer=bias_add_spec,
    transpose=lambda op, g: (g, BIAS_ADD_GRAD(g, **op.attrs) if op.needs[1] else None),
    kernel_checks_shapes=True,
    _overwrites=True,
)
BIAS_ADD_GRAD: Op = linear(
    "BiasAddGrad",
    cost=costs.per_input(),
    dtypes=dt.INEXACT,
    attrs={"data_format": attr.text("NHWC")},
    infer=lambda g, data_format: g.with_dims([_channel_count(g, data_format)]),
    transpose=lambda op, g: BIAS_ADD(zeros(op.shape(), g.dtype), g, **op.attrs),
    kernel_checks_shapes=True,
)


def bias_add(
    value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Adds one number to each channel: the last axis in NHWC, the second in NCHW."""
    return BIAS_ADD(value, bias, data_format=data_format or "NHWC", name=name)


relu = elementwise(
    "Relu", dtypes=dt.REALS, saves=("y",), partials=[lambda t, y: RELU_GRAD(t, y)], _overwrites=True
)
RELU_GRAD: Op = elementwise(
    "ReluGrad",
    dtypes=dt.FLOATS,
    saves=("y",),
    partials=[lambda t, y: RELU_GRAD(t, y), None],
    _overwrites=True,
)

LEAKY_RELU = elementwise(
    "LeakyRelu",
    dtypes=dt.FLOATS,
    attrs={"alpha": attr.number(0.2)},
    saves=("x",),
    partials=[lambda t, x, alpha: LEAKY_RELU_GRAD(t, x, alpha=alpha)],
)
LEAKY_RELU_GRAD: Op = elementwise(
    "LeakyReluGrad",
    dtypes=dt.FLOATS,
    attrs={"alpha": attr.number(0.2)},
    saves=("y",),
    partials=[lambda t, x, alpha: LEAKY_RELU_GRAD(t, x, alpha=alpha), None],
)
elu = elementwise(
    "Elu",
    dtypes=dt.FLOATS,
    saves=("y",),
    partials=[lambda t, y: t * (1 - relu(-y))],
)
tanh = elementwise("Tanh", dtypes=dt.INEXACT, saves=("y",), partials=[lambda t, y: TANH_GRAD(y, t)])
TANH_GRAD: Op = elementwise(
    "TanhGrad",
    dtypes=dt.INEXACT,
    saves=("x", "y"),
    partials=[lambda t, y, g: -2 * t * g * y, lambda t, y, g: TANH_GRAD(y, t)],
)
sigmoid = elementwise(
    "Sigmoid",
    dtypes=dt.INEXACT,
    saves=("y",),
    partials=[lambda t, y: SIGMOID_GRAD(y, t)],
)
SIGMOID_GRAD: Op = elementwise(
    "SigmoidGrad",
    dtypes=dt.INEXACT,
    saves=("x", "y"),
    partials=[lambda t, y, g: t * g * (1 - 2 * y), lambda t, y, g: SIGMOID_GRAD(y, t)],
)
softplus = elementwise(
    "Softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    dtypes=dt.FLOATS,
    saves=("x",),
    partials=[lambda t, x: t * sigmoid(x)],
)
erf = elementwise(
    "Erf",
    dtypes=dt.FLOATS,
    saves=("x",),
    partials=[lambda t, x: t * (2 / math.sqrt(math.pi)) * exp(-x * x)],
)
erfc = elementwise(
    "Erfc",
    dtypes=dt.FLOATS,
    saves=("x",),
    partials=[lambda t, x: t * (-2 / math.sqrt(math.pi)) * exp(-x * x)],
)


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(features)
    return where(x >= 6, 6, relu(x), name=name)


_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(features)
    return _SELU_SCALE * where(x < 0, _SELU_ALPHA * elu(x), x)


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(features)
    return x / (abs(x) + 1)


def leaky_relu(features: TensorLike, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """`features` where they are positive, and `alpha` times them elsewhere. Integers become float32."""
    x = convert_to_tensor(features)
    return LEAKY_RELU(cast(x, dt.float32) if x.dtype.is_integer else x, alpha=float(alpha), name=name)


_LINEAR, _CUBIC = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715


def _logit_derivative(t: Tensor, x: Tensor) -> Tensor:
    """It multiplies by `t` first, which is 0 where `x * x` would overflow."""
    return t * _LINEAR + t * (3 * _CUBIC) * x * x


# The cubic inside the approximate GELU. (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the negative tail.
GELU_LOGIT = elementwise(
    "GeluLogit",
    lambda x: x * (_LINEAR + _CUBIC * x * x),
    dtypes=dt.FLOATS,
    saves=("x",),
    partials=[_logit_derivative],
)


def _normal_cdf(x: Tensor) -> Tensor:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def _gelu(x: Tensor, approximate: bool) -> Tensor:
    return x * (sigmoid(GELU_LOGIT(x)) if approximate else _normal_cdf(x))


def _gelu_grad(g: Tensor, x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        gate = sigmoid(GELU_LOGIT(x))
        return g * (gate + _logit_derivative(x * (gate * (1 - gate)), x))
    return g * (_normal_cdf(x) + x * exp(-0.5 * x * x) * (2 * math.pi) ** -0.5)


def _silu_grad(g: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return g * (gate + x * (gate * (1 - gate)))


def _gated(
    name: str, composed: Callable[..., Tensor], derivative: Callable[..., Tensor], **attrs: attr.Attr
) -> tuple[Op, Op]:
    """The op, and the one that multiplies by its derivative."""

    def rule(op: Record, t: Tensor) -> Tensor:
        return gradient(t, *op.saved, **op.attrs)

    common: dict[str, Any] = {"dtypes": dt.FLOATS, "attrs": attrs, "_overwrites": True}
    gradient = fused(
        f"{name}Grad",
        derivative,
        inputs={"g": "T", "x": "T"},
        infer=lambda g, x, **attrs: alike(g, x),
        cost=costs.per_output(8),
        **common,
    )
    rules: dict[str, Any] = {"saves": ("x",), "vjp": rule, "jvp": rule}
    op = fused(
        name, composed, inputs={"x": "T"}, infer=unchanged, cost=costs.per_output(4), **rules, **common
    )
    return op, gradient


GELU, GELU_GRAD = _gated("Gelu", _gelu, _gelu_grad, approximate=attr.flag(False))
SILU, SILU_GRAD = _gated("Silu", lambda x: x * sigmoid(x), _silu_grad)


def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """`x * P(X <= x)` for a standard normal `X` or, with `approximate`, the usual form with tanh."""
    return GELU(features, approximate=bool(approximate), name=name)


def silu(features: TensorLike, beta: TensorLike = 1.0) -> Tensor:
    """`x * sigmoid(beta * x)`, also known as swish."""
    x = convert_to_tensor(features)
    if isinstance(beta, int | float) and beta == 1 and x.dtype in SILU.definition.dtypes:
        return SILU(x)
    return x * sigmoid(x * beta)


def softmax_derivative(t: Tensor, y: Tensor, axis: int) -> Tensor:
    """`t` times the Jacobian of softmax at output `y`. It is symmetric, so one rule serves both modes."""
    return y * (t - SUM(t * y, axis=axis, keepdims=True))


def _softmax_rule(op: Record, t: Tensor) -> Tensor:
    return softmax_derivative(t, op.saved[0], op.attrs["axis"])


SOFTMAX = define(
    "Softmax",
    cost=costs.per_output(5),
    inputs={"logits": "T"},
    dtypes=dt.FLOATS,
    attrs={"axis": attr.ints(-1)},
    infer=along_axis,
    saves=("y",),
    vjp=_softmax_rule,
    jvp=_softmax_rule,
)


def softmax(logits: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    return SOFTMAX(logits, axis=-1 if axis is None else static(axis), name=name)


LOG_SOFTMAX = define(
    "LogSoftmax",
    cost=costs.per_output(5),
    inputs={"logits": "T"},
    dtypes=dt.FLOATS,
    attrs={"axis": attr.ints(-1)},
    infer=along_axis,
    saves=("y",),
    vjp=lambda op, g: g - exp(op.saved[0]) * SUM(g, keepdims=True, **op.attrs),
    jvp=lambda op, t: t - SUM(t * exp(op.saved[0]), keepdims=True, **op.attrs),
)


def log_softmax(logits: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    return LOG_SOFTMAX(logits, axis=-1 if axis is None else static(axis), name=name)


def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    return -softplus(-convert_to_tensor(x), name=name)
