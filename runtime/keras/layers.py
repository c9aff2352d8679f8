"""As under `tf.keras.layers`: the layers of `tw.nn`, and plain functions in the form of layers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from .. import nn
from ..core._tensor import Tensor
from ..core.hooks import HOOKS
from ..nn.layers import size_of
from ..ops.elementwise.arithmetic import add, cast, multiply
from ..ops.elementwise.selection import minimum
from ..ops.extremes import reduce_max
from ..ops.joining import concat
from ..ops.reduction import reduce_mean
from ..ops.shaping import reshape
from . import activations
from .base import Adapted, Layer
from .models import Input, InputLayer

__all__ = [
    "ELU", "Activation", "Add", "AveragePooling2D", "AvgPool2D", "BatchNormalization", "Concatenate", "Conv2D", "Dense",
    "Dropout", "Embedding", "Flatten", "GlobalAveragePooling1D", "GlobalAveragePooling2D", "GlobalMaxPooling1D",
    "GlobalMaxPooling2D", "Input", "InputLayer", "Lambda", "Layer", "LayerNormalization", "LeakyReLU", "MaxPool2D",
    "MaxPooling2D", "MultiHeadAttention", "Multiply", "ReLU", "Rescaling", "Reshape", "Softmax",
]  # fmt: skip


class Dense(Adapted, nn.Dense):
    def __init__(self, *args: Any, input_dim: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **({"input_shape": (input_dim,)} if input_dim else {}), **kwargs)


class Embedding(Adapted, nn.Embedding):
    def __init__(self, *args: Any, input_length: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def _cast(self, x: Tensor) -> Tensor:
        return x if x.dtype in dt.INDICES else cast(x, dt.int32)


class Conv2D(Adapted, nn.Conv2D): ...


class MaxPooling2D(Adapted, nn.MaxPool2D): ...


class AveragePooling2D(Adapted, nn.AveragePool2D): ...


class BatchNormalization(Adapted, nn.BatchNorm): ...


class LayerNormalization(Adapted, nn.LayerNorm): ...


class MultiHeadAttention(Adapted, nn.MultiHeadAttention): ...


class Dropout(Adapted, nn.Dropout): ...


class Flatten(Adapted, nn.Flatten):
    _cast = Layer._cast


MaxPool2D, AvgPool2D = MaxPooling2D, AveragePooling2D


class Lambda(Layer):
    def __init__(
        self,
        function: Callable[[Any], Tensor],
        output_shape: Any = None,
        input_shape: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.function, self._input_shape = function, input_shape

    def call(self, inputs: Any) -> Tensor:
        return HOOKS.autograph(self.function)(inputs)


class Activation(Lambda):
    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(activations.get(activation), **kwargs)


class ReLU(Lambda):
    def __init__(self, max_value: float | None = None, negative_slope: float = 0.0, **kwargs: Any) -> None:
        super().__init__(functools.partial(_relu, max_value, negative_slope), **kwargs)


class LeakyReLU(ReLU):
    def __init__(self, negative_slope: float = 0.3, alpha: float | None = None, **kwargs: Any) -> None:
        super().__init__(None, negative_slope if alpha is None else alpha, **kwargs)


class ELU(Lambda):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(nn.elu, **kwargs)


class Softmax(Lambda):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(functools.partial(nn.softmax, axis=axis), **kwargs)


class Rescaling(Lambda):
    def __init__(self, scale: float, offset: float = 0.0, **kwargs: Any) -> None:
        super().__init__(functools.partial(_rescale, scale, offset), **kwargs)


class Reshape(Lambda):
    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(functools.partial(_reshape, tuple(target_shape)), **kwargs)


class Concatenate(Lambda):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(functools.partial(concat, axis=axis), **kwargs)


class Add(Lambda):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(functools.partial(functools.reduce, add), **kwargs)


class Multiply(Lambda):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(functools.partial(functools.reduce, multiply), **kwargs)


class _GlobalPooling(Lambda):
    _reduce: Any
    _axes: tuple[int, ...]

    def __init__(self, *, keepdims: bool = False, **kwargs: Any) -> None:
        super().__init__(functools.partial(type(self)._reduce, axis=self._axes, keepdims=keepdims), **kwargs)


class GlobalAveragePooling1D(_GlobalPooling):
    _reduce, _axes = reduce_mean, (1,)


class GlobalAveragePooling2D(_GlobalPooling):
    _reduce, _axes = reduce_mean, (1, 2)


class GlobalMaxPooling1D(_GlobalPooling):
    _reduce, _axes = reduce_max, (1,)


class GlobalMaxPooling2D(_GlobalPooling):
    _reduce, _axes = reduce_max, (1, 2)


def _relu(largest: float | None, slope: float, x: Tensor) -> Tensor:
    y = nn.leaky_relu(x, slope) if slope else nn.relu(x)
    return y if largest is None else minimum(y, largest)


def _rescale(scale: float, offset: float, x: Tensor) -> Tensor:
    return (x if x.dtype.is_floating else cast(x, dt.float32)) * scale + offset


def _reshape(target: tuple[int, ...], x: Tensor) -> Tensor:
    """The size for -1 is worked out where it can be, so that a trace knows it."""
    if -1 in target and (count := x.shape[1:].num_elements()) is not None:
        target = tuple(count // -math.prod(target) if size == -1 else size for size in target)
    return reshape(x, (size_of(x, 0), *target))
