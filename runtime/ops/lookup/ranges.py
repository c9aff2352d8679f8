"""Evenly spaced numbers, and the identity matrix."""

import math
from typing import Any

import numpy as np

from ... import dtypes as dt
from ...core import attributes as attr
from ...core import costs
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static, static_ints
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..elementwise.arithmetic import cast
from ..elementwise.rounding import ceil
from ..joining import concat
from ..shaping import broadcast_to, shape, stop_gradient
from .gathering import one_hot

_BY_WIDTH = (dt.int32, dt.int64, dt.float32, dt.float64)


def range_length(start: Any, limit: Any, delta: Any, dtype: dt.DType) -> int | None:
    if dtype not in _BY_WIDTH:
        raise InvalidArgumentError(f"dtype must be {dt.describe(_BY_WIDTH)}, got {dtype.name}")
    numbers, got = (start, limit, delta), f"got start {start}, limit {limit} and delta {delta}"
    kinds = (int,) if dtype.is_integer else (int, float)
    lowest, highest = np.array([dtype.min, dtype.max]).tolist()
    if not all(n is None or (type(n) in kinds and lowest <= n <= highest) for n in numbers):
        raise InvalidArgumentError(f"needs finite scalars that fit {dtype.name}, {got}")
    if None in numbers:
        return None
    if not dtype.is_integer:
        start, limit, delta = np.array(numbers, dtype.dtype)
    if delta == 0 or (start != limit and (start < limit) != (delta > 0)):
        raise InvalidArgumentError(f"delta must lead from start to limit, {got}")
    if dtype.is_integer:
        return -((start - limit) // delta)
    with np.errstate(over="ignore"):
        steps = (limit - start) / delta if abs(limit - start) < math.inf else limit / delta - start / delta
    return math.ceil(min(float(steps), dt.int64.max))


RANGE = define(
    "Range",
    cost=costs.per_output(),
    inputs={},
    attrs={
        "start": attr.number(0, fed=True),
        "limit": attr.number(fed=True),
        "delta": attr.number(1, fed=True),
        "dtype": attr.dtype(dt.int32),
    },
    infer=lambda dtype, **numbers: TensorSpec.of((range_length(**numbers, dtype=dtype),), dtype),
    differentiable=False,
    kernel_checks_shapes=True,
)


def _natural_dtype(number: TensorLike) -> dt.DType:
    if type(number) is int and abs(number) < 2**31:
        return dt.int32
    dtype = number.dtype if hasattr(number, "dtype") else convert_to_tensor(number).dtype
    return dt.as_dtype(dtype) if dtype in _BY_WIDTH else dt.int32


def arange(
    start: TensorLike,
    limit: TensorLike = None,
    delta: TensorLike = 1,
    dtype: dt.DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """From `start` up to but not including `limit`, or from 0 to `start`. The dtype is the widest of the three."""
    given = (0, start, delta) if limit is None else (start, limit, delta)
    dtype = max(map(_natural_dtype, given), key=_BY_WIDTH.index) if dtype is None else dt.as_dtype(dtype)
    start, limit, delta = numbers = static(given)
    if not any(isinstance(n, Tensor) and not n.dtype.is_integer for n in numbers):
        return RANGE(start=start, limit=limit, delta=delta, dtype=dtype, name=name)
    # Only integers can be fed to an attribute, so the steps between traced floats are counted by ops.
    start, limit, delta = (
        stop_gradient(cast(n, dtype)) if isinstance(n, Tensor) else convert_to_tensor(n, dtype)
        for n in numbers
    )
    count = cast(ceil((limit - start) / delta), dt.int64)
    return RANGE(start=0, limit=static(count), delta=1, dtype=dtype, name=name) * delta + start


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: dt.DTypeLike = dt.float32,
    name: str | None = None,
) -> Tensor:
    """Ones on the diagonal and zeros elsewhere, repeated over `batch_shape`."""
    rows, columns = static((num_rows, num_rows if num_columns is None else num_columns))
    matrix = one_hot(arange(rows, dtype=dt.int64), columns, dtype=dtype, name=name)
    if batch_shape is None:
        return matrix
    batch = static_ints(batch_shape)
    if isinstance(batch, Tensor):
        return broadcast_to(matrix, concat([batch, shape(matrix, batch.dtype)], 0))
    return broadcast_to(matrix, (*batch, rows, columns) if isinstance(batch, tuple) else batch)
