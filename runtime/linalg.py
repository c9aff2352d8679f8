"""Linear algebra, as under `tf.linalg`."""

from .ops.linalg import matmul
from .ops.reduction import global_norm

__all__ = ["global_norm", "matmul"]
