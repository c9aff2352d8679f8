"""Linear algebra, as under `tf.linalg`."""

from .ops.algebra.decompositions import cholesky, eigh, eigvalsh, logdet, qr, svd
from .ops.algebra.einsum import einsum
from .ops.algebra.linalg import band_part, matmul
from .ops.algebra.matrices import (
    adjoint,
    diag,
    diag_part,
    matrix_transpose,
    matvec,
    set_diag,
    tensordot,
    trace,
)
from .ops.algebra.solving import cholesky_solve, det, inv, slogdet, solve, triangular_solve
from .ops.lookup.ranges import eye
from .ops.nn.normalization import l2_normalize
from .ops.norms import global_norm, norm

__all__ = [
    "adjoint", "band_part", "cholesky", "cholesky_solve", "det", "diag", "diag_part", "eigh", "eigvalsh", "einsum",
    "eye", "global_norm", "inv", "l2_normalize", "logdet", "matmul", "matrix_transpose", "matvec", "norm", "qr",
    "set_diag", "slogdet", "solve", "svd", "tensordot", "trace", "triangular_solve",
]  # fmt: skip
