"""`tw.TensorArray`."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from .. import dtypes as dt
from .. import shapes
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, static
from ..errors import ArgumentValueError
from ..execution.context import executing_eagerly
from ..ops import joining
from ..shapes import Dims, TensorShape, TensorSpec
from . import list_ops
from .recorded import add_node
from .tensor_lists import Elements


class TensorArray:
    """A list of tensors that a traced loop can fill. Use what `write` returns: in a trace it is another array.

    An element may be read and written any number of times. One that was never written is zeros.

    It has `write`, `read`, `stack`, `unstack`, `gather`, `scatter`, `concat`, `split` and `size`. Its gradients
    take time in proportion to its length. It can be part of a saved function, though not an argument or a result.
    """

    def __init__(
        self,
        dtype: dt.DTypeLike,
        size: TensorLike = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        *,
        infer_shape: bool = True,
        element_shape: Any = None,
        name: str | None = None,
    ) -> None:
        self.dtype = dt.as_dtype(dtype)
        self.dynamic_size = bool(dynamic_size)
        self._infers_shape = infer_shape
        self._dims = shapes.as_dims(element_shape)
        # The elements while tracing knows where each one is, and from then on an edge of the graph.
        self._contents: Elements | Tensor
        self._size: int | None = None
        """For an edge, its length where that is known."""
        size = static(size)
        if isinstance(size, Tensor):
            self._contents = _node(list_ops.FROM_ELEMENTS, size, indices=(), dtype=self.dtype)
        else:
            self._contents = Elements([None] * list_ops.checked_size(size))

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._dims)

    def size(self, name: str | None = None) -> Tensor:
        size = self._known_size()
        return _node(list_ops.LENGTH, self._edge()) if size is None else convert_to_tensor(size)

    def read(self, index: TensorLike, name: str | None = None) -> Tensor:
        index = static(index)
        if self._is_direct(index):
            return list_ops.read(self._elements, [index], self._element)[0]
        return _node(list_ops.GET_ITEM, self._edge(), index, element=self._element)

    def write(self, index: TensorLike, value: TensorLike, name: str | None = None) -> Self:
        index, value = static(index), convert_to_tensor(value, self.dtype)
        dims = self._dims_with(value._dims)
        if self._is_direct(index):
            return self._changed(list_ops.write(self._elements, [index], [value], self.dynamic_size), dims)
        edge = _node(list_ops.SET_ITEM, self._edge(), index, value, grows=self.dynamic_size)
        return self._changed(edge, dims)

    def stack(self, name: str | None = None) -> Tensor:
        if self._is_direct():
            return list_ops.stack(self._elements, None, self._element)
        return _node(list_ops.STACK, self._edge(), element=self._element, count=self._known_size())

    def unstack(self, value: TensorLike, name: str | None = None) -> Self:
        """An array whose elements are the rows of `value`."""
        rows, dims = self._rows(value)
        if executing_eagerly():
            return self._changed(Elements(joining.unstack(rows)), dims)
        array = self._changed(_node(list_ops.FROM_TENSOR, rows), dims)
        array._size = None if self.dynamic_size else rows.shape[0]
        return array

    def gather(self, indices: TensorLike, name: str | None = None) -> Tensor:
        indices = _vector(indices)
        if executing_eagerly():
            return list_ops.stack(self._elements, static(indices), self._element)
        return _node(list_ops.GATHER, self._edge(), indices, element=self._element)

    def scatter(self, indices: TensorLike, value: TensorLike, name: str | None = None) -> Self:
        indices, (rows, dims) = _vector(indices), self._rows(value)
        if executing_eagerly():
            values = joining.unstack(rows)
            return self._changed(
                list_ops.write(self._elements, static(indices), values, self.dynamic_size), dims
            )
        return self._changed(
            _node(list_ops.SCATTER, self._edge(), indices, rows, grows=self.dynamic_size), dims
        )

    def concat(self, name: str | None = None) -> Tensor:
        if self._is_direct():
            return list_ops.concat(self._elements, self._element)
        return _node(list_ops.CONCAT, self._edge(), element=self._element)

    def split(self, value: TensorLike, lengths: TensorLike, name: str | None = None) -> Self:
        """An array whose elements are consecutive pieces of `value`, of these lengths."""
        return self._changed(
            Elements(joining.split(convert_to_tensor(value, self.dtype), lengths)), self._dims
        )

    def identity(self) -> Self:
        return self

    def mark_used(self) -> None:
        """TensorFlow warns of an array that is dropped unless this is called."""

    def close(self, name: str | None = None) -> None:
        """The elements go with the last reference to the array, so there is nothing to do."""

    @property
    def _element(self) -> TensorSpec:
        return TensorSpec.of(self._dims, self.dtype)

    @property
    def _elements(self) -> Elements:
        if isinstance(self._contents, Tensor):
            self._contents._value()  # Explains that it belongs to a trace.
        assert isinstance(self._contents, Elements)
        return self._contents

    def _is_direct(self, index: Any = 0) -> bool:
        return executing_eagerly() or (isinstance(self._contents, Elements) and not isinstance(index, Tensor))

    def _known_size(self) -> int | None:
        return len(self._contents.items) if isinstance(self._contents, Elements) else self._size

    def _rows(self, value: TensorLike) -> tuple[Tensor, Dims]:
        rows = convert_to_tensor(value, self.dtype)
        shapes.check_min_rank(rows._dims, 1, "what a TensorArray takes its elements from")
        return rows, self._dims_with(rows._dims and rows._dims[1:])

    def _dims_with(self, dims: Dims) -> Dims:
        if not shapes.compatible(self._dims, dims):
            raise ArgumentValueError(
                f"the elements of this TensorArray have shape {self._dims}, got {dims}; "
                "infer_shape=False lets them differ"
            )
        return shapes.merge(self._dims, dims) if self._infers_shape else self._dims

    def _changed(self, contents: Elements | Tensor, dims: Dims) -> Self:
        """As in TensorFlow, an eager array changes in place."""
        array = self if executing_eagerly() else copy.copy(self)
        array._size = None if self.dynamic_size else self._known_size()
        array._contents, array._dims = contents, dims
        return array

    def _edge(self) -> Tensor:
        if isinstance(self._contents, Tensor):
            return self._contents
        written = {at: x for at, x in enumerate(self._contents.items) if x is not None}
        size = len(self._contents.items)
        return _node(
            list_ops.FROM_ELEMENTS, size, *written.values(), indices=tuple(written), dtype=self.dtype
        )

    def _either(self, other: "TensorArray", edge: Tensor) -> Self:
        """The array that a branch or loop gives in `edge`, which is this one or the other."""
        if shapes.compatible(self._dims, other._dims) and self._infers_shape and other._infers_shape:
            # An array that nothing was written to says nothing against the other's shape.
            known = [each._element for each in (self, other) if each._dims is not None]
        else:
            known = [self._element, other._element]
        array = self._changed(edge, shapes.widest(*known).dims if known else None)
        if self._known_size() != other._known_size():
            array._size = None
        return array

    def __repr__(self) -> str:
        return f"<TensorArray of {self._known_size() or '?'} x {self._element}>"


def edges(leaves: Sequence[Any]) -> list[Any]:
    """The leaves, with each TensorArray as an edge of the graph."""
    return [x._edge() if isinstance(x, TensorArray) else x for x in leaves]


def arrays(values: Sequence[Any], either: Sequence[Any], other: Sequence[Any]) -> list[Any]:
    """Undoes `edges`, for values that came from one of two lists of leaves."""
    return [
        a._either(b, x) if isinstance(a, TensorArray) else x
        for x, a, b in zip(values, either, other, strict=True)
    ]


def _node(op: Op, *inputs: TensorLike, **attrs: Any) -> Tensor:
    return add_node(op, [convert_to_tensor(x) for x in inputs], attrs)[0]


def _vector(indices: TensorLike) -> Tensor:
    tensor = convert_to_tensor(indices, dtype_hint=dt.int32)
    shapes.with_rank(tensor._dims, 1, "a TensorArray's indices")
    return tensor
