"""The element types of tensors."""

import builtins
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from .errors import ConversionError

__all__ = [
    "DType", "as_dtype", "bfloat16", "bool", "complex64", "complex128", "float16", "float32", "float64", "int8",
    "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

_finfo: Callable[[Any], Any] = ml_dtypes.finfo  # Unlike NumPy's, it knows bfloat16.


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for the kind of a dtype. NumPy itself does not know that bfloat16 is a float."""
    return "f" if dtype.type is ml_dtypes.bfloat16 else dtype.kind


class DType:
    """An element type. There is one object for each, which also equals its name and its NumPy type."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(name)  # NumPy takes any object with this attribute for a dtype.
        self.as_numpy_dtype = self.dtype.type
        self.size = self.dtype.itemsize
        self.is_bool = self.dtype.kind == "b"
        self.is_integer = self.dtype.kind in "iu"
        self.is_unsigned = self.dtype.kind == "u"
        self.is_floating = kind_of(self.dtype) == "f"
        self.is_complex = self.dtype.kind == "c"

    @property
    def base_dtype(self) -> "DType":
        return self

    def is_compatible_with(self, other: "DTypeLike") -> builtins.bool:
        return self is as_dtype(other)

    @property
    def real_dtype(self) -> "DType":
        return as_dtype(f"float{self.size * 4}") if self.is_complex else self

    @property
    def min(self) -> Any:
        return np.iinfo(self.dtype).min if self.is_integer else _finfo(self.dtype).min

    @property
    def max(self) -> Any:
        return np.iinfo(self.dtype).max if self.is_integer else _finfo(self.dtype).max

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, DType):
            return self is other
        try:
            return self is as_dtype(other)
        except ConversionError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tw.{self.name}"


DTypeLike: TypeAlias = Any
"""A DType, its name, or a NumPy or Python type."""

bool = DType("bool")
int8, int16, int32, int64 = (DType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{bits}") for bits in (16, 32, 64))
bfloat16 = DType("bfloat16")
complex64, complex128 = DType("complex64"), DType("complex128")

# The sets from which ops say what they accept. HALVES can be stored, moved and cast anywhere. Only an XLA
# device computes with them, and there they go wherever float32 does.
BOOLS = frozenset({bool})
INDICES = frozenset({int32, int64})
SIGNED_INTEGERS = frozenset({int8, int16, int32, int64})
INTEGERS = SIGNED_INTEGERS | {uint8, uint16, uint32, uint64}
HALVES = frozenset({float16, bfloat16})
FLOATS = frozenset({float32, float64})
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
REALS = INTEGERS | FLOATS
NUMBERS = INTEGERS | INEXACT
DIFFERENTIABLE = INEXACT | HALVES
ALL = NUMBERS | BOOLS | HALVES

_LOOKUP: dict[object, DType] = {key: t for t in ALL for key in (t.name, t.dtype)}
_LOOKUP |= {float: float32, int: int32, "float": float32, "int": int32}


def as_dtype(value: DTypeLike) -> DType:
    if isinstance(value, DType):
        return value
    try:
        if value is not None:
            return _LOOKUP.get(value) or _LOOKUP[np.dtype(value).newbyteorder("=")]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise ConversionError(f"{value!r} is not a tensor dtype; expected {describe(ALL)}")


def describe(dtypes: Iterable[DType]) -> str:
    """The names, for an error message: `float32 or float64`."""
    ordered = sorted(dtypes, key=lambda t: ("fciub".index(kind_of(t.dtype)), t.size, t.name))
    *rest, last = (t.name for t in ordered)
    return f"{', '.join(rest)} or {last}" if rest else last
