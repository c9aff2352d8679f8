"""Statistics of activations, and scaling by them."""

from typing import Any

from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor
from ..elementwise.arithmetic import multiply
from ..elementwise.powers import rsqrt, square
from ..elementwise.selection import maximum
from ..reduction import reduce_mean, reduce_sum


def moments(
    x: TensorLike, axes: Any, shift: None = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`. `shift` is unused, as in TensorFlow."""
    x = convert_to_tensor(x)
    mean = reduce_mean(x, axes, keepdims=True)
    variance = reduce_mean(square(x - mean), axes, keepdims, name=name)
    return mean if keepdims else reduce_sum(mean, axes), variance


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
    return multiply(x, rsqrt(maximum(reduce_sum(square(x), axis, keepdims=True), epsilon)), name=name)
