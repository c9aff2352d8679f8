"""Shapes, which while tracing may be partly unknown, and the checks that shape rules share.

Rules work on `Dims`: a tuple in which None is an unknown size, or None for an unknown rank. They raise
InvalidArgumentError without the op's name, which the dispatcher adds.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, Self, TypeAlias

from .dtypes import DType, DTypeLike, as_dtype, float32
from .errors import ArgumentValueError, InvalidArgumentError

Dims: TypeAlias = tuple[int | None, ...] | None

MAX_RANK = 32


class TensorShape(tuple[Any, ...]):
    """A tuple of sizes with TensorFlow's methods. `TensorShape(None)` has an unknown rank."""

    __slots__ = ()

    def __new__(cls, dims: Iterable[int | None] | int | None = ()) -> "TensorShape":
        if dims is None or dims is _UNKNOWN:
            return _UNKNOWN
        return super().__new__(cls, (dims,) if isinstance(dims, int) else dims)

    @property
    def rank(self) -> int | None:
        return len(self)

    @property
    def ndims(self) -> int | None:
        return self.rank

    def as_list(self) -> list[int | None]:
        return list(self)

    def is_fully_defined(self) -> bool:
        return is_known(as_dims(self))

    def num_elements(self) -> int | None:
        return num_elements(as_dims(self))

    def is_compatible_with(self, other: Iterable[int | None] | None) -> bool:
        return compatible(as_dims(self), as_dims(other))

    def merge_with(self, other: Iterable[int | None] | None) -> "TensorShape":
        """All that is known of a shape that is both."""
        if not self.is_compatible_with(other):
            raise ArgumentValueError(f"the shapes {self} and {TensorShape(other)} are incompatible")
        return TensorShape(merge(as_dims(self), as_dims(other)))

    def with_rank(self, rank: int) -> "TensorShape":
        return self.merge_with((None,) * rank)

    def assert_is_compatible_with(self, other: Iterable[int | None] | None) -> None:
        self.merge_with(other)

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def concatenate(self, other: Iterable[int | None] | None) -> "TensorShape":
        first, second = as_dims(self), as_dims(other)
        return TensorShape(None if first is None or second is None else first + second)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return TensorShape(item) if isinstance(index, slice) else item

    def __add__(self, other: Iterable[Any]) -> "TensorShape":
        return TensorShape((*self, *other))

    def __radd__(self, other: Iterable[Any]) -> "TensorShape":
        return TensorShape((*other, *self))

    def __eq__(self, other: object) -> bool:
        if self is _UNKNOWN or other is _UNKNOWN:
            return self is other
        return super().__eq__(tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    __hash__ = tuple.__hash__


class _UnknownShape(TensorShape):
    __slots__ = ()

    @property
    def rank(self) -> None:
        return None

    def __len__(self) -> int:
        raise ValueError("this shape has an unknown rank; use tw.shape(x), or give input_signature a rank")

    def __iter__(self) -> Any:
        return len(self)

    def __getitem__(self, index: Any) -> Any:
        return self if isinstance(index, slice) else None

    def __bool__(self) -> bool:
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (None,)  # It is known by its identity.

    def __repr__(self) -> str:
        return "<unknown>"


_UNKNOWN: TensorShape = tuple.__new__(_UnknownShape)


class TensorSpec:
    """A tensor's dtype and what is known of its shape."""

    __slots__ = ("dims", "dtype", "name")

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: DTypeLike = float32, name: str | None = None
    ) -> None:
        self.dims: Dims = as_dims(shape)
        self.dtype: DType = as_dtype(dtype)
        self.name = name

    @classmethod
    def of(cls, dims: Dims, dtype: DType) -> Self:
        """Skips the constructor's checks."""
        spec = cls.__new__(cls)
        spec.dims, spec.dtype, spec.name = dims, dtype, None
        return spec

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> Self:
        return cls(tensor.shape, tensor.dtype, name)

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.dims)

    def with_dims(self, dims: Iterable[int | None] | None) -> "TensorSpec":
        return TensorSpec.of(None if dims is None else tuple(dims), self.dtype)

    def with_dtype(self, dtype: DTypeLike) -> "TensorSpec":
        return TensorSpec.of(self.dims, as_dtype(dtype))

    def is_compatible_with(self, other: Any) -> bool:
        """Whether a tensor, an array or another spec could be one and the same as this."""
        return self.dtype == other.dtype and compatible(self.dims, as_dims(other.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self.dims == other.dims and self.dtype is other.dtype

    def __hash__(self) -> int:
        return hash((self.dims, self.dtype))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype.name})"

    def __str__(self) -> str:
        sizes = "*" if self.dims is None else ",".join("?" if n is None else str(n) for n in self.dims)
        return f"{self.dtype.name}[{sizes}]"


