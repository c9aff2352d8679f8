"""As under `tf.keras.activations`."""

from .. import nn
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..nn import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
    swish,
    tanh,
)
from ..nn.layers import Activation, find_activation
from ..ops.elementwise.arithmetic import exp as exponential
from ..ops.elementwise.selection import minimum, where
from ..ops.shaping import identity as linear

__all__ = [
    "elu", "exponential", "gelu", "get", "leaky_relu", "linear", "log_softmax", "relu", "relu6", "selu", "sigmoid",
    "silu", "softmax", "softplus", "softsign", "swish", "tanh",
]  # fmt: skip


def relu(
    x: TensorLike, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    x = convert_to_tensor(x)
    if threshold:
        y = where(x > threshold, x, negative_slope * (x - threshold))
    else:
        y = leaky_relu(x, negative_slope) if negative_slope else nn.relu(x)
    return y if max_value is None else minimum(y, max_value)


def get(identifier: str | Activation | None) -> Activation:
    return find_activation(identifier) or linear
