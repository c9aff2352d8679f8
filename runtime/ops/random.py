"""Random ops. They draw from the state of the context that they were called, or traced, in."""

import functools
import operator
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, static, static_ints
from ..core.opdef import Array
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..execution.context import context
from ..execution.random_state import RandomState
from ..shapes import Dims, TensorSpec
from .elementwise.selection import where
from .families import unchanged

_STATE = attr.instance(RandomState)(access=attr.Access.DRAW)


def set_seed(seed: int | None) -> None:
    """Restarts the current context's random numbers. The same seed and the same ops give the same values."""
    context()._random.set_seed(None if seed is None else operator.index(seed))


def _sampler(name: str, dtypes: frozenset[dt.DType], **extra: attr.Attr) -> Op:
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

    attrs = {
        "shape": attr.ints(fed=True),
        "dtype": attr.dtype(dt.float32),
        "seed": attr.seed(None),
        "state": _STATE,
        **extra,
    }
    return define(
        name,
        cost=costs.per_output(),
        inputs={},
        attrs=attrs,
        infer=infer,
        stateful=True,
        differentiable=False,
    )


UNIFORM = _sampler("RandomUniform", dt.FLOATS)
NORMAL = _sampler("RandomStandardNormal", dt.FLOATS)
TRUNCATED_NORMAL = _sampler("TruncatedNormal", dt.FLOATS)
UNIFORM_INT = _sampler("RandomUniformInt", dt.INDICES, minval=attr.ints(fed=True), maxval=attr.ints(fed=True))


def _source(seed: int | None) -> dict[str, Any]:
    """The attributes that say which stream an op draws from."""
    return {"seed": None if seed is None else operator.index(seed), "state": context()._random}


def _draw(op: Op, shape: Any, dtype: dt.DTypeLike, seed: int | None, name: str | None, **rest: Any) -> Tensor:
    return op(shape=static_ints(shape), dtype=dt.as_dtype(dtype), name=name, **_source(seed), **rest)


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
    values = _draw(UNIFORM, shape, dtype, seed, name)
    low, high = minval, 1 if maxval is None else maxval
    if (
        isinstance(low, int | float)
        and isinstance(high, int | float)
        and _stays_below(low, high, values.dtype)
    ):
        return _scaled(values, high - low, low)
    low, high = (convert_to_tensor(bound, dtype_hint=values.dtype) for bound in (low, high))
    values = (values * (high / 2 - low / 2) + low / 2) * 2  # The whole span may overflow.
    # Rounding takes half a step from the lowest value and gives it to the excluded one, so this evens them out.
    return where((values >= high) & (low < high), low, values)


@functools.lru_cache(maxsize=256)
def _stays_below(low: float, high: float, dtype: dt.DType) -> bool:
    """Whether even the largest draw stays below `high` when it is scaled and shifted in the dtype's arithmetic."""
    if not max(abs(low), abs(high)) < float(dtype.max) / 2:
        return False
    number = dtype.dtype.type
    return bool(np.nextafter(number(1), number(0)) * number(high - low) + number(low) < number(high))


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


def _shuffle(value: Array, seed: int | None, state: RandomState) -> Array:
    return value[state.stream(seed).permutation(len(value))] if value.ndim else value


# It has no gradient rule, so asking for one is NOT_FOUND rather than a silent None.
SHUFFLE = define(
    "RandomShuffle",
    cost=costs.COPY,
    inputs={"value": "T"},
    attrs={"seed": attr.seed(None), "state": _STATE},
    kernel=_shuffle,
    infer=unchanged,
    stateful=True,
    kernel_checks_shapes=True,
)


def shuffle(value: TensorLike, seed: int | None = None, name: str | None = None) -> Tensor:
    """Puts the slices along the first axis in a random order."""
    return SHUFFLE(value, name=name, **_source(seed))


def _classes_spec(logits: TensorSpec, num_samples: int | None, dtype: dt.DType, **source: Any) -> TensorSpec:
    batch, classes = shapes.with_rank(logits.dims, 2, "logits")
    if dtype not in dt.INDICES:
        raise InvalidArgumentError(f"dtype must be int32 or int64, got {dtype.name}")
    if classes == 0:
        raise InvalidArgumentError(f"logits of shape {logits.dims} have no classes")
    if classes is not None and classes - 1 > dtype.max:
        raise InvalidArgumentError(f"the classes of logits of shape {logits.dims} do not fit int32")
    return TensorSpec.of(shapes.checked_sizes((batch, num_samples)), dtype)


MULTINOMIAL = define(
    "Multinomial",
    cost=costs.per_input(4),
    inputs={"logits": dt.FLOATS},
    attrs={
        "num_samples": attr.ints(fed=True),
        "dtype": attr.dtype(dt.int64),
        "seed": attr.seed(None),
        "state": _STATE,
    },
    infer=_classes_spec,
    stateful=True,
    differentiable=False,
)


def categorical(
    logits: TensorLike,
    num_samples: Any,
    dtype: dt.DTypeLike = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Class indices, `num_samples` for each row of unnormalized log-probabilities. A class at -inf is never drawn."""
    return MULTINOMIAL(
        logits,
        num_samples=static(num_samples),
        dtype=dt.as_dtype(dtype or dt.int64),
        name=name,
        **_source(seed),
    )
