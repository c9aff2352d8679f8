"""As under `tf.keras.layers`.

A layer that shows `*args` takes the arguments of its counterpart in `tw.nn`.
"""

from collections.abc import Sequence
from typing import Any

from .. import dtypes as dt
from .. import nn
from ..core._tensor import Tensor
from ..ops.elementwise.arithmetic import cast
from .base import Adapted, Layer
from .functions import (
    ELU,
    Activation,
    Add,
    Concatenate,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    Lambda,
    LeakyReLU,
    Multiply,
    ReLU,
    Rescaling,
    Reshape,
    Softmax,
    UpSampling2D,
)
from .models import Input, InputLayer

__all__ = [
    "ELU", "GRU", "LSTM", "Activation", "Add", "AveragePooling2D", "AvgPool2D", "BatchNormalization", "Bidirectional",
    "Concatenate", "Conv1D", "Conv2D", "Conv2DTranspose", "Dense", "DepthwiseConv2D", "Dropout", "Embedding",
    "Flatten", "GRUCell", "GlobalAveragePooling1D", "GlobalAveragePooling2D", "GlobalMaxPooling1D",
    "GlobalMaxPooling2D", "Input", "InputLayer", "LSTMCell", "Lambda", "Layer", "LayerNormalization", "LeakyReLU",
    "MaxPool2D", "MaxPooling2D", "MultiHeadAttention", "Multiply", "RMSNormalization", "ReLU", "Rescaling", "Reshape",
    "Softmax", "UpSampling2D",
    "add", "concatenate", "multiply",
]  # fmt: skip


class Dense(Adapted, nn.Dense):
    def __init__(self, *args: Any, input_dim: int | None = None, **kwargs: Any) -> None:
        if input_dim is not None:
            kwargs["input_shape"] = (input_dim,)
        super().__init__(*args, **kwargs)


class Embedding(Adapted, nn.Embedding):
    def __init__(self, *args: Any, input_length: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def _cast(self, x: Tensor) -> Tensor:
        return x if x.dtype in dt.INDICES else cast(x, dt.int32)


class Conv2D(Adapted, nn.Conv2D): ...


class Conv1D(Adapted, nn.Conv1D): ...


class Conv2DTranspose(Adapted, nn.Conv2DTranspose): ...


class DepthwiseConv2D(Adapted, nn.DepthwiseConv2D): ...


class LSTM(Adapted, nn.LSTM): ...


class GRU(Adapted, nn.GRU): ...


class LSTMCell(Adapted, nn.LSTMCell): ...


class GRUCell(Adapted, nn.GRUCell): ...


class Bidirectional(Adapted, nn.Bidirectional): ...


class RMSNormalization(Adapted, nn.RMSNorm): ...


class MaxPooling2D(Adapted, nn.MaxPool2D): ...


class AveragePooling2D(Adapted, nn.AveragePool2D): ...


class BatchNormalization(Adapted, nn.BatchNorm): ...


class LayerNormalization(Adapted, nn.LayerNorm): ...


class MultiHeadAttention(Adapted, nn.MultiHeadAttention): ...


class Dropout(Adapted, nn.Dropout): ...


class Flatten(Adapted, nn.Flatten):
    _cast = Layer._cast


MaxPool2D, AvgPool2D = MaxPooling2D, AveragePooling2D


def add(inputs: Sequence[Tensor]) -> Tensor:
    return Add()(inputs)


def multiply(inputs: Sequence[Tensor]) -> Tensor:
    return Multiply()(inputs)


def concatenate(inputs: Sequence[Tensor], axis: int = -1) -> Tensor:
    return Concatenate(axis)(inputs)
