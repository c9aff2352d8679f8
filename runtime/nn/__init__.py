"""Neural-network ops, under TensorFlow's names, and small layers of our own."""

from ..ops.activations import (
    bias_add,
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from ..ops.convolution import conv2d
from ..ops.losses import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
)
from ..ops.pooling import avg_pool2d, max_pool2d
from .images import AveragePool2D, Conv2D, MaxPool2D
from .layers import Dense, Flatten
from .module import Layer, Module, Sequential

avg_pool, max_pool, swish = avg_pool2d, max_pool2d, silu

__all__ = [
    "AveragePool2D", "Conv2D", "Dense", "Flatten", "Layer", "MaxPool2D", "Module", "Sequential", "avg_pool",
    "avg_pool2d", "bias_add", "conv2d", "elu", "gelu", "leaky_relu", "log_softmax", "max_pool", "max_pool2d", "relu",
    "sigmoid", "sigmoid_cross_entropy_with_logits", "silu", "softmax", "softmax_cross_entropy_with_logits",
    "softplus", "sparse_softmax_cross_entropy_with_logits", "swish", "tanh",
]  # fmt: skip
