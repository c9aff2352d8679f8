"""Sizes for functions that are composed of ops: numbers where tracing knows them, and else int32 tensors."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..core._tensor import Tensor
from ..core.conversion import static, static_ints
from ..errors import InvalidArgumentError
from .elementwise.arithmetic import cast
from .joining import unstack
from .shaping import shape


def rank_of(x: Tensor, function: str, least: int = 0) -> int:
    if x._dims is None:
        raise InvalidArgumentError(f"{function} must know the rank of its input; give input_signature one")
    shapes.check_min_rank(x._dims, least, f"{function}: the input")
    return len(x._dims)


def axis_of(x: Tensor, axis: Any, function: str) -> int:
    """`axis` counted from the front."""
    rank_of(x, function)
    try:
        return shapes.normalize_axis(static(axis), x.shape)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{function}: {error}") from None


def size_of(x: Tensor, axis: int) -> Any:
    return shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def sizes_of(x: Tensor, function: str, least: int = 0) -> list[Any]:
    return [size_of(x, axis) for axis in range(rank_of(x, function, least))]


def as_size(value: Any) -> Any:
    size = static(value)
    return cast(size, dt.int32) if isinstance(size, Tensor) else size


def as_sizes(values: Any) -> list[Any]:
    """The items of a list or of a vector, whose length must be known."""
    items = static_ints(values)
    return [as_size(item) for item in (unstack(items) if isinstance(items, Tensor) else items)]


def product(sizes: Iterable[Any]) -> Any:
    return functools.reduce(operator.mul, sizes, 1)
