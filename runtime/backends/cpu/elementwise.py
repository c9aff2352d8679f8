"""Biases, activations, ranges and the other kernels that pass once over their elements."""

from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of, set_kernel
from ...dtypes import DType
from ...errors import InvalidArgumentError
from ...execution._finite_check import all_finite
from ...ops.checks import CHECK_NUMERICS, what_is_not_finite
from ...ops.elementwise.arithmetic import SQRT_GRAD, exp
from ...ops.elementwise.powers import RECIPROCAL_GRAD, RSQRT_GRAD, power
from ...ops.elementwise.selection import MAXIMUM_GRAD, SELECT
from ...ops.lookup.ranges import RANGE, range_length
from ...ops.nn import activations
from ...ops.nn.activations import CHANNEL_AXES
from .native import _channels, _functions, _gradients, _sums
from .native._strided import SharedUfunc, where

set_kernel(SQRT_GRAD, _gradients.sqrt_grad)
set_kernel(RSQRT_GRAD, _gradients.rsqrt_grad)
set_kernel(RECIPROCAL_GRAD, _gradients.reciprocal_grad)
set_kernel(activations.TANH_GRAD, _functions.tanh_grad)
set_kernel(activations.SIGMOID_GRAD, _functions.sigmoid_grad)
set_kernel(exp, _functions.exp)
set_kernel(activations.tanh, _functions.tanh)
set_kernel(activations.sigmoid, _functions.sigmoid)
set_kernel(activations.erf, _functions.erf)
set_kernel(activations.erfc, _functions.erfc)
set_kernel(SELECT, where)

_greater, _multiply, _power, _expm1 = map(SharedUfunc, (np.greater, np.multiply, _functions.power, np.expm1))


@kernel_of(power)
def _pow(x: Array, y: Array) -> Any:
    if y.dtype.kind != "i":
        return _power(x, y)
    if y.size and y.min() < 0:
        raise InvalidArgumentError(f"an integer cannot be raised to the negative power {y.min()}")
    return np.power(x, y)


@kernel_of(MAXIMUM_GRAD)
def _share_of_larger(g: Array, x: Array, y: Array) -> Array:
    ties, zero = np.asarray(x == y), np.zeros((), g.dtype)
    return where(_greater(x, y), g, where(ties, np.asarray(g / 2), zero) if ties.any() else zero)


@kernel_of(activations.LEAKY_RELU, activations.LEAKY_RELU_GRAD)
def _leak(values: Array, x: Array | None = None, *, alpha: float) -> Array:
    positive = _greater(values if x is None else x, np.zeros((), values.dtype))
    return where(positive, values, _multiply(values, np.array(alpha, values.dtype)))


@kernel_of(activations.elu)
def _elu(x: Array) -> Array:
    return where(_greater(np.zeros((), x.dtype), x), _expm1(x), x)


@kernel_of(activations.relu)
def _relu(x: Array, out: Array | None = None) -> Any:
    return _channels.relu(x, out) if x.dtype.kind == "f" else np.maximum(x, 0)


@kernel_of(activations.RELU_GRAD)
def _relu_grad(g: Array, y: Array, out: Array | None = None) -> Array:
    return _channels.relu_grad(g, y, out) if g.shape == y.shape else np.where(y > 0, g, 0)


@kernel_of(activations.BIAS_ADD)
def _bias_add(value: Array, bias: Array, data_format: str, out: Array | None = None) -> Any:
    axis = CHANNEL_AXES[data_format]
    if value.ndim < 2 or bias.shape != (value.shape[axis],):
        raise ValueError
    if axis == -1 and value.dtype.kind == "f":
        return _channels.bias_add(value, bias, out)
    return value + (bias if axis == -1 else bias.reshape(len(bias), *[1] * (value.ndim - 2)))


@kernel_of(activations.BIAS_ADD_GRAD)
def _bias_add_grad(g: Array, data_format: str) -> Array:
    if g.ndim < 2:
        raise ValueError
    others = (0, *range(2, g.ndim)) if CHANNEL_AXES[data_format] == 1 else tuple(range(g.ndim - 1))
    return _sums.total(g, 0 if g.ndim == 2 else others)


@kernel_of(CHECK_NUMERICS)
def _check(x: Array, message: str) -> Array:
    if not all_finite(x):
        raise InvalidArgumentError(f"{message} : Tensor had {what_is_not_finite(x)} values")
    return x


@kernel_of(RANGE)
def _range(start: Any, limit: Any, delta: Any, dtype: DType) -> Array:
    length = range_length(start, limit, delta, dtype)
    if length is None:
        raise TypeError
    if dtype.is_floating and abs(limit - start) > float(dtype.max):  # The distance from the start overflows.
        return 2 * _range(start / 2, limit / 2, delta / 2, dtype)
    result = np.empty(length, dtype.dtype)  # For some lengths that are too large, np.arange gives nothing.
    np.multiply(np.arange(len(result), dtype=dtype.dtype), delta, result)
    result += start
    return result
