"""First values for variables. An initializer is a function of a shape and a dtype."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from . import dtypes as dt
from .core._tensor import Tensor
from .core.registry import did_you_mean
from .errors import InvalidArgumentError
from .ops import random
from .ops.creation import ones, zeros

Initializer: TypeAlias = Callable[[Sequence[int], dt.DType], Tensor]

_TRUNCATED_STDDEV = 0.87962566103423978  # Of a unit normal that is cut off at two.


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """The last two axes are inputs and outputs; any before them are a convolution's window."""
    if len(shape) < 2:
        return (max(math.prod(shape), 1),) * 2
    window = math.prod(shape[:-2])
    return max(window * shape[-2], 1), max(window * shape[-1], 1)


def _uniform(shape: Sequence[int], dtype: dt.DTypeLike, variance: float) -> Tensor:
    limit = math.sqrt(3 * variance)
    return random.uniform(shape, -limit, limit, dtype)


def _normal(shape: Sequence[int], dtype: dt.DTypeLike, variance: float) -> Tensor:
    return random.truncated_normal(shape, 0.0, math.sqrt(variance) / _TRUNCATED_STDDEV, dtype)


def glorot_uniform(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    return _uniform(shape, dtype, 2 / sum(_fans(shape)))


def glorot_normal(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    return _normal(shape, dtype, 2 / sum(_fans(shape)))


def he_uniform(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    return _uniform(shape, dtype, 2 / _fans(shape)[0])


def he_normal(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    return _normal(shape, dtype, 2 / _fans(shape)[0])


def uniform(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    """Within 0.05 of zero, whatever the shape."""
    return random.uniform(shape, -0.05, 0.05, dtype)


_BY_NAME: dict[str, Initializer] = {
    f.__name__: f for f in (glorot_uniform, glorot_normal, he_uniform, he_normal, uniform, zeros, ones)
}


def get(identifier: str | Initializer) -> Initializer:
    """The initializer of that name, or the function as it is."""
    if callable(identifier):
        return identifier
    if identifier not in _BY_NAME:
        raise InvalidArgumentError(
            f"there is no initializer {identifier!r}.{did_you_mean(identifier, _BY_NAME)}"
        )
    return _BY_NAME[identifier]


__all__ = [
    "Initializer",
    "get",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "ones",
    "uniform",
    "zeros",
]
