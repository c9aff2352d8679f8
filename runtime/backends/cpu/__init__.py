"""The CPU backend: kernels on NumPy arrays, one family to a file. Importing a file registers its kernels."""

from . import (  # noqa: F401
    convolution,
    copies,
    elementwise,
    fused,
    indexing,
    norms,
    padding,
    pooling,
    products,
    random,
    reductions,
    resources,
    softmax,
    variables,
)
