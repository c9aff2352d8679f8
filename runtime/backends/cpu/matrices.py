"""Linear systems and decompositions, by NumPy's LAPACK."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of, set_kernel
from ...errors import InvalidArgumentError
from ...ops.algebra.decompositions import CHOLESKY, EIGH, QR, SVD
from ...ops.algebra.solving import INVERSE, SOLVE


def _if_invertible(function: Callable[..., Array], *arrays: Array) -> Array:
    try:
        return function(*arrays)
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is not invertible") from None


set_kernel(SOLVE, functools.partial(_if_invertible, np.linalg.solve))
set_kernel(INVERSE, functools.partial(_if_invertible, np.linalg.inv))


@kernel_of(CHOLESKY)
def _cholesky(x: Array) -> Array:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        if x.ndim > 2:  # The other matrices of a batch keep their results.
            return np.stack([_cholesky(each) for each in x])
        return np.tril(np.full_like(x, np.nan))


@kernel_of(QR)
def _qr(x: Array, full_matrices: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(x, "complete" if full_matrices else "reduced"))


def _of_finite(decompose: Callable[[Array], Any], x: Array) -> list[Array]:
    """LAPACK may fail or never end on NaN and infinity, so a matrix with either gives NaN without it."""
    finite = np.asarray(np.isfinite(x).all((-2, -1)))
    if finite.all():
        return list(decompose(x))
    parts = [np.array(part) for part in decompose(np.where(finite[..., None, None], x, 0))]
    for part in parts:
        part[~finite] = np.nan
    return parts


@kernel_of(EIGH)
def _eigh(x: Array) -> tuple[Array, Array]:
    values, vectors = _of_finite(np.linalg.eigh, np.tril(x))
    return values.astype(x.dtype), vectors


@kernel_of(SVD)
def _svd(x: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    if not compute_uv:
        return _of_finite(lambda finite: [np.linalg.svd(finite, compute_uv=False)], x)
    u, s, vh = _of_finite(lambda finite: np.linalg.svd(finite, bool(full_matrices)), x)
    return [s, u, vh.mT.conj()]
