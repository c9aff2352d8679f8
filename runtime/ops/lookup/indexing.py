"""`x[index]`, by NumPy's rules.

An index becomes a `pattern` with one word for each entry, and the `bounds` that its `#` signs stand for, so
that a traced function can feed them in. `@` stands for an array, which is an input of the op:
`x[1, 2:, ..., None, rows]` has the pattern `("#", "#::", "...", "None", "@")` and the bounds `(1, 2)`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record, SliceRule
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, static
from ...errors import InvalidArgumentError
from ...shapes import Dims, TensorSpec
from ..families import linear

Pattern = tuple[str, ...]

_ATTRS = {"pattern": attr.nested(str)(), "bounds": attr.ints(fed=True)}
# NumPy would wrap a uint64 above the range of int64 into a negative index.
_INDEX_DTYPES = (dt.INTEGERS - {dt.uint64}) | dt.BOOLS
_PLAIN = {"::": slice(None), "...": ..., "None": None}


def numpy_index(pattern: Pattern, bounds: Sequence[Any], arrays: Sequence[Any] = ()) -> tuple[Any, ...]:
    """The index as NumPy takes it."""
    numbers, tensors = iter(bounds), iter(arrays)
    entries = []
    for word in pattern:
        if word in _PLAIN:
            entries.append(_PLAIN[word])
        elif len(word) == 1:
            entries.append(next(numbers if word == "#" else tensors))
        else:
            entries.append(slice(*[next(numbers) if sign else None for sign in word.split(":")]))
    return tuple(entries)


def _axes_taken(word: str, entry: Any) -> int:
    if word == "@" and entry.dtype.is_bool:
        return len(entry.dims)
    return word not in ("...", "None")


def _slice_size(word: str, entry: slice, size: int | None) -> int | None:
    given = [bound for bound in (entry.start, entry.stop, entry.step) if bound is not None]
    if entry.step == 0 or not all(isinstance(bound, int) for bound in given):
        raise InvalidArgumentError(f"a slice takes whole numbers and a step that is not 0, got {entry}")
    return None if size is None or len(given) < word.count("#") else len(range(size)[entry])


def _picked(entry: Any, sizes: Iterator[tuple[int, int | None]], dims: Dims) -> Dims:
    """The shape of what a number, an array of them or a mask picks from the axes that it takes from `sizes`."""
    if isinstance(entry, TensorSpec) and entry.dtype.is_bool:
        covered = tuple(next(sizes)[1] for _ in entry.shape)
        if not shapes.compatible(covered, entry.dims):
            raise InvalidArgumentError(
                f"a mask of shape {entry.dims} does not fit axes {covered} of shape {dims}"
            )
        return (None,)
    axis, size = next(sizes)
    if isinstance(entry, TensorSpec):
        return entry.dims
    if entry is not None and size is not None and not -size <= entry < size:
        raise InvalidArgumentError(f"index {entry} is out of range for axis {axis} of shape {dims}")
    return ()


def _indexed(x: TensorSpec, *indices: TensorSpec, pattern: Pattern, bounds: tuple[Any, ...]) -> TensorSpec:
    if pattern.count("...") > 1:
        raise InvalidArgumentError("an index can hold only one ellipsis")
    if x.dims is None or any(index.dims is None for index in indices):
        return x.with_dims(None)
    entries = numpy_index(pattern, bounds, indices)
    taken = sum(map(_axes_taken, pattern, entries))
    if taken > len(x.dims):
        raise InvalidArgumentError(f"an index for {taken} axes is too long for shape {x.dims}")
    sizes = enumerate(x.dims)
    kept: list[int | None] = []
    picks: dict[int, Dims] = {}
    place = 0
    for at, (word, entry) in enumerate(zip(pattern, entries, strict=True)):
        if word == "None":
            kept.append(1)
        elif word == "...":
            kept += [next(sizes)[1] for _ in range(len(x.dims) - taken)]
        elif isinstance(entry, slice):
            kept.append(_slice_size(word, entry, next(sizes)[1]))
        else:
            # The axes that arrays pick stay in place if the arrays are adjacent, and otherwise come first.
            place = len(kept) if not picks else place if at - 1 in picks else 0
            picks[at] = _picked(entry, sizes, x.dims)
    kept += [size for _, size in sizes]
    picked: Dims = ()
    for dims in picks.values():
        picked = shapes.broadcast(picked, dims)
    kept[place:place] = picked or ()
    return x.with_dims(shapes.checked_sizes(tuple(kept)))


def _scattered(g: TensorSpec, *indices: TensorSpec, shape: Dims, **attrs: Any) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    shapes.merge(_indexed(result, *indices, **attrs).dims, g.dims, "the indexed shape and the gradient's")
    return result


def _indexer(name: str, **fields: Any) -> tuple[Op, Op]:
    """An indexing op and its transpose, each the other's gradient."""

    def index(op: Record, g: Tensor) -> Any:
        indices = op.inputs[1:]
        picked = forward(g, *indices, pattern=op.attrs["pattern"], bounds=op.attrs["bounds"])
        return picked, *[None] * len(indices)

    backward = linear(
        f"{name}Grad",
        cost=costs.COPY,
        dtypes=dt.DIFFERENTIABLE,
        attrs={"shape": attr.ints(fed=True), **_ATTRS},
        infer=_scattered,
        transpose=index,
        **fields,
    )
    forward: Op = linear(
        name, cost=costs.SELECTION, attrs=_ATTRS, infer=_indexed, transpose=SliceRule(backward), **fields
    )
    return forward, backward


STRIDED_SLICE, STRIDED_SLICE_GRAD = _indexer("StridedSlice", kernel_checks_shapes=True)
ADVANCED_INDEX, ADVANCED_INDEX_GRAD = _indexer(
    "AdvancedIndex", inputs={"x": "T", "*indices": _INDEX_DTYPES}, saves=None
)


def _is_number(entry: Any) -> bool:
    if isinstance(entry, Operand):
        return entry._dims == () and entry.dtype.is_integer
    return isinstance(entry, int | np.integer) and not isinstance(entry, bool)


def getitem(x: TensorLike, index: Any) -> Tensor:
    """Numbers, slices, `...` and None give a view. Arrays of integers and masks give a copy."""
    pattern, bounds, arrays = [], [], []
    for entry in index if isinstance(index, tuple) else (index,):
        if type(entry) is slice:
            numbers = (entry.start, entry.stop, entry.step)
            pattern.append(":".join(["" if number is None else "#" for number in numbers]))
            bounds += [number for number in numbers if number is not None]
        elif entry is None or entry is ...:
            pattern.append("None" if entry is None else "...")
        elif type(entry) is int or _is_number(entry):
            pattern.append("#")
            bounds.append(entry)
        else:
            pattern.append("@")
            arrays.append(entry)
    op = ADVANCED_INDEX if arrays else STRIDED_SLICE
    return op(x, *arrays, pattern=tuple(pattern), bounds=static(bounds))
