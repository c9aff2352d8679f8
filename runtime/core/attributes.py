"""The types of built-in ops' attributes, as in `attrs={"axis": attr.ints(None)}`.

Shape rules check an attribute's value, but trust it to be of its type. So types are checked where attributes come
from outside, which is when a stored graph is loaded.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from types import NoneType
from typing import Any

from ..dtypes import DType
from ._tensor import Operand, Tensor


class _Required:
    def __repr__(self) -> str:
        return "REQUIRED"

    def __reduce__(self) -> str:
        return "REQUIRED"  # So that a copied OpDef still has this very object.


REQUIRED: Any = _Required()
"""In `OpDef.attrs`, an attribute without a default."""

MAX_OUTPUTS = 1 << 16


class Access(Enum):
    """What an op does to the state that an attribute holds."""

    READ = auto()
    OVERWRITE = auto()
    """Writes a variable without reading it."""
    MODIFY = auto()
    """Reads a variable and writes it."""
    OPTIMIZE = auto()
    """Takes an optimizer's step. The attribute holds, for each gradient, its variable and then that one's slots."""
    DRAW = auto()
    """Advances a stream of random numbers."""


@dataclass(frozen=True)
class Attr:
    accepts: Callable[[Any], bool]
    default: Any = REQUIRED
    fed: bool = False
    """See `OpDef.fed_attrs`."""
    access: Access | None = None


def instance(*kinds: type) -> Callable[..., Attr]:
    return partial(Attr, lambda value: isinstance(value, kinds))


def nested(*kinds: type) -> Callable[..., Attr]:
    """One of the kinds, or tuples of them to any depth."""

    def accepts(value: Any) -> bool:
        return all(map(accepts, value)) if isinstance(value, tuple) else isinstance(value, kinds)

    return partial(Attr, accepts)


def _is_variable(value: Any) -> bool:
    return isinstance(value, Operand) and not isinstance(value, Tensor)


def _are_groups(value: Any) -> bool:
    return isinstance(value, tuple) and all(
        isinstance(group, tuple) and all(_is_variable(x) and x._spec == group[0]._spec for x in group)
        for group in value
    )


anything = instance(object)
flag = instance(int, NoneType)
number = instance(int, float)
seed = instance(int, NoneType)
text = instance(str, NoneType)
dtype = instance(DType)
ints = nested(int, NoneType)
padding = nested(str, int)
output_count = partial(Attr, lambda value: isinstance(value, int) and 0 <= value <= MAX_OUTPUTS)
function = partial(Attr, callable)
variable = partial(Attr, _is_variable)
variable_groups = partial(Attr, _are_groups)
variable_or_schedule = partial(Attr, lambda value: _is_variable(value) or callable(value))


def map_attr(value: Any, function: Callable[[Any], Any]) -> Any:
    """Applies a function to an attribute or, through nested tuples, to its items."""
    if not isinstance(value, tuple):
        return function(value)
    items = [map_attr(item, function) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return value._make(items) if hasattr(value, "_make") else tuple(items)


def operands_in(attrs: Mapping[str, Any]) -> list[Operand]:
    """The variables and tensors among the attributes."""
    items: list[Any] = []
    map_attr(tuple(attrs.values()), items.append)
    return [item for item in items if isinstance(item, Operand)]
