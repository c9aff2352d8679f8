"""Linear systems, inverses and determinants, over the last two axes."""

import math
from typing import Any, NamedTuple

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_together
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..families import add_present, safe_conj
from ..reduction import reduce_sum
from . import matrices
from .linalg import band_part, matmul


def square(x: TensorSpec) -> TensorSpec:
    """The shape rule of an op that takes square matrices and gives others like them."""
    shapes.check_min_rank(x.dims, 2, "input")
    if x.dims is None:
        return x
    rows, columns = x.dims[-2:]
    if not shapes.same_size(rows, columns):
        raise InvalidArgumentError(f"takes square matrices, got shape {x.dims}")
    return x.with_dims((*x.dims[:-2], *[columns if rows is None else rows] * 2))


def cubic(factor: float) -> costs.Cost:
    """`factor * m * n * min(m, n)` for each m by n matrix."""
    return costs.Cost(lambda call: factor * costs.size(call.inputs[0]) * min(call.inputs[0].shape[-2:]))


def _solution_spec(matrix: TensorSpec, rhs: TensorSpec) -> TensorSpec:
    dims = square(matrix).dims
    shapes.check_min_rank(rhs.dims, 2, "rhs")
    if dims is None or rhs.dims is None:
        return rhs.with_dims(None)
    if not shapes.same_size(dims[-1], rhs.dims[-2]):
        raise InvalidArgumentError(f"matrices of shape {dims} need as many rows in rhs, got shape {rhs.dims}")
    return rhs.with_dims((*(shapes.broadcast(dims[:-2], rhs.dims[:-2]) or ()), *rhs.dims[-2:]))


def _solve_flops(call: costs.Call) -> float:
    *batch, size, columns = call.outputs[0].shape
    return math.prod(batch) * size * size * (2 / 3 * size + 2 * columns)


def _solve_vjp(op: Record, g: Tensor) -> Any:
    matrix, x = op.saved
    by_rhs = SOLVE(matrices.adjoint(matrix), g)
    return -matmul(by_rhs, x, adjoint_b=True) if op.needs[0] else None, by_rhs


def _solve_jvp(op: Record, t: Tensor | None, u: Tensor | None) -> Tensor:
    matrix, x = op.saved
    return SOLVE(matrix, add_present([u, None if t is None else -matmul(t, x)]))


SOLVE: Op = define(
    "MatrixSolve",
    cost=costs.Cost(_solve_flops),
    inputs={"matrix": "T", "rhs": "T"},
    dtypes=dt.INEXACT,
    infer=_solution_spec,
    saves=("matrix", "y"),
    vjp=_solve_vjp,
    jvp=_solve_jvp,
    broadcasts=True,
)
INVERSE: Op = define(
    "MatrixInverse",
    cost=cubic(2),
    inputs={"x": "T"},
    dtypes=dt.INEXACT,
    infer=square,
    saves=("y",),
    vjp=lambda op, g: -matmul(op.saved[0], matmul(g, op.saved[0], adjoint_b=True), adjoint_a=True),
    jvp=lambda op, t: -(op.saved[0] @ t @ op.saved[0]),
)


def _one_for_each(x: TensorSpec) -> TensorSpec:
    return x.with_dims(square(x).dims and x.shape[:-2])


def _per_matrix(values: Tensor) -> Tensor:
    return values[..., None, None]


def _log_slope(x: Tensor) -> Tensor:
    """The derivative of log det by each element."""
    return matrices.matrix_transpose(INVERSE(x))


DETERMINANT = define(
    "MatrixDeterminant",
    cost=cubic(2 / 3),
    inputs={"x": "T"},
    dtypes=dt.INEXACT,
    kernel=np.linalg.det,
    infer=_one_for_each,
    saves=("x", "y"),
    vjp=lambda op, g: _per_matrix(g) * safe_conj(_per_matrix(op.saved[1]) * _log_slope(op.saved[0])),
    jvp=lambda op, t: op.saved[1] * reduce_sum(t * _log_slope(op.saved[0]), (-2, -1)),
)
LOG_DETERMINANT = define(
    "LogMatrixDeterminant",
    cost=cubic(2 / 3),
    inputs={"x": "T"},
    dtypes=dt.FLOATS,
    multiple=True,
    kernel=lambda x: tuple(np.linalg.slogdet(x)),
    infer=lambda x: [_one_for_each(x)] * 2,
    saves=("x",),
    vjp=lambda op, _, g: _per_matrix(g) * _log_slope(op.saved[0]),
)


class SignedLog(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


def solve(matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The `x` with `matrix @ x == rhs`. A singular matrix is an error."""
    a, b = convert_together(matrix, rhs)
    return SOLVE(matrices.adjoint(a) if adjoint else a, b, name=name)


def triangular_solve(
    matrix: TensorLike, rhs: TensorLike, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """`solve` with only the lower or the upper triangle of the matrix."""
    a, b = convert_together(matrix, rhs)
    return solve(band_part(a, -1, 0) if lower else band_part(a, 0, -1), b, adjoint, name)


def cholesky_solve(chol: TensorLike, rhs: TensorLike, name: str | None = None) -> Tensor:
    """`solve` for the matrix whose Cholesky factor is given."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


def inv(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    return INVERSE(matrices.adjoint(input) if adjoint else input, name=name)


def det(input: TensorLike, name: str | None = None) -> Tensor:
    return DETERMINANT(input, name=name)


def slogdet(input: TensorLike, name: str | None = None) -> SignedLog:
    return SignedLog(*LOG_DETERMINANT(input, name=name))
