"""Lowerings of the ops that treat each element by itself."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ....ops import printing
from ....ops.nn.activations import CHANNEL_AXES
from .table import MAX_DETAILS, Check, Value, checks, lower_each, lowers


def _softplus(x: Value) -> Value:
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


def _is_integer(x: Value) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.integer))


lower_each({
    "AddV2": jnp.add, "Sub": jnp.subtract, "Mul": jnp.multiply, "RealDiv": jnp.divide, "Neg": jnp.negative,
    "Pow": jnp.power, "Square": jnp.square, "Sqrt": jnp.sqrt, "Rsqrt": lax.rsqrt, "Reciprocal": jnp.reciprocal,
    "Exp": jnp.exp, "Expm1": jnp.expm1, "Log": jnp.log, "Log1p": jnp.log1p, "Erf": lax.erf, "Erfc": lax.erfc,
    "Sin": jnp.sin, "Cos": jnp.cos, "Tan": jnp.tan, "Sinh": jnp.sinh, "Cosh": jnp.cosh, "Tanh": jnp.tanh,
    "Asin": jnp.arcsin, "Acos": jnp.arccos, "Atan": jnp.arctan, "Atan2": jnp.arctan2,
    "Floor": jnp.floor, "Ceil": jnp.ceil, "Round": jnp.round, "FloorMod": jnp.mod,
    "Sign": jnp.sign, "Abs": jnp.abs, "ComplexAbs": jnp.abs, "Real": jnp.real, "Imag": jnp.imag, "Conj": jnp.conj,
    "Equal": jnp.equal, "NotEqual": jnp.not_equal, "Less": jnp.less, "LessEqual": jnp.less_equal,
    "Greater": jnp.greater, "GreaterEqual": jnp.greater_equal, "Maximum": jnp.maximum, "Minimum": jnp.minimum,
    "IsFinite": jnp.isfinite, "IsNan": jnp.isnan, "IsInf": jnp.isinf, "SelectV2": jnp.where,
    "LogicalAnd": jnp.logical_and, "LogicalOr": jnp.logical_or, "LogicalXor": jnp.logical_xor,
    "LogicalNot": jnp.logical_not, "Sigmoid": lax.logistic, "Softplus": _softplus,
    "AddN": lambda *terms: functools.reduce(jnp.add, terms),
    "Complex": lambda real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)),
    "Cast": lambda x, dtype: x if dtype.is_complex or dtype.is_bool else jnp.real(x),
    "DivNoNan": lambda x, y: jnp.where(y == 0, 0, x / y),
    "WideDiv": lambda x, divisor: x.astype(np.float64) / divisor,
    "FloorDiv": lambda x, y: jnp.floor_divide(x, y) if _is_integer(x) else jnp.floor(x / y),
    "SquaredDifference": lambda x, y: jnp.square(x - y),
    "ClipByValue": lambda x, low, high: jnp.maximum(jnp.minimum(x, high), low),
    "MaximumGrad": lambda g, x, y: jnp.where(x > y, g, jnp.where(x == y, g / 2, 0)),
    "SqrtGrad": lambda y, g: jnp.where(g == 0, g, g / (2 * y)),
    "RsqrtGrad": lambda y, g: jnp.where(g == 0, g, g * y * y * y / -2),
    "ReciprocalGrad": lambda y, g: jnp.where(g == 0, g, -g * y * y),
    "TanhGrad": lambda y, g: g * (1 - y * y),
    "SigmoidGrad": lambda y, g: g * y * (1 - y),
    "Relu": lambda x: jnp.maximum(x, 0),
    "ReluGrad": lambda g, y: jnp.where(y > 0, g, 0),
    "LeakyRelu": lambda x, alpha: jnp.where(x > 0, x, x * alpha),
    "LeakyReluGrad": lambda g, x, alpha: jnp.where(x > 0, g, g * alpha),
    "Elu": lambda x: jnp.where(x < 0, jnp.expm1(x), x),
    "GeluLogit": lambda x: math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x),
    "SigmoidCrossEntropyWithLogits": lambda x, labels: jnp.maximum(x, 0) - x * labels + _softplus(-jnp.abs(x)),
    "CheckNumerics": lambda x, message: x,
    "Assert": lambda *values, **attrs: (),
})  # fmt: skip


@lowers("BiasAdd")
def _bias_add(value: Value, bias: Value, data_format: str) -> Value:
    return value + (bias if CHANNEL_AXES[data_format] == -1 else bias.reshape(-1, *[1] * (value.ndim - 2)))


@lowers("BiasAddGrad")
def _bias_add_grad(g: Value, data_format: str) -> Value:
    return g.sum([axis for axis in range(g.ndim) if axis != CHANNEL_AXES[data_format] % g.ndim])


@checks("FloorDiv", "FloorMod")
def _divisor(x: Value, y: Value) -> Iterator[Check]:
    if _is_integer(x) and x.size:
        message = f"integer division by zero, in a divisor of shape {y.shape}"
        yield Check((y == 0).any(), lambda: message)


@checks("Pow")
def _exponent(x: Value, y: Value) -> Iterator[Check]:
    if _is_integer(y) and y.size:
        yield Check(y.min() < 0, "an integer cannot be raised to the negative power {:.0f}".format, [y.min()])


@checks("CheckNumerics")
def _finite(x: Value, message: str) -> Iterator[Check]:
    def describe(*found: float) -> str:
        kinds = " and ".join(word for word, seen in zip(("Inf", "NaN"), found, strict=True) if seen)
        return f"{message} : Tensor had {kinds} values"

    yield Check(~jnp.isfinite(x).all(), describe, [jnp.isinf(x).any(), jnp.isnan(x).any()])


@checks("Assert")
def _assertion(condition: Value, *data: Value, template: tuple[str, ...], summarize: int) -> Iterator[Check]:
    """Only a few numbers come back from the device, so a larger tensor is shown by its dtype and shape."""
    details: list[Value] = []
    pieces, shown = [template[0]], []
    for x, after in zip(data, template[1:], strict=True):
        if len(details) + x.size <= MAX_DETAILS and not jnp.iscomplexobj(x):
            shown.append((len(details), x.size, x.shape, x.dtype))
            details += list(jnp.ravel(x))
            pieces.append(after)
        else:
            pieces[-1] += f"<{x.dtype}{list(x.shape)}>{after}"

    def describe(*numbers: float) -> str:
        arrays: Any = [np.reshape(numbers[at : at + n], shape).astype(t) for at, n, shape, t in shown]
        return printing.fill_template(tuple(pieces), arrays, summarize)

    yield Check(~condition.all(), describe, details)
