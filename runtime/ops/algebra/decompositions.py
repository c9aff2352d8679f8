"""Cholesky, QR, eigenvalue and singular value decompositions. Only those of real matrices have derivatives."""

import functools
from typing import Any, NamedTuple

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike
from ...core.opdef import Rule
from ...core.registry import define
from ...errors import UnimplementedError
from ...shapes import TensorSpec
from ..elementwise.arithmetic import divide_no_nan, log
from ..elementwise.components import real
from ..joining import concat
from ..reduction import reduce_sum
from ..sizes import size_of
from .linalg import band_part, matmul
from .matrices import diag_part, matrix_transpose
from .solving import SOLVE, cubic, square


def _decomposition(name: str, vjp: Rule, **fields: Any) -> Op:
    @functools.wraps(vjp)
    def for_reals(op: Record, *gradients: Tensor) -> Any:
        if op.dtype().is_complex:
            raise UnimplementedError(f"{name} has derivatives only for real matrices, got {op.dtype().name}")
        return vjp(op, *gradients)

    return define(name, inputs={"x": "T"}, dtypes=dt.INEXACT, vjp=for_reals, **fields)


def _symmetrized(x: Tensor) -> Tensor:
    return (x + matrix_transpose(x)) / 2


def _mirrored(x: Tensor) -> Tensor:
    """The symmetric matrix with the lower triangle of `x`."""
    lower = band_part(x, -1, 0)
    return lower + matrix_transpose(lower) - band_part(x, 0, 0)


def _right_divide(x: Tensor, r: Tensor) -> Tensor:
    """`x @ inv(r).T`."""
    return matrix_transpose(SOLVE(r, matrix_transpose(x)))


def _cholesky_vjp(op: Record, g: Tensor) -> Tensor:
    upper = matrix_transpose(op.saved[0])
    return _right_divide(SOLVE(upper, _mirrored(upper @ g) / 2), upper)


CHOLESKY = _decomposition("Cholesky", _cholesky_vjp, cost=cubic(1 / 3), infer=square, saves=("y",))


def _sides(x: TensorSpec) -> tuple[Any, int | None, int | None, int | None]:
    """The batch's shape, the numbers of rows and columns, and the smaller of those."""
    shapes.check_min_rank(x.dims, 2, "input")
    *batch, rows, columns = x.shape
    return batch, rows, columns, None if rows is None or columns is None else min(rows, columns)


def _qr_spec(x: TensorSpec, full_matrices: bool) -> list[TensorSpec]:
    if x.dims is None:
        return [x, x]
    batch, rows, columns, least = _sides(x)
    inner = rows if full_matrices else least
    return [x.with_dims((*batch, rows, inner)), x.with_dims((*batch, inner, columns))]


def _qr_vjp(op: Record, gq: Tensor, gr: Tensor) -> Tensor:
    """The columns past the first square of a wide matrix are `q @ r[..., k:]`. A tall matrix has none."""
    (x,), (q, r), (rows, columns) = op.inputs, op.outputs, _matrix_sizes(op)
    if op.attrs["full_matrices"] and not (type(rows) is type(columns) is int and rows <= columns):
        raise UnimplementedError("Qr with full_matrices has no derivative for more rows than columns")
    head, g_head, g_tail = r[..., :rows], gr[..., :rows], gr[..., rows:]
    gq = gq + matmul(x[..., rows:], g_tail, transpose_b=True)
    m = matmul(head, g_head, transpose_b=True) - matmul(gq, q, transpose_a=True)
    return concat([_right_divide(gq + q @ _mirrored(m), head), q @ g_tail], -1)


def _matrix_sizes(op: Record) -> tuple[Any, Any]:
    return size_of(op.inputs[0], -2), size_of(op.inputs[0], -1)


QR = _decomposition(
    "Qr", _qr_vjp, cost=cubic(4), attrs={"full_matrices": attr.flag(False)}, multiple=True, infer=_qr_spec
)


def _gaps(values: Tensor) -> Tensor:
    """`values[j] - values[i]` at row i and column j."""
    return values[..., None, :] - values[..., None]


def _scaled_columns(x: Tensor, factors: Tensor) -> Tensor:
    return x * factors[..., None, :]


