"""Linear algebra, as under `tf.linalg`.

These work on the last two axes of floats or complex numbers.

- `diag`, `diag_part`, `set_diag`, `trace`: They take any numbers, and one diagonal `k` rather than a band.
- `solve`, `triangular_solve`, `cholesky_solve`, `inv`: A singular matrix raises `InvalidArgumentError`.
- `det`, `slogdet`, `logdet`: The gradient needs an invertible matrix. `slogdet` takes only floats.
- `cholesky`: A matrix that is not positive definite gives NaN.
- `qr`: With `full_matrices`, a tall matrix has no gradient.
- `eigh`, `eigvalsh`: They read only the lower triangle.
- `svd`: It gives `s, u, v`. With `full_matrices`, only a square matrix has a gradient.

The decompositions have derivatives only for real matrices. The signs of their vectors are LAPACK's, which may
differ from TensorFlow's.
"""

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
