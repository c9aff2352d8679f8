"""Linear systems and decompositions. The oracles work by elimination and by definitions, apart from LAPACK."""

import itertools
import math

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Input, Row, assert_close, bad, build, case, given, x


def regular(*shape):
    """Well conditioned, with eigenvalues and singular values that lie apart."""
    diagonal = np.eye(*shape[-2:]) * (3 + 2 * np.arange(shape[-1]))
    return Input(lambda random, dtype: x(*shape).make(random, dtype) / 4 + diagonal)


def determinant(matrices):
    def leibniz(a):
        return sum(
            (-1) ** sum(i > j for i, j in itertools.combinations(p, 2))
            * math.prod(a[i, j] for i, j in enumerate(p))
            for p in itertools.permutations(range(len(a)))
        )

    return build(matrices.shape[:-2], lambda at: leibniz(matrices[at]))


def inverse(a):
    def cofactor(at):
        minor = np.delete(np.delete(a[at[:-2]], at[-1], 0), at[-2], 1)
        return (-1) ** (at[-1] + at[-2]) * determinant(minor)

    return build(a.shape, cofactor) / determinant(a)[..., None, None]


def same(a, b):
    assert_close(a, b, "a decomposition", 1e-11 if a.dtype == np.float64 else 2e-5)


def assert_orthonormal(q):
    same(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), (*q.shape[:-2], q.shape[-1], q.shape[-1])))


def check_cholesky(factor, a):
    same(factor, np.tril(factor))
    same(factor @ factor.mT, (a + a.mT) / 2)


def check_qr(q, r, a, full_matrices=False):
    assert q.shape[-1] == (a.shape[-2] if full_matrices else min(a.shape[-2:]))
    assert_orthonormal(q)
    same(r, np.triu(r))
    same(q @ r, a)


def check_eigh(values, vectors, a):
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors)
    same(vectors * values[..., None, :] @ vectors.mT, np.tril(a) + np.tril(a, -1).mT)


def check_svd(s, u, v, a):
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert_orthonormal(u), assert_orthonormal(v)
    same(u * s[..., None, :] @ v.mT, a)


SQUARES = [case(regular(3, 3)), case(regular(2, 2, 2)), case(x(0, 2, 2)), case(x(0, 0))]
RECTANGLES = [case(regular(3, 2)), case(regular(2, 2, 3)), case(regular(2, 2)), case(x(0, 3, 2))]
NOT_SQUARE = bad(x(2, 3), says="takes square matrices, got shape (2, 3)")
NO_MATRIX = bad(x(3), says="must have rank 2 or more")
SINGULAR = given([[1, 2], [2, 4]])

ROWS = [
    Row(
        "MatrixSolve",
        tw.linalg.solve,
        lambda a, b: inverse(a) @ b,
        [case(regular(3, 3), x(3, 2)), case(regular(2, 1, 2, 2), x(3, 2, 1)), case(regular(2, 2), x(2, 0))],
        [
            bad(SINGULAR, x(2, 1), says="not invertible"),
            bad(x(2, 2), x(3, 1), says="need as many rows in rhs"),
        ],
    ),
    Row("MatrixInverse", tw.linalg.inv, inverse, SQUARES, [NOT_SQUARE, bad(SINGULAR, says="not invertible")]),
    Row("MatrixDeterminant", tw.linalg.det, determinant, SQUARES, [NOT_SQUARE]),
    Row(
        "LogMatrixDeterminant",
        tw.linalg.slogdet,
        lambda a: [np.sign(determinant(a)), np.log(np.abs(determinant(a)))],
        [*SQUARES, case(given([[0, 1], [2, 0]]))],
        [NOT_SQUARE],
    ),
    Row(
        "Cholesky",
        lambda a: tw.linalg.cholesky((a + tw.linalg.matrix_transpose(a)) / 2),
        None,
        SQUARES,
        dtypes=dt.FLOATS,
        check=check_cholesky,
        runs={"Transpose": 1, "AddV2": 1, "RealDiv": 1, "Cholesky": 1},
    ),
    Row("Qr", tw.linalg.qr, None, RECTANGLES, [NO_MATRIX], dtypes=dt.FLOATS, check=check_qr),
    Row("SelfAdjointEigV2", tw.linalg.eigh, None, SQUARES, [NOT_SQUARE], dtypes=dt.FLOATS, check=check_eigh),
    Row("Svd", tw.linalg.svd, None, RECTANGLES, [NO_MATRIX], dtypes=dt.FLOATS, check=check_svd),
    Row(
        "Svd",
        lambda a: tw.linalg.svd(a, compute_uv=False),
        lambda a: np.sqrt(np.linalg.eigvalsh(a @ a.mT))[..., ::-1][..., : min(a.shape[-2:])],
        RECTANGLES,
        dtypes=dt.FLOATS,
        label="values",
    ),
]
