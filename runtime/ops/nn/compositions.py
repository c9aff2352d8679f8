"""Activations and losses that are a few other ops."""

from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, convert_together
from ..elementwise.arithmetic import log
from ..elementwise.selection import where
from .activations import elu, relu, softplus

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(features)
    return where(x >= 6, 6, relu(x), name=name)


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(features)
    return _SELU_SCALE * where(x < 0, _SELU_ALPHA * elu(x), x)


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    x = convert_to_tensor(features)
    return x / (abs(x) + 1)


def xlogy(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0."""
    x, y = convert_together(x, y)
    return x * log(where(x == 0, 1, y))


def weighted_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, pos_weight: TensorLike, name: str | None = None
) -> Tensor:
    """Sigmoid cross-entropy, in which the positive class counts `pos_weight` times."""
    logits, labels = convert_together(logits, labels)
    return (1 - labels) * softplus(logits) + labels * pos_weight * softplus(-logits)
