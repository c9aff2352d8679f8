"""Linear algebra, as under `tf.linalg`."""

from .ops.einsum import einsum
from .ops.linalg import band_part, matmul
from .ops.norms import global_norm, norm
from .ops.ranges import eye

__all__ = [
    "band_part", "einsum", "eye", "global_norm", "matmul", "norm",
]  # fmt: skip
