"""The CPU backend: kernels on NumPy arrays, one family to a file. Importing a file registers its kernels."""

from . import (  # noqa: F401
    convolution,
    coordinates,
    copies,
    elementwise,
    fused,
    indexing,
    matrices,
    norms,
    padding,
    pooling,
    products,
    random,
    reductions,
    resources,
    softmax,
    sorting,
    variables,
)
