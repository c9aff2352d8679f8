"""Random ops. They draw from the state of the context that they were called, or traced, in."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..eager._dispatch import Op
from ..eager._tensor import Operand, Tensor
from ..eager.context import context
from ..eager.conversion import TensorLike, static, static_ints
from ..eager.opdef import REQUIRED, Array
from ..eager.random_state import RandomState
from ..eager.registry import define
from ..errors import InvalidArgumentError
from ..shapes import Dims, TensorSpec


def set_seed(seed: int | None) -> None:
    """Restarts the current context's random numbers. The same seed and the same ops give the same values."""
    context()._random.set_seed(None if seed is None else operator.index(seed))


def _sampler(name: str, draw: Callable[..., Array], dtypes: frozenset[dt.DType], **extra: Any) -> Op:
    def kernel(shape: Dims, dtype: dt.DType, seed: int | None, state: RandomState, **rest: Any) -> Array:
        return draw(state.stream(seed), shape, dtype.dtype, **rest)

    def infer(
        shape: Dims, dtype: dt.DType, minval: Any = None, maxval: Any = None, **rest: Any
    ) -> TensorSpec:
        if dtype not in dtypes:
            raise InvalidArgumentError(f"dtype must be {dt.describe(dtypes)}, got {dtype.name}")
        bounded = minval is not None and maxval is not None
        if bounded and not dtype.min <= operator.index(minval) < operator.index(maxval) <= dtype.max + 1:
            raise InvalidArgumentError(
                f"needs minval < maxval within {dtype.name}, got {minval} and {maxval}"
            )
        return TensorSpec.of(shapes.checked_sizes(shape), dtype)

    attrs = {"shape": REQUIRED, "dtype": dt.float32, "seed": None, "state": REQUIRED, **extra}
    return define(
        name,
        inputs={},
        attrs=attrs,
        fed_attrs=("shape", *extra),
        kernel=kernel,
        infer=infer,
        stateful=True,
        differentiable=False,
    )


def _truncated_normal(stream: "np.random.Generator", shape: tuple[int, ...], dtype: Any) -> Array:
    values: Array = stream.standard_normal(shape, dtype)
    while (outside := np.abs(values) > 2).any():
        values[outside] = stream.standard_normal(np.count_nonzero(outside), dtype)
    return values


UNIFORM = _sampler("RandomUniform", lambda stream, shape, dtype: stream.random(shape, dtype), dt.FLOATS)
NORMAL = _sampler(
    "RandomStandardNormal", lambda stream, shape, dtype: stream.standard_normal(shape, dtype), dt.FLOATS
)
TRUNCATED_NORMAL = _sampler("TruncatedNormal", _truncated_normal, dt.FLOATS)
UNIFORM_INT = _sampler(
    "RandomUniformInt",
    lambda stream, shape, dtype, minval, maxval: stream.integers(minval, maxval, shape, dtype),
    dt.INDICES,
    minval=REQUIRED,
    maxval=REQUIRED,
)


def _draw(op: Op, shape: Any, dtype: dt.DTypeLike, seed: int | None, name: str | None, **rest: Any) -> Tensor:
    seed = None if seed is None else operator.index(seed)
    return op(
        shape=static_ints(shape),
        dtype=dt.as_dtype(dtype),
        seed=seed,
        state=context()._random,
        name=name,
        **rest,
    )


def _scaled(values: Tensor, scale: TensorLike, shift: TensorLike) -> Tensor:
    if not (isinstance(scale, int | float) and scale == 1):
        values = values * scale
    return values if isinstance(shift, int | float) and shift == 0 else values + shift


def uniform(
    shape: Any,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: dt.DTypeLike = dt.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Values in [minval, maxval). For floats, `maxval` is 1 by default."""
    if dt.as_dtype(dtype).is_integer:
        if maxval is None:
            raise InvalidArgumentError("RandomUniformInt: integers need a maxval")
        return _draw(UNIFORM_INT, shape, dtype, seed, name, minval=static(minval), maxval=static(maxval))
    low, high = (
        bound if isinstance(bound, int | float | Operand) else np.asarray(bound)
        for bound in (minval, 1 if maxval is None else maxval)
    )
    return _scaled(_draw(UNIFORM, shape, dtype, seed, name), high - low, low)


def normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: dt.DTypeLike = dt.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    return _scaled(_draw(NORMAL, shape, dtype, seed, name), stddev, mean)


def truncated_normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: dt.DTypeLike = dt.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `normal`, but values more than two standard deviations from the mean are drawn again."""
    return _scaled(_draw(TRUNCATED_NORMAL, shape, dtype, seed, name), stddev, mean)
