"""Tensors filled with one value."""

from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._tensor import Operand, Tensor
from ..core.conversion import TensorLike, convert_to_tensor, from_array, static_ints
from ..core.opdef import Array
from ..shapes import Dims, TensorSpec
from .families import linear
from .shaping import SUM_TO_SHAPE, static_shape


def _fill_spec(value: TensorSpec, dims: Dims) -> TensorSpec:
    shapes.with_rank(value.dims, 0, "value")
    return value.with_dims(shapes.checked_sizes(dims))


def filled(shape: tuple[int, ...], value: Any, dtype: np.dtype[Any]) -> Array:
    """In a third of the time of np.full."""
    array = np.empty(shape, dtype)
    array.fill(value)
    return array


def _fill(value: Array, dims: tuple[int, ...]) -> Array:
    if value.ndim or len(dims) > shapes.MAX_RANK:
        raise ValueError
    return filled(dims, value, value.dtype)


FILL = linear(
    "Fill",
    cost=costs.COPY,
    inputs={"value": "T"},
    attrs={"dims": attr.ints(fed=True)},
    kernel=_fill,
    infer=_fill_spec,
    transpose=lambda op, g: SUM_TO_SHAPE(g, shape=()),
    kernel_checks_shapes=True,
)


def fill(dims: Any, value: TensorLike, name: str | None = None) -> Tensor:
    return FILL(value, dims=static_ints(dims), name=name)


def _full(shape: Any, number: int, dtype: dt.DTypeLike, name: str | None) -> Tensor:
    dims = static_ints(shape)
    value = from_array(np.array(number, dt.as_dtype(dtype).dtype))
    return value if type(dims) is tuple and not dims else FILL(value, dims=dims, name=name)


def zeros(shape: Any, dtype: dt.DTypeLike = dt.float32, name: str | None = None) -> Tensor:
    return _full(shape, 0, dtype, name)


def ones(shape: Any, dtype: dt.DTypeLike = dt.float32, name: str | None = None) -> Tensor:
    return _full(shape, 1, dtype, name)


def _full_like(like: TensorLike, number: int, dtype: dt.DTypeLike, name: str | None) -> Tensor:
    operand = like if isinstance(like, Operand) else convert_to_tensor(like)
    return _full(static_shape(operand), number, dtype or operand.dtype, name)


def zeros_like(input: TensorLike, dtype: dt.DTypeLike = None, name: str | None = None) -> Tensor:
    return _full_like(input, 0, dtype, name)


def ones_like(input: TensorLike, dtype: dt.DTypeLike = None, name: str | None = None) -> Tensor:
    return _full_like(input, 1, dtype, name)