def _eigh_vjp(op: Record, ge: Tensor, gv: Tensor) -> Tensor:
    """Equal eigenvalues leave their vectors undetermined, and that part of the gradient is taken as 0."""
    e, v = op.outputs
    turning = divide_no_nan(matmul(v, gv, transpose_a=True), _gaps(e))
    whole = matmul(_scaled_columns(v, ge) + v @ turning, v, transpose_b=True)
    # Only the lower triangle was read, so it takes the gradient of both.
    return band_part(whole + matrix_transpose(whole), -1, 0) - band_part(whole, 0, 0)


EIGH = _decomposition(
    "SelfAdjointEigV2",
    _eigh_vjp,
    cost=cubic(9),
    multiple=True,
    infer=lambda x: [x.with_dims(square(x).dims and square(x).shape[:-1]), square(x)],
)


def _svd_spec(x: TensorSpec, full_matrices: bool, compute_uv: bool) -> list[TensorSpec]:
    if x.dims is None:
        s, u, v = x, x, x
    else:
        batch, rows, columns, least = _sides(x)
        s = x.with_dims((*batch, least))
        u, v = (x.with_dims((*batch, size, size if full_matrices else least)) for size in (rows, columns))
    s = s.with_dtype(x.dtype.real_dtype)
    return [s, u, v] if compute_uv else [s]


def _svd_vjp(op: Record, gs: Tensor, gu: Any = None, gv: Any = None) -> Tensor:
    if not op.attrs["compute_uv"]:
        _, u, v = SVD(op.inputs[0], full_matrices=False, compute_uv=True)
        return matmul(_scaled_columns(u, gs), v, transpose_b=True)
    (s, u, v), (rows, columns) = op.outputs, _matrix_sizes(op)
    if op.attrs["full_matrices"] and not (type(rows) is type(columns) is int and rows == columns):
        raise UnimplementedError("Svd with full_matrices has a derivative only for square matrices")
    j, k = matmul(u, gu, transpose_a=True), matmul(v, gv, transpose_a=True)
    j_skew, k_skew = j - matrix_transpose(j), k - matrix_transpose(k)
    # In place of one quotient by a difference of squares, which could overflow.
    turning = divide_no_nan(j_skew + k_skew, _gaps(s)) + divide_no_nan(
        j_skew - k_skew, s[..., None] + s[..., None, :]
    )
    left = _scaled_columns(u, gs) + u @ turning / 2 + divide_no_nan(gu - u @ j, s[..., None, :])
    right = divide_no_nan(gv - v @ k, s[..., None, :])
    return matmul(left, v, transpose_b=True) + matmul(u, right, transpose_b=True)


SVD: Op = _decomposition(
    "Svd",
    _svd_vjp,
    cost=cubic(14),
    attrs={"full_matrices": attr.flag(False), "compute_uv": attr.flag(True)},
    multiple=True,
    infer=_svd_spec,
)


class Factors(NamedTuple):
    q: Tensor
    r: Tensor


def cholesky(input: TensorLike, name: str | None = None) -> Tensor:
    """The lower triangular `l` with `l @ adjoint(l) == input`, or NaN where a matrix is not positive definite.

    Only the lower triangle is read. As in TensorFlow, the gradient is that for a symmetric change.
    """
    return CHOLESKY(input, name=name)


def logdet(matrix: TensorLike, name: str | None = None) -> Tensor:
    """The logarithm of a positive definite matrix's determinant."""
    return reduce_sum(2 * log(real(diag_part(CHOLESKY(matrix)))), -1, name=name)


def qr(input: TensorLike, full_matrices: bool = False, name: str | None = None) -> Factors:
    return Factors(*QR(input, full_matrices=bool(full_matrices), name=name))


def eigh(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues and, as columns, the eigenvectors. Only the lower triangle is read."""
    values, vectors = EIGH(tensor, name=name)
    return values, vectors


def eigvalsh(tensor: TensorLike, name: str | None = None) -> Tensor:
    return eigh(tensor, name)[0]


def svd(
    tensor: TensorLike, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """`s, u, v` with `u @ diag(s) @ adjoint(v) == tensor`, or the descending singular values `s` alone."""
    outputs = SVD(tensor, full_matrices=bool(full_matrices), compute_uv=bool(compute_uv), name=name)
    return tuple(outputs) if compute_uv else outputs[0]
