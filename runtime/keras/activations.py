"""As under `tf.keras.activations`."""

from ..nn import elu, gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, softplus, swish, tanh
from ..nn.layers import Activation, find_activation
from ..ops.elementwise.arithmetic import exp as exponential
from ..ops.shaping import identity as linear

__all__ = [
    "elu", "exponential", "gelu", "get", "leaky_relu", "linear", "log_softmax", "relu", "sigmoid", "silu", "softmax",
    "softplus", "swish", "tanh",
]  # fmt: skip


def get(identifier: str | Activation | None) -> Activation:
    if identifier in ("exponential", "swish"):
        return exponential if identifier == "exponential" else swish
    return find_activation(identifier) or linear
