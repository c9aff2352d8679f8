"""Reshapes, broadcasts and joins, whose large copies run on the pool."""

import numpy as np

from ... import shapes
from ...core._tensor import spec_of
from ...core.opdef import Array
from ...core.registry import kernel_of
from ...ops.joining import CONCAT, concatenated
from ...ops.shaping import BROADCAST_TO, RESHAPE, reshaped
from .native._strided import contiguous, copy_into

_LARGE = 16384  # Elements. NumPy is done with fewer before Python has told the pool about them.


@kernel_of(RESHAPE)
def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    if not x.size or min(shape, default=0) < -1 or len(shape) > shapes.MAX_RANK:
        return x.reshape(reshaped(spec_of(x), shape).shape)
    # Cutting axes gives a view of any array, and joining them seldom does unless it is contiguous.
    return (contiguous(x) if len(shape) < x.ndim else x).reshape(shape)


@kernel_of(BROADCAST_TO)
def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else copy_into(np.empty(tuple(shape), x.dtype), x)  # NumPy 2.0 takes None.


@kernel_of(CONCAT)
def _concat(*values: Array, axis: int) -> Array:
    if type(axis) is not int:
        raise ValueError  # NumPy would flatten for None.
    if not values or values[0].size < _LARGE:
        return np.concatenate(values, axis)
    shape = concatenated(*map(spec_of, values), axis=axis).shape
    result, start = np.empty(shape, values[0].dtype), 0
    for value in values:
        end = start + value.shape[axis]
        copy_into(result[(slice(None),) * (axis % result.ndim) + (slice(start, end),)], value)
        start = end
    return result
