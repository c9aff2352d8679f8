"""Diagonals, transposes and contractions, all composed of other ops."""

from typing import Any

from ... import shapes
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, convert_together, static, static_ints
from ...errors import InvalidArgumentError, UnimplementedError
from ..elementwise.selection import SELECT, maximum, minimum
from ..families import safe_conj
from ..lookup.gathering import gather
from ..lookup.ranges import arange
from ..padding import pad
from ..reduction import reduce_sum
from ..shaping import expand_dims, reshape, squeeze, transpose
from ..sizes import as_size, axis_of, product, rank_of, size_of, sizes_of
from .einsum import einsum
from .linalg import matmul


def matrix_transpose(a: TensorLike, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swaps the last two axes."""
    x = convert_to_tensor(a)
    if x._dims is None:
        swapped = einsum("...ij->...ji", x)
        return safe_conj(swapped) if conjugate else swapped
    rank = rank_of(x, "matrix_transpose", 2)
    return transpose(x, (*range(rank - 2), rank - 1, rank - 2), conjugate, name)


def adjoint(matrix: TensorLike, name: str | None = None) -> Tensor:
    return matrix_transpose(matrix, name, conjugate=True)


def matvec(
    a: TensorLike, b: TensorLike, transpose_a: bool = False, adjoint_a: bool = False, name: str | None = None
) -> Tensor:
    """Each matrix of `a` times the vector along the last axis of `b`."""
    a, b = convert_together(a, b)
    return squeeze(matmul(a, expand_dims(b, -1), transpose_a, adjoint_a=adjoint_a), -1, name)


def _offset(k: Any, function: str) -> int:
    offsets = static_ints(k)
    if not isinstance(offsets, tuple) or len(set(offsets)) != 1 or type(offsets[0]) is not int:
        raise UnimplementedError(f"{function} takes one diagonal, whose k is known when tracing, got {k}")
    return offsets[0]


def _smaller(a: Any, b: Any) -> Any:
    return min(a, b) if type(a) is type(b) is int else minimum(a, b)


def _larger(a: Any, b: Any) -> Any:
    return max(a, b) if type(a) is type(b) is int else maximum(a, b)


def _with_diagonal(diagonal: Tensor, rest: Any, rows: Any, columns: Any, k: int, function: str) -> Tensor:
    above, length = max(-k, 0), _smaller(rows - max(-k, 0), columns - max(k, 0))
    if type(length) is int and not shapes.same_size(diagonal.shape[-1], length):
        raise InvalidArgumentError(
            f"{function}: diagonal {k} of a {rows} by {columns} matrix has {length} elements, "
            f"got shape {diagonal.shape}"
        )
    by_row = pad(diagonal, [*[(0, 0)] * (rank_of(diagonal, function, 1) - 1), (above, rows - above - length)])
    return SELECT(expand_dims(arange(rows) + k, -1) == arange(columns), expand_dims(by_row, -1), rest)


def diag(
    diagonal: TensorLike,
    name: str | None = None,
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: TensorLike = 0,
) -> Tensor:
    """Matrices with the last axis on their diagonal, or on the one that is `k` above it."""
    x, k, rows, columns = (
        convert_to_tensor(diagonal),
        _offset(k, "diag"),
        as_size(num_rows),
        as_size(num_cols),
    )
    length = sizes_of(x, "diag", 1)[-1]
    free_rows, free_columns = (type(size) is int and size < 0 for size in (rows, columns))
    if free_rows:
        rows = length + (abs(k) if free_columns else max(-k, 0))
    if free_columns:
        columns = length + (abs(k) if free_rows else max(k, 0))
    return _with_diagonal(x, padding_value, rows, columns, k, "diag")


def set_diag(input: TensorLike, diagonal: TensorLike, name: str | None = None, k: Any = 0) -> Tensor:
    x, values = convert_together(input, diagonal)
    *_, rows, columns = sizes_of(x, "set_diag", 2)
    rank_of(values, "set_diag", 1)
    shapes.merge(x.shape[:-2], values.shape[:-1], "set_diag: the batch axes of input and diagonal")
    return _with_diagonal(values, x, rows, columns, _offset(k, "set_diag"), "set_diag")


def diag_part(input: TensorLike, name: str | None = None, k: Any = 0) -> Tensor:
    """Each matrix's diagonal, or the one that is `k` above it."""
    x, k = convert_to_tensor(input), _offset(k, "diag_part")
    *batch, rows, columns = sizes_of(x, "diag_part", 2)
    length = _larger(_smaller(rows - max(-k, 0), columns - max(k, 0)), 0)
    places = arange(length) * (columns + 1) + (k if k >= 0 else -k * columns)
    return gather(reshape(x, (*batch, rows * columns)), places, axis=-1, name=name)


def trace(x: TensorLike, name: str | None = None) -> Tensor:
    return reduce_sum(diag_part(x), -1, name=name)


def tensordot(a: TensorLike, b: TensorLike, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over the last `axes` axes of `a` and the first of `b`, or over the axes in two lists."""
    (a, b), axes = convert_together(a, b), static(axes)
    ranks = rank_of(a, "tensordot"), rank_of(b, "tensordot")
    if type(axes) is int and 0 <= axes <= min(ranks):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    if not isinstance(axes, tuple) or len(axes) != 2:
        raise InvalidArgumentError(f"tensordot: axes {axes} does not fit shapes {a.shape} and {b.shape}")
    left, right = (
        [axis_of(x, axis, "tensordot") for axis in static_ints(side)]
        for x, side in zip((a, b), axes, strict=True)
    )
    if not len(left) == len(right) == len(set(left)) == len(set(right)):
        raise InvalidArgumentError(f"tensordot: axes must pair each axis with one other, got {axes}")
    shapes.merge(
        tuple(a.shape[at] for at in left), tuple(b.shape[at] for at in right), "tensordot: the summed sizes"
    )
    rows, columns = (
        [at for at in range(n) if at not in side] for n, side in zip(ranks, (left, right), strict=True)
    )

    def matrix(x: Tensor, first: list[int], second: list[int]) -> Tensor:
        sizes = [product(size_of(x, at) for at in group) for group in (first, second)]
        return reshape(transpose(x, first + second), sizes)

    shape = [size_of(a, at) for at in rows] + [size_of(b, at) for at in columns]
    return reshape(matmul(matrix(a, rows, left), matrix(b, right, columns)), shape, name)
