"""Neural-network ops, under TensorFlow's names, and small layers of our own."""

from ..ops.activations import bias_add, relu, softmax
from ..ops.losses import sparse_softmax_cross_entropy_with_logits
from .layers import Dense, Flatten
from .module import Layer, Module, Sequential

__all__ = [
    "Dense", "Flatten", "Layer", "Module", "Sequential", "bias_add", "relu", "softmax",
    "sparse_softmax_cross_entropy_with_logits",
]  # fmt: skip
