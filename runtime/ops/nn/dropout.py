"""Dropout."""

from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static_ints
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..elementwise.selection import where
from ..families import fused
from ..lookup.ranges import arange
from ..random import uniform
from ..shaping import broadcast_to, reshape, shape, size, static_shape

SEED_DTYPES = frozenset({dt.int32})


def draw_seed(seed: int | None) -> Tensor:
    """Two numbers from the random stream, which decide all that one execution of Dropout drops."""
    return uniform((2,), -(2**31), 2**31, dt.int32, seed)


def check_dropout(seed: TensorSpec, rate: float) -> None:
    if not shapes.compatible(seed.dims, (2,)):
        raise InvalidArgumentError(f"seed must have shape (2,), got {seed.dims}")
    if not 0 <= rate < 1:
        raise InvalidArgumentError(f"rate must be at least 0 and below 1, got {rate}")


def _dropout_spec(x: TensorSpec, seed: TensorSpec, rate: float) -> TensorSpec:
    check_dropout(seed, rate)
    return x


def _dropout(x: Tensor, seed: Tensor, rate: float) -> Tensor:
    """Whether an element stays is a hash of its position, so nothing is kept for the gradient.

    The hash needs only int32 arithmetic that wraps around, which every backend has. dropout.h has it too.
    """
    count = shapes.num_elements(x._dims)
    bits = (arange(size(x) if count is None else count) + seed[0]) * -1640531535
    bits = bits * (bits // 65536 + -2048144789) + seed[1]
    bits = bits * (bits // 65536 + -1028477387)
    keep = bits >= int(rate * 2**32) - 2**31
    return where(reshape(keep, static_shape(x)), x * (1 / (1 - rate)), 0.0)


def _drop_alike(op: Record, t: Tensor, _: None = None) -> Tensor:
    return DROPOUT(t, *op.saved, **op.attrs)


DROPOUT: Op = fused(
    "Dropout",
    _dropout,
    inputs={"x": "T", "seed": SEED_DTYPES},
    dtypes=dt.FLOATS,
    attrs={"rate": attr.number()},
    infer=_dropout_spec,
    saves=("seed",),
    vjp=lambda op, g: (_drop_alike(op, g), None),
    jvp=_drop_alike,
    cost=costs.per_output(),
    _overwrites=True,
)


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
            return DROPOUT(x, draw_seed(seed), rate=rate, name=name)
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
