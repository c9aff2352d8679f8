"""What of a call's arguments decides which trace serves it."""

import inspect
import reprlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import nest
from ..core._dispatch import current_scope
from ..core._tensor import Operand, Tensor
from ..core.conversion import convert_to_tensor
from ..errors import ConversionError
from ..execution.context import executing_eagerly
from ..shapes import TensorSpec
from ..variables import Variable
from .streams import Stream, StreamSpec

REASONS = ("structure", "dtype", "shape", "python_value")


class Key(NamedTuple):
    layout: Hashable
    leaves: tuple[Any, ...]
    """`(dims, dtype name)` for a tensor, and a `_Value` for anything else."""
    orders: tuple[tuple[Any, ...], ...] = ()
    """The keys of each dict as a loop meets them, which the layout leaves out."""
    in_training: bool = False
    """What the layers in the function inherit from a layer that calls it."""


@dataclass(frozen=True, eq=False)
class _Value:
    """A Python argument. It is kept alive, so that no later object can take its identity."""

    token: Any
    value: Any

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Value) and self.token == other.token


def _leaf_key(value: Any) -> Any:
    if isinstance(value, Tensor | TensorSpec):
        return value._dims if isinstance(value, Tensor) else value.dims, value.dtype.name
    return _python_value(value)


def _python_value(value: Any) -> _Value:
    if isinstance(value, float | complex):  # NaN equals itself here, and -0.0 is not 0.0.
        return _Value((type(value), repr(value)), value)
    if isinstance(value, set | frozenset):
        return _Value((type(value), frozenset(map(_python_value, value))), value)
    if isinstance(value, deque | bytearray):
        return _Value((type(value), *map(_python_value, value)), value)
    # Variables compare element by element, and so go by identity, as objects without a hash do.
    by_value = isinstance(value, Hashable) and not hasattr(value, "__array__")
    return _Value((type(value), value if by_value else id(value)), value)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, Operand)


def _key_orders(structure: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(structure, Mapping):
        yield tuple(structure)
    for child in structure if type(structure) in (list, tuple) else nest.children(structure, "").values():
        if type(child) is not Tensor and nest.is_nested(child):
            yield from _key_orders(child)


PLAIN_TYPES = frozenset({type(None), bool, int, str})


def outline_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, list[Tensor]]:
    """What decides the key of a call with only tensors and plain values, found without binding, and its tensors.

    For any other call the outline is None.
    """
    outline: list[Any] = [current_scope().training, len(args), *kwargs]
    tensors = []
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) is Tensor:
            outline.append((x._dims, x.dtype.name))
            tensors.append(x)
        elif type(x) in PLAIN_TYPES:
            outline.append((type(x), x))
        else:
            return None, tensors
    return tuple(outline), tensors


class Call:
    """Arguments bound to their parameters, with arrays made tensors."""

    def __init__(self, bound: inspect.BoundArguments) -> None:
        bound.apply_defaults()
        self._bound = bound
        self._values = tuple(bound.arguments.values())
        leaves, layout = nest.flatten_with_layout(self._values)
        self.leaves = [convert_to_tensor(x) if _is_array(x) else x for x in leaves]
        keys = list(map(_leaf_key, self.leaves))
        # A data set or an iterator is an input, so that one trace serves all of its kind and keeps none alive.
        self._streams = {
            at: x for at, x in enumerate(leaves) if isinstance(x, Stream) and executing_eagerly()
        }
        for at, stream in self._streams.items():
            self.leaves[at], keys[at] = stream._as_tensor(), _Value(stream._kind(), stream._kind())
        self.key = Key(
            layout,
            tuple(keys),
            tuple(_key_orders(self._values)),
            current_scope().training,
        )

    @property
    def tensors(self) -> list[Any]:
        """The leaves that are tensors, or specs that stand for them."""
        return [x for x in self.leaves if isinstance(x, Tensor | TensorSpec)]

    def paths(self) -> list[str]:
        return [path for name, x in self._bound.arguments.items() for path in nest.leaf_paths(x, name)]

    def with_tensors(self, tensors: Sequence[Any]) -> inspect.BoundArguments:
        rest = iter(tensors)
        leaves = [next(rest) if isinstance(x, Tensor | TensorSpec) else x for x in self.leaves]
        for at, stream in self._streams.items():
            leaves[at] = (
                stream._from_tensor(leaves[at]) if isinstance(leaves[at], Tensor) else StreamSpec(stream)
            )
        values = zip(self._bound.arguments, nest.rebuild(self._values, iter(leaves)), strict=True)
        return inspect.BoundArguments(self._bound.signature, dict(values))


def differences(old: Key, new: Key, paths: Callable[[], list[str]]) -> list[tuple[str, str]]:
    """Each way in which two calls differ, as a reason and a phrase, the weightiest first."""
    if old.layout != new.layout:
        return [("structure", "the lengths, keys or types of its containers changed")]
    if old.orders != new.orders:
        return [("structure", "the order of a dict's keys changed")]
    changed = [at for at, (a, b) in enumerate(zip(old.leaves, new.leaves, strict=True)) if a != b]
    names = paths() if changed else []
    found = []
    for at in changed:
        a, b = old.leaves[at], new.leaves[at]
        if isinstance(a, _Value) or isinstance(b, _Value):
            reason = "python_value"
        else:
            reason = "shape" if a[1] == b[1] else "dtype"
        found.append((reason, f"argument {names[at]} changed from {_show(a)} to {_show(b)}"))
    return sorted(found, key=lambda pair: REASONS.index(pair[0]))


def _show(leaf: Any) -> str:
    return reprlib.repr(leaf.value) if isinstance(leaf, _Value) else str(TensorSpec(*leaf))


def conform(expected: Any, value: Any, path: str, leaves: list[Tensor]) -> None:
    """Checks a value against a structure of specs and Python values, and appends its tensors to `leaves`."""
    if isinstance(expected, StreamSpec):
        if not isinstance(value, Stream) or value._kind() != expected.kind:
            raise ConversionError(
                f"argument {path} must be a data set like the one traced, got {reprlib.repr(value)}"
            )
        leaves.append(value._as_tensor())
    elif isinstance(expected, TensorSpec):
        if isinstance(value, TensorSpec):
            tensor: Any = value
        else:
            try:
                tensor = convert_to_tensor(value, dtype_hint=expected.dtype)
            except ConversionError as error:
                raise ConversionError(f"argument {path} must be {expected}: {error}") from None
        if not expected.is_compatible_with(tensor):
            raise ConversionError(f"argument {path} must be {expected}, got {TensorSpec.from_tensor(tensor)}")
        leaves.append(tensor)
    elif not nest.is_nested(expected):
        if isinstance(expected, Variable) and value is not expected:
            raise ConversionError(
                f"argument {path} was traced as the variable {expected.name!r}, which is part of the trace; "
                "to pass other values, trace it with a tensor"
            )
        if _leaf_key(expected) != _leaf_key(value):
            raise ConversionError(
                f"argument {path} was traced as {reprlib.repr(expected)}, got {reprlib.repr(value)}"
            )
    else:
        wanted, given = nest.children(expected, path), nest.children(value, path)
        if wanted.keys() != given.keys() or not nest.is_nested(value):
            raise ConversionError(f"argument {path} must hold {list(wanted)}, got {reprlib.repr(value)}")
        for inner, child in wanted.items():
            conform(child, given[inner], inner, leaves)
