"""What a TensorArray does to its elements, and the nodes that do the same when a graph runs."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import convert_to_tensor, static
from ..errors import InvalidArgumentError, OutOfRangeError
from ..ops import joining
from ..ops.creation import zeros, zeros_like
from ..shapes import TensorSpec
from .recorded import python_node
from .tensor_lists import Elements, as_edge, elements_of

MAX_SIZE = 2**26


class ListIndexError(InvalidArgumentError, OutOfRangeError):
    """TensorFlow raises one of these eagerly, and the other in a graph."""


def checked_size(size: Any) -> int:
    if type(size) is not int or not 0 <= size <= MAX_SIZE:
        raise InvalidArgumentError(f"a TensorArray's size is from 0 to {MAX_SIZE:,}, got {size!r}")
    return size


def _checked_index(index: Any, size: int, may_grow: bool = False) -> int:
    if type(index) is not int:
        raise InvalidArgumentError(f"a TensorArray's index is one integer, got {index!r}")
    if not 0 <= index < (MAX_SIZE if may_grow else size):
        remedy = "; dynamic_size=True lets writes extend it" if index >= size and not may_grow else ""
        raise ListIndexError(f"index {index} is outside a TensorArray of size {size}{remedy}")
    return index


def _zero_element(elements: Elements, element: TensorSpec) -> Tensor:
    """What stands where nothing was written."""
    if shapes.is_known(element.dims):
        return zeros(element.dims, element.dtype)
    for written in elements.items:
        if written is not None:
            return zeros_like(written)
    raise InvalidArgumentError(
        "nothing was written to this TensorArray, so the shape of its elements is not known; pass element_shape"
    )


def read(elements: Elements, indices: Sequence[Any] | None, element: TensorSpec) -> list[Tensor]:
    """The elements at these indices, or all."""
    items = elements.items
    found = items if indices is None else [items[_checked_index(at, len(items))] for at in indices]
    zero: Any = _zero_element(elements, element) if any(x is None for x in found) else None
    return [zero if x is None else x for x in found]


def write(elements: Elements, indices: Sequence[Any], values: Sequence[Tensor], grows: bool) -> Elements:
    if len(indices) != len(values):
        raise InvalidArgumentError(f"a TensorArray was given {len(values)} values for {len(indices)} indices")
    for index, value in zip(indices, values, strict=True):
        elements = elements.with_item(_checked_index(index, len(elements.items), grows), value)
    return elements


def stack(elements: Elements, indices: Sequence[Any] | None, element: TensorSpec) -> Tensor:
    if values := read(elements, indices, element):
        return joining.stack(values)
    return zeros((0, *(size or 0 for size in element.dims or ())), element.dtype)


def concat(elements: Elements, element: TensorSpec) -> Tensor:
    if values := read(elements, None, element):
        return joining.concat(values, 0)
    return zeros((0, *(size or 0 for size in (element.dims or ())[1:])), element.dtype)


def _from_elements(size: Tensor, *values: Tensor, indices: tuple[int, ...], dtype: dt.DType) -> Tensor:
    return as_edge(write(Elements([None] * checked_size(static(size))), indices, values, False), dtype)


def _edge(dtype: dt.DType) -> TensorSpec:
    return TensorSpec.of((None,), dtype)


def _rows(element: TensorSpec, count: int | None) -> TensorSpec:
    return element.with_dims(None if element.dims is None else (count, *element.dims))


def _node(name: str, run: Callable[..., Tensor], infer: Callable[..., TensorSpec], **attrs: attr.Attr) -> Op:
    return python_node(name, lambda *values, **settings: [run(*values, **settings)], infer, attrs)


_ELEMENT = attr.instance(TensorSpec)()

FROM_ELEMENTS = _node(
    "TensorListFromElements",
    _from_elements,
    lambda size, *values, indices, dtype: _edge(dtype),
    indices=attr.ints(),
    dtype=attr.dtype(),
)
FROM_TENSOR = _node(
    "TensorListFromTensor",
    lambda rows: as_edge(Elements(joining.unstack(rows)), rows.dtype),
    lambda rows: _edge(rows.dtype),
)
SET_ITEM = _node(
    "TensorListSetItem",
    lambda edge, index, value, grows: as_edge(
        write(elements_of(edge), [static(index)], [value], grows), edge.dtype
    ),
    lambda edge, index, value, grows: edge,
    grows=attr.flag(),
)
SCATTER = _node(
    "TensorListScatter",
    lambda edge, indices, rows, grows: as_edge(
        write(elements_of(edge), static(indices), joining.unstack(rows), grows), edge.dtype
    ),
    lambda edge, indices, rows, grows: edge,
    grows=attr.flag(),
)
GET_ITEM = _node(
    "TensorListGetItem",
    lambda edge, index, element: read(elements_of(edge), [static(index)], element)[0],
    lambda edge, index, element: element,
    element=_ELEMENT,
)
GATHER = _node(
    "TensorListGather",
    lambda edge, indices, element: stack(elements_of(edge), static(indices), element),
    lambda edge, indices, element: _rows(element, indices.shape[0]),
    element=_ELEMENT,
)
STACK = _node(
    "TensorListStack",
    lambda edge, element, count: stack(elements_of(edge), None, element),
    lambda edge, element, count: _rows(element, count),
    element=_ELEMENT,
    count=attr.instance(int, type(None))(),
)
CONCAT = _node(
    "TensorListConcat",
    lambda edge, element: concat(elements_of(edge), element),
    lambda edge, element: element.with_dims(element.dims and (None, *element.dims[1:])),
    element=_ELEMENT,
)
LENGTH = _node(
    "TensorListLength",
    lambda edge: convert_to_tensor(len(elements_of(edge).items)),
    lambda edge: TensorSpec.of((), dt.int32),
)

OPS = (FROM_ELEMENTS, FROM_TENSOR, SET_ITEM, SCATTER, GET_ITEM, GATHER, STACK, CONCAT, LENGTH)
