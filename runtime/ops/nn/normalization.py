"""Statistics of activations, and scaling by them."""

import math
from typing import Any

from ... import dtypes as dt
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static
from ..elementwise.arithmetic import multiply, realdiv, sqrt
from ..elementwise.powers import rsqrt, square
from ..elementwise.selection import maximum
from ..norms import EUCLIDEAN_NORM, L2_NORMALIZE, reduce_variance
from ..reduction import reduce_mean


def moments(
    x: TensorLike, axes: Any, shift: None = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`. `shift` is unused, as in TensorFlow."""
    x = convert_to_tensor(x)
    if x.dtype in dt.FLOATS:
        return reduce_mean(x, axes, keepdims), reduce_variance(x, axes, keepdims, name)
    squares = square(x - reduce_mean(x, axes, keepdims=True))
    return reduce_mean(x, axes, keepdims), reduce_mean(squares, axes, keepdims, name)


def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike,
    scale: TensorLike,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Tensor:
    """`(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. Scale and offset may be None."""
    x = convert_to_tensor(x)
    factor = rsqrt(convert_to_tensor(variance, dtype_hint=x.dtype) + variance_epsilon)
    y = multiply(x - mean, factor if scale is None else factor * scale, name=name)
    return y if offset is None else y + offset


def l2_normalize(x: TensorLike, axis: Any = None, epsilon: float = 1e-12, name: str | None = None) -> Tensor:
    """`x / sqrt(max(sum(x ** 2), epsilon))`, with the sum over `axis`."""
    x = convert_to_tensor(x)
    if isinstance(epsilon, Operand):
        return realdiv(
            x, maximum(EUCLIDEAN_NORM(x, axis=static(axis), keepdims=True), sqrt(epsilon)), name=name
        )
    return L2_NORMALIZE(x, axis=static(axis), min_norm=math.sqrt(max(epsilon, 0)), name=name)
