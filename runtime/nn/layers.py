"""Layers. Each takes its input size and dtype from its first input."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import TypeAlias

from .. import dtypes as dt
from .. import initializers
from ..core._tensor import Tensor
from ..core.registry import did_you_mean
from ..errors import InvalidArgumentError
from ..initializers import Initializer
from ..ops.algebra.linalg import matmul
from ..ops.elementwise.arithmetic import exp
from ..ops.nn import activations
from ..ops.nn.activations import bias_add, relu6, selu, softsign
from ..ops.nn.dropout import checked_rate, dropout
from ..ops.nn.embedding import embedding_lookup
from ..ops.shaping import reshape
from ..ops.sizes import size_of
from ..shapes import TensorSpec, is_known
from ..variables import Variable
from .module import Layer

Activation: TypeAlias = Callable[[Tensor], Tensor]

_OPS = ("elu", "gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh")
_ACTIVATIONS: dict[str, Activation] = {name: getattr(activations, name) for name in _OPS}
_ACTIVATIONS |= {
    "exponential": exp,
    "relu6": relu6,
    "selu": selu,
    "softsign": softsign,
    "swish": activations.silu,
}


def find_activation(activation: str | Activation | None) -> Activation | None:
    if callable(activation):
        return activation
    if activation is None or activation == "linear":
        return None
    if activation not in _ACTIVATIONS:
        raise InvalidArgumentError(
            f"there is no activation {activation!r}.{did_you_mean(activation, _ACTIVATIONS)}"
        )
    return _ACTIVATIONS[activation]


def weight(
    name: str, initializer: str | Initializer, sizes: Sequence[int], dtype: dt.DType, trainable: bool = True
) -> Variable:
    return Variable(functools.partial(initializers.get(initializer), sizes, dtype), trainable, name=name)


def positive(layer: Layer, name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise InvalidArgumentError(
            f"{type(layer).__name__}: {name} must be a whole number above 0, got {value!r}"
        )
    return int(value)


def channels(layer: Layer, spec: TensorSpec) -> int:
    """The size of the input's last axis, on which a layer's variables depend."""
    if not spec.dims or spec.dims[-1] is None or spec.dtype not in dt.FLOATS:
        raise InvalidArgumentError(
            f"{type(layer).__name__} needs a float32 or float64 input with a known last size, got {spec}"
        )
    return spec.dims[-1]


class Dense(Layer):
    """`activation(x @ kernel + bias)`, over the last axis."""

    def __init__(
        self,
        units: int,
        activation: str | Activation | None = None,
        use_bias: bool = True,
        kernel_initializer: str | Initializer = "glorot_uniform",
        bias_initializer: str | Initializer = "zeros",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.units = positive(self, "units", units)
        self.activation = find_activation(activation)
        self.use_bias = use_bias
        self._initializers = initializers.get(kernel_initializer), initializers.get(bias_initializer)

    def build(self, spec: TensorSpec) -> None:
        for_kernel, for_bias = self._initializers
        self.kernel = weight("kernel", for_kernel, (channels(self, spec), self.units), spec.dtype)
        self.bias = weight("bias", for_bias, (self.units,), spec.dtype) if self.use_bias else None

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        dims = x._dims or ()
        # Of a batched product, the kernel's gradient would first be made once for each example.
        flatten = len(dims) > 2 and dims[-1] == self.kernel.shape[0]
        y = matmul(reshape(x, (-1, dims[-1])) if flatten else x, self.kernel)
        if self.bias is not None:
            y = bias_add(y, self.bias)
        if flatten:
            y = reshape(y, [*(size_of(x, axis) for axis in range(len(dims) - 1)), self.units])
        return y if self.activation is None else self.activation(y)


class Flatten(Layer):
    """Joins every axis but the first."""

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        dims = x._dims
        if not dims or not is_known(dims[1:]):
            raise InvalidArgumentError(f"Flatten needs a batch of examples of known shape, got {x._spec}")
        size = math.prod(x.shape[1:])  # If that is 0, the batch's size cannot be told from what is left.
        return x if len(dims) == 2 else reshape(x, (-1 if size else size_of(x, 0), size))


class Embedding(Layer):
    """Gives a vector of `output_dim` for each integer from 0 up to `input_dim`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: str | Initializer = "uniform",
        dtype: dt.DTypeLike = dt.float32,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.input_dim = positive(self, "input_dim", input_dim)
        self.output_dim = positive(self, "output_dim", output_dim)
        self.dtype = dt.as_dtype(dtype)
        self._initializer = initializers.get(embeddings_initializer)

    def build(self, spec: TensorSpec) -> None:
        self.embeddings = weight(
            "embeddings", self._initializer, (self.input_dim, self.output_dim), self.dtype
        )

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return embedding_lookup(self.embeddings, x)


class Dropout(Layer):
    """Applies `dropout` in training, and else nothing."""

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.rate, self.noise_shape, self.seed = checked_rate("Dropout", rate), noise_shape, seed

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return dropout(x, self.rate, self.noise_shape, self.seed) if training else x
