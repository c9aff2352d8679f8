"""Dropout."""

from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static_ints
from ...errors import InvalidArgumentError
from ..elementwise.selection import where
from ..random import uniform
from ..shaping import broadcast_to, shape, static_shape


def dropout(
    x: TensorLike, rate: TensorLike, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Zeroes each value with probability `rate`, and scales the rest so that the expected sum stays.

    `noise_shape` broadcasts to the shape of `x`: along a size of 1 values are dropped together. None in it stands
    for the size of `x`.
    """
    x = convert_to_tensor(x)
    if x.dtype not in dt.FLOATS:
        raise InvalidArgumentError(f"dropout: x must be float32 or float64, got {x.dtype.name}")
    if isinstance(rate, Operand):
        shapes.with_rank(rate._dims, 0, "dropout: rate")
    else:
        rate = checked_rate("dropout", rate)
        if not rate:
            return x
    if noise_shape is None:
        keep = uniform(static_shape(x), dtype=x.dtype, seed=seed) >= rate
    else:
        keep = uniform(_filled_in(static_ints(noise_shape), x), dtype=x.dtype, seed=seed) >= rate
        keep = broadcast_to(keep, static_shape(x))
    return where(keep, x * (1 / (1 - rate)), 0.0, name=name)


def checked_rate(owner: str, rate: float) -> float:
    if not 0 <= rate < 1:
        raise InvalidArgumentError(f"{owner}: rate must be at least 0 and below 1, got {rate}")
    return float(rate)


def _filled_in(noise_shape: Any, x: Tensor) -> Any:
    if not isinstance(noise_shape, tuple):
        return noise_shape
    return [shape(x)[at] if size is None else size for at, size in enumerate(noise_shape, -len(noise_shape))]
