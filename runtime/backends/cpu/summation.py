"""Ways to add many terms whose error does not grow with their number, for every kernel that needs one.

NumPy adds pairwise only along the last axis. Along any other it keeps one running sum, which in float32 drifts from a
few thousand terms on and stops growing at 2**24 of them.
"""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ... import shapes
from ...core.opdef import Array
from .native import _sums

GROUP = 16
"""The most arrays that one running sum takes."""
MAX_OVERLAP = 256
"""The most windows that may add to one pixel in single precision."""
MIN_REORDERED = 8192
"""The fewest elements for which `total` looks at the layout of a float array."""


def total(x: Array, axis: Any = None, keepdims: Any = False, average: bool = False) -> Any:
    """The sum over axes or, for floats and complex numbers, the `average`. It has the dtype of `x`."""
    if x.dtype.kind in "iu":
        return x.sum(axis, x.dtype, keepdims=keepdims)
    if x.itemsize == 2:
        return total(x.astype(np.float32), axis, keepdims, average).astype(x.dtype)
    if x.size < MIN_REORDERED or x.flags.c_contiguous:
        return _sums.total(x, axis, keepdims, average)
    # Reading a transposed array in the order of its memory is several times faster than copying it.
    order, axes = np.argsort(x.strides)[::-1].tolist(), shapes.normalize_axes(axis, x.shape)
    sums = _sums.total(x.transpose(order), tuple(map(order.index, axes)), True, average)
    sums = sums.transpose(np.argsort(order))
    return sums if keepdims else sums.squeeze(axes)


def add_all(terms: Iterable[Array], in_place: bool = False) -> Any:
    """The sum of arrays that come one at a time. They are added in groups, and the groups' sums likewise.

    With `in_place`, the terms may be overwritten.
    """
    add, remaining = operator.iadd if in_place else operator.add, iter(terms)
    sums = (functools.reduce(add, itertools.islice(remaining, GROUP - 1), first) for first in remaining)
    first, second = next(sums), next(sums, None)
    return first if second is None else add_all(itertools.chain((first, second), sums), in_place)


def widened(x: Array) -> Array:
    """In double precision."""
    return x.astype(np.promote_types(x.dtype, np.float64), copy=False)


def add_rows(result: Array, rows: Array, values: Array) -> Array:
    """`np.add.at`, but accurate however often a row comes."""
    if result.itemsize == 2:
        return add_rows(result.astype(np.float32), rows, values).astype(result.dtype)
    if values.size:
        _sums.scatter_add(result.reshape(-1, values.shape[1]), rows, values)
    return result