def as_dims(shape: Iterable[int | None] | int | None) -> Dims:
    """Checks a shape that a user wrote. -1 is an unknown size, like None."""
    if shape is None or shape is _UNKNOWN:
        return None
    sizes = shape if isinstance(shape, Iterable) else [shape]
    dims = tuple(None if size is None or size == -1 else operator.index(size) for size in sizes)
    return checked_sizes(dims)


def checked_sizes(dims: Any) -> Dims:
    """A shape that an op was asked to make."""
    if dims is None:
        return None
    if not isinstance(dims, tuple) or any(n is not None and (type(n) is not int or n < 0) for n in dims):
        raise InvalidArgumentError(f"a shape is a list of whole numbers that are not negative, got {dims}")
    if len(dims) > MAX_RANK:
        raise InvalidArgumentError(f"a shape of rank {len(dims)} is above the limit of {MAX_RANK}")
    return dims


def is_known(dims: Dims) -> bool:
    return dims is not None and None not in dims


def num_elements(dims: Dims) -> int | None:
    return None if dims is None or None in dims else math.prod(dims)  # type: ignore[arg-type]


def same_size(a: int | None, b: int | None) -> bool:
    return a is None or b is None or a == b


def compatible(a: Dims, b: Dims) -> bool:
    return a is None or b is None or a == b or (len(a) == len(b) and all(map(same_size, a, b)))


def merge(a: Dims, b: Dims, what: str = "shapes") -> Dims:
    """All that is known of two shapes that must be equal."""
    if not compatible(a, b):
        raise InvalidArgumentError(f"{what} must be equal, got {a} and {b}")
    if a is None or b is None:
        return b if a is None else a
    return tuple(n if m is None else m for m, n in zip(a, b, strict=True))


def widest(first: TensorSpec, *others: TensorSpec) -> TensorSpec:
    """The most that is known of a tensor that could be any of these."""
    every = [spec.dims for spec in (first, *others)]
    if None in every or len({len(dims or ()) for dims in every}) > 1:
        return first.with_dims(None)
    return first.with_dims(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*every, strict=True))


def broadcast(a: Dims, b: Dims) -> Dims:
    if a is None or b is None:
        return None
    sizes = []
    for m, n in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if m != 1 and n != 1 and not same_size(m, n):
            raise InvalidArgumentError(f"shapes {a} and {b} cannot be broadcast together")
        sizes.append(n if m == 1 or (m is None and n != 1) else m)
    return tuple(reversed(sizes))


def with_rank(dims: Dims, rank: int, what: str) -> tuple[int | None, ...]:
    if dims is not None and len(dims) != rank:
        raise InvalidArgumentError(f"{what} must have rank {rank}, got shape {dims}")
    return (None,) * rank if dims is None else dims


def check_min_rank(dims: Dims, rank: int, what: str) -> None:
    if dims is not None and len(dims) < rank:
        raise InvalidArgumentError(f"{what} must have rank {rank} or more, got shape {dims}")


def normalize_axis(axis: Any, dims: Sequence[int | None], extra: int = 0) -> int:
    """`axis` counted from the front. With `extra=1` it may also name a new last axis."""
    rank = len(dims) + extra
    if type(axis) is not int:
        raise InvalidArgumentError(f"axis must be an int that is known when tracing, got {axis!r}")
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for shape {tuple(dims)}")
    return axis % rank


def normalize_axes(axis: Any, dims: Sequence[int | None]) -> tuple[int, ...]:
    """One axis, a tuple of them, or None for all."""
    if axis is None:
        return tuple(range(len(dims)))
    axes = tuple(normalize_axis(one, dims) for one in (axis if isinstance(axis, tuple) else (axis,)))
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"axis {axis} names an axis of shape {tuple(dims)} twice")
    return axes
