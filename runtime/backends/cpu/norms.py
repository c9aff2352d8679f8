"""Norms and variances. Their squares are summed in double precision, and rescaled where even that is too narrow."""

import math
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of
from ...ops.norms import EUCLIDEAN_NORM, GLOBAL_NORM, L2_NORMALIZE, WIDE_DIV
from ...ops.variance import DEVIATION, STANDARDIZE, VARIANCE
from .native import _sums

# By the dtype's letter: a root of squares up to this, and down to its inverse, is exact and can be divided by.
_SAFE_ROOTS = {"f": 1e30, "F": 1e30, "d": 1e140, "D": 1e140}


def _mean(x: Array, axis: Any) -> Array:
    """In double precision, and exact for a constant, whose spread is then exactly 0."""
    mean = _sums.total(x, axis, True, True, True)
    if mean.dtype == x.dtype:
        mean += _sums.total(np.asarray(x - mean), axis, True, True)
    return mean


def _length(x: Array, axis: Any) -> Array:
    return np.sqrt(_sums.squares(x, axis))


def _deviation(x: Array, axis: Any, mean: Array) -> Array:
    return np.sqrt(_sums.squares(x, axis, mean, True))


def _is_safe(roots: Array, x: Array) -> bool:
    return _sums.all_between(roots, 1 / _SAFE_ROOTS[x.dtype.char], _SAFE_ROOTS[x.dtype.char])


def _rescaled(x: Array, axis: Any) -> tuple[Array, Array]:
    """`x` divided by a power of two near its largest value, which loses no digit, and that power as a float64."""
    peak = np.maximum(abs(x.real), abs(x.imag)).max(axis, keepdims=True, initial=np.finfo(x.dtype).tiny)
    scale = np.ldexp(np.ones_like(peak), np.frexp(peak)[1] - 1)
    return np.asarray(x / scale), scale.astype(np.float64)


def _result(value: Array, x: Array, axis: Any, keepdims: bool) -> Array:
    value = np.asarray(value, x.dtype.char.lower())
    return value if keepdims else value.squeeze(axis)


@kernel_of(EUCLIDEAN_NORM)
def _norm(x: Array, axis: Any, keepdims: bool) -> Array:
    length = _length(x, axis)
    if x.dtype.char in "dD" and not _is_safe(length, x):
        scaled, scale = _rescaled(x, axis)
        length = _length(scaled, axis) * scale
    return _result(length, x, axis, keepdims)


@kernel_of(GLOBAL_NORM)
def _global_norm(*values: Array, wide: bool) -> Any:
    length = math.sqrt(sum([_sums.squares(x.ravel("K")).item() for x in values]))
    if values[0].dtype == np.float64 and not 1 / _SAFE_ROOTS["d"] < length < _SAFE_ROOTS["d"]:
        length = _norm(np.array([_norm(x, None, False) for x in values]), None, False).item()
    return np.array(length, np.float64 if wide else values[0].dtype)


@kernel_of(WIDE_DIV)
def _wide_divide(x: Array, divisor: Array) -> Any:
    if divisor.ndim:
        raise ValueError
    number = float(divisor)
    return x / number if 1e-30 < abs(number) < 1e30 else (x / divisor).astype(x.dtype)


def _divisor(root: Array, x: Array) -> Array:
    """What is divided by a root of 0 is itself 0, and stays so."""
    return np.where(root == 0, 1, root).astype(x.dtype.char.lower())


@kernel_of(L2_NORMALIZE)
def _normalize(x: Array, axis: Any, min_norm: float) -> Any:
    length = np.maximum(_length(x, axis), min_norm)
    if _is_safe(length, x):
        return x / length.astype(x.dtype.char.lower())
    x, scale = _rescaled(x, axis)
    return x / _divisor(np.maximum(_length(x, axis), min_norm / scale), x)


@kernel_of(VARIANCE)
def _variance(x: Array, axis: Any, keepdims: bool) -> Array:
    variance = _sums.squares(x, axis, _mean(x, axis), True)
    if x.dtype.char in "dD" and not np.isfinite(variance).all():
        variance = np.square(_standard_deviation(x, axis, True, 0))
    return _result(variance, x, axis, keepdims)


@kernel_of(DEVIATION)
def _standard_deviation(x: Array, axis: Any, keepdims: bool, epsilon: float) -> Array:
    root = np.sqrt(_sums.squares(x, axis, _mean(x, axis), True) + epsilon)
    if x.dtype.char in "dD" and not _is_safe(root, x):
        scaled, scale = _rescaled(x, axis)
        root = np.hypot(_deviation(scaled, axis, _mean(scaled, axis)) * scale, math.sqrt(epsilon))
    return _result(root, x, axis, keepdims)


@kernel_of(STANDARDIZE)
def _standardize(x: Array, axis: Any, epsilon: float) -> Any:
    mean = _mean(x, axis)
    root = np.sqrt(_sums.squares(x, axis, mean, True) + epsilon)
    if not _is_safe(root, x):
        x, scale = _rescaled(x, axis)
        mean = _mean(x, axis)
        root = _divisor(np.hypot(_deviation(x, axis, mean), math.sqrt(epsilon) / scale), x)
    # Beside a large offset, what rounding takes from the mean is no small share of the spread.
    rounded = mean.astype(x.dtype)
    y = x - rounded
    y -= (mean - rounded).astype(x.dtype)
    y /= root.astype(x.dtype.char.lower())
    return y
