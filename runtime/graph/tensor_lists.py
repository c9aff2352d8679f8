"""The elements of a TensorArray, and the form in which they travel along a graph's edges.

A list holds the very tensors that were written, so a tape that watches a graph run needs no rule for it. A tape
inside a trace sees only edges. For that tape a list is *packed*: its tensor then holds the values of all elements,
end to end, and has an ordinary gradient. A loop packs once, at its end, so gradients take time linear in the length.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import dtypes as dt
from ..core import attributes as attr
from ..core._dispatch import current_scope
from ..core._tensor import Mark, Tensor, wrap
from ..errors import InvalidArgumentError
from ..ops.joining import concat, split
from ..ops.shaping import reshape
from .execution import is_recording
from .node import structural


class Elements:
    """An immutable list, with None where nothing was written.

    Versions share one Python list, which belongs to the newest. An older one keeps only what undoes the write after
    it, so a write takes constant time.
    """

    __slots__ = ("_items", "_undo")

    def __init__(self, items: Iterable[Tensor | None]) -> None:
        self._items = list(items)
        self._undo: tuple[Elements, int, Tensor | None, int] | None = None

    @property
    def items(self) -> list[Tensor | None]:
        """Valid until the next write."""
        if self._undo is not None:
            version, steps = self, []
            while version._undo is not None:
                steps.append(version._undo)
                version = version._undo[0]
            items = version._items.copy()
            for _, index, old, length in reversed(steps):
                items[index] = old
                del items[length:]
            self._items, self._undo = items, None
        return self._items

    def with_item(self, index: int, value: Tensor) -> "Elements":
        items, newer = self.items, Elements(())
        length = len(items)
        items += [None] * (index + 1 - length)
        newer._items, self._undo = items, (newer, index, items[index], length)
        items[index] = value
        return newer


class _Handle(np.ndarray[Any, Any]):
    elements: Elements
    is_packed = False
    unpacked: tuple[Mark, Elements] | None = None
    """The elements as they were last cut from a tensor of this array, so that a loop does so only once."""


def as_edge(elements: Elements, dtype: dt.DType) -> Tensor:
    handle = np.empty(0, dtype.dtype).view(_Handle)
    handle.elements = elements
    return wrap(handle, current_scope().device._memory)


def elements_of(edge: Tensor) -> Elements:
    handle = edge._value()
    if not isinstance(handle, _Handle):
        raise InvalidArgumentError(f"expected a TensorArray, got a tensor of {edge._spec}")
    if not handle.is_packed or not is_recording(current_scope()):
        return handle.elements
    if handle.unpacked is None or handle.unpacked[0] is not edge._mark():
        items = handle.elements.items
        sizes = [math.prod(x.shape) for x in items if x is not None]
        parts = iter(split(_RELABEL(edge, elements=None), sizes))
        cut = Elements(None if x is None else reshape(next(parts), x.shape) for x in items)
        handle.unpacked = edge._mark(), cut
    return handle.unpacked[1]


def packed(edge: Tensor) -> Tensor:
    """A list with its values in its tensor. Any other tensor stays as it is."""
    if edge._storage is not None or edge.dtype not in dt.DIFFERENTIABLE:
        return edge
    handle = edge._value()
    if not isinstance(handle, _Handle) or handle.is_packed:
        return edge
    values = [reshape(x, (-1,)) for x in handle.elements.items if x is not None]
    return _RELABEL(concat(values, 0), elements=handle.elements) if values else edge


def _relabel(values: Tensor, elements: Elements | None) -> Tensor:
    """The same values as a packed list or, with no elements, as a plain vector."""
    array: Any = values._value().view(np.ndarray if elements is None else _Handle)
    if elements is not None:
        array.elements, array.is_packed = elements, True
    return wrap(array, current_scope().device._memory)


_RELABEL = structural(
    "TensorListRelabel",
    inputs={"values": dt.ALL},
    attrs={"elements": attr.anything()},
    kernel=_relabel,
    infer=lambda values, elements: values,
    vjp=lambda op, g: g,
    jvp=lambda op, t: t,
    saves=(),
)
