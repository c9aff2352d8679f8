"""Sums, means, products and extremes over axes."""

import functools
import math
from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core.opdef import Array, Kernel
from ...core.registry import kernel_of, set_kernel
from ...ops.creation import filled
from ...ops.elementwise.arithmetic import ADD_N
from ...ops.extremes import ALL, ANY, MAX, MIN
from ...ops.product import PROD, PROD_GRAD
from ...ops.reduction import CUMSUM, MEAN, MEAN_GRAD, SUM, SUM_GRAD, spread_spec
from ...ops.shaping import SUM_TO_SHAPE
from ...shapes import TensorSpec
from .native import _extremes, _sums
from .native._strided import SharedUfunc, copy_into
from .summation import GROUP, MIN_REORDERED, add_all, total

_add = SharedUfunc(np.add)


def _reduce(ufunc: np.ufunc, x: Array, axis: Any, keepdims: Any, **options: Any) -> Any:
    if not x.ndim:  # NumPy takes axis 0 of a scalar. Every other bad axis it refuses by itself.
        shapes.normalize_axes(axis, ())
    return ufunc.reduce(x, axis, x.dtype, keepdims=keepdims, **options)


@kernel_of(SUM)
def _sum(x: Array, axis: Any, keepdims: bool) -> Any:
    return total(x, axis, keepdims) if x.dtype.kind in "fc" else _reduce(np.add, x, axis, keepdims)


@kernel_of(MEAN)
def _mean(x: Array, axis: Any, keepdims: bool) -> Any:
    if x.dtype.kind in "fc":
        return (_sums.total if x.size < MIN_REORDERED else total)(x, axis, keepdims, True)
    # Integers are divided before they are summed, so nothing wraps, and rounded toward zero as in TensorFlow.
    count = max(math.prod(x.shape[at] for at in shapes.normalize_axes(axis, x.shape)), 1)
    quotients, remainders = (total(y, axis, keepdims) for y in np.divmod(x.astype(f"{x.dtype.kind}8"), count))
    floor = quotients + remainders // count
    return (floor + ((floor < 0) & (remainders % count != 0))).astype(x.dtype)


@kernel_of(SUM_GRAD)
def _spread(g: Array, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Array:
    if axis is None and not g.ndim and not keepdims:
        return filled(shape, g, g.dtype)
    spread_spec(TensorSpec.of(g.shape, dt.float32), shape, axis, keepdims)
    return copy_into(np.empty(shape, g.dtype), np.asarray(g) if keepdims else np.expand_dims(g, axis))


@kernel_of(MEAN_GRAD)
def _spread_mean(g: Array, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Array:
    if axis is None and not keepdims and g.dtype.kind == "f" and not g.ndim:
        return filled(shape, float(g) / (math.prod(shape) or 1), g.dtype)
    return _spread(g / (math.prod(shape) // max(g.size, 1)), shape, axis, keepdims)


@kernel_of(SUM_TO_SHAPE)
def _sum_to_shape(x: Array, shape: tuple[int, ...]) -> Array:
    if x.shape == shape:
        return x
    lead = x.ndim - len(shape)
    axes = tuple(axis for axis in range(x.ndim) if axis < lead or shape[axis - lead] == 1)
    summed = np.asarray(total(x, axes, True))
    if summed.shape[lead:] != shape:
        raise ValueError
    return summed.reshape(shape)


@kernel_of(ADD_N)
def _add_n(*inputs: Array) -> Any:
    return add_all(inputs) if len(inputs) > GROUP else functools.reduce(_add, inputs)


@kernel_of(CUMSUM)
def _cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    if x.dtype.kind in "fc":
        return _sums.cumsum(x, axis, exclusive, reverse)
    order = (slice(None),) * (axis % x.ndim) + (slice(None, None, -1 if reverse else 1),)
    sums = np.add.accumulate(x[order], axis, x.dtype)[order]
    return sums - x if exclusive else sums


def _extreme(ufunc: np.ufunc, empty: Any) -> Kernel:
    """`empty(dtype)` is the result for no values."""

    def kernel(x: Array, axis: Any, keepdims: Any) -> Any:
        if x.size >= 4096 and x.dtype.kind == "f" and x.itemsize >= 4:
            axes = sorted(shapes.normalize_axes(axis, x.shape))
            if 0 < len(axes) < x.ndim and axes[-1] - axes[0] < len(axes):  # One run of axes.
                before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
                found = _extremes.extremes(
                    x.reshape(math.prod(before), -1, math.prod(after)), ufunc is np.minimum
                )
                return found.reshape(before + (1,) * (len(axes) if keepdims else 0) + after)
        if x.size and x.ndim:
            return ufunc.reduce(x, axis, keepdims=keepdims)
        return _reduce(ufunc, x, axis, keepdims, initial=empty(x.dtype))

    return kernel


set_kernel(MAX, _extreme(np.maximum, lambda t: -np.inf if t.kind == "f" else np.iinfo(t).min))
set_kernel(MIN, _extreme(np.minimum, lambda t: np.inf if t.kind == "f" else np.iinfo(t).max))
set_kernel(ANY, _extreme(np.logical_or, lambda t: False))
set_kernel(ALL, _extreme(np.logical_and, lambda t: True))


@kernel_of(PROD)
def _prod(x: Array, axis: Any, keepdims: Any) -> Any:
    """Each factor adds its rounding error, and a partial product may leave the range of float32."""
    if x.dtype.char not in "fF":
        return _reduce(np.multiply, x, axis, keepdims)
    return x.dtype.type(_reduce(np.multiply, x.astype("d" if x.dtype.char == "f" else "D"), axis, keepdims))


def _times(a: Array, b: Array) -> Array:
    """Multiplies dual numbers of several infinitesimals, each of which squares to zero.

    Along the first axis, entry `m` is the coefficient of the product of the infinitesimals whose bits `m` has.
    """
    return np.array([sum(a[s] * b[m ^ s] for s in range(m + 1) if s & m == s) for m in range(len(a))])


def _products_before(terms: Array) -> Array:
    """For each place along the last axis, the product of the terms before it."""
    result = np.zeros_like(terms)
    result[0, ..., :1] = 1
    result[..., 1:] = terms[..., :-1]
    if len(terms) == 1:
        return result.cumprod(-1)
    for power in range((terms.shape[-1] - 1).bit_length()):
        step = 1 << power
        result[..., step:] = _times(result[..., step:], result[..., :-step])
    return result


@kernel_of(PROD_GRAD)
def _product_of_others(x: Array, *directions: Array, axis: Any) -> Array:
    """Each direction gets an infinitesimal, and the derivative along all is the coefficient of their product."""
    if not x.size:
        return x
    axes = shapes.normalize_axes(axis, x.shape)
    order = [*(at for at in range(x.ndim) if at not in axes), *axes]
    length = math.prod(x.shape[at] for at in axes)
    terms = np.zeros((1 << len(directions), x.size // length, length), np.promote_types(x.dtype, np.float64))
    for at, value in enumerate((x, *directions)):
        terms[(1 << at) >> 1] = value.transpose(order).reshape(-1, length)
    others = _times(_products_before(terms), _products_before(terms[..., ::-1])[..., ::-1])[-1].astype(
        x.dtype
    )
    return others.reshape([x.shape[at] for at in order]).transpose([order.index(at) for at in range(x.ndim)])
