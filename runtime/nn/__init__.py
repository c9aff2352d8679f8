"""Neural-network ops, under TensorFlow's names, and small layers of our own.

The ops take float32 and float64, and can be differentiated to any order in both modes. Images have the shape
(batch, height, width, channels), and filters (height, width, in, out). `strides`, `ksize` and `dilations` are one
number, two, or four that begin and end with 1. `padding` is `"SAME"` or `"VALID"`; `conv2d` also takes
`[[0, 0], [top, bottom], [left, right], [0, 0]]`. Pooling ignores the padding. NCHW images, windows or strides
across the batch or the channels, explicit padding in pooling and sharded embedding tables raise
`UnimplementedError`.

A layer makes its variables at its first call, from that input's last size and dtype. Call it with `training=True`
for dropout and batch statistics. A layer that is called inside another without `training` inherits it, also
through a `tw.function`. `layer.trainable = False` freezes a layer and all that is in it. A frozen `BatchNorm`
uses its moving statistics.

An `activation` or an initializer is a function, or a name such as `"relu"`. Variables are found in attributes,
through other layers, lists, tuples, dicts, dataclasses, `tw.function(layer)` and `functools.partial(layer)`, but
not in a closure. `submodules` lists the modules that are found in the same way.

A layer that is used in two places has one path. The public methods of a `Module` count under its path, and a
loaded function under the layer that calls it. FLOPs follow from shapes: a product counts 2mnk, and a function
such as `exp` counts one for each element.

The layers name their variables as follows, and `trainable_variables` lists those that train:

- `Dense` and the convolutions have `kernel` and `bias`, and `Embedding` has `embeddings`.
- `LSTM` and `GRU` have `cell/kernel`, `cell/recurrent_kernel` and `cell/bias`.
- `LayerNorm` and `BatchNorm` have `gamma` and `beta`, and `RMSNorm` has `scale`. `BatchNorm` also has
  `moving_mean` and `moving_variance`, which do not train.

A fused op's gradient is counted under its name with `Grad` added, except that of `Dropout`, which is `Dropout`.
`silu` is fused only without `beta`, and `dropout` only with a number as its rate and no `noise_shape`. `softmax`,
`log_softmax`, `relu6`, `selu` and `softsign` are as in TensorFlow.
"""

from ..ops.lookup.counting import in_top_k
from ..ops.lookup.sorting import top_k
from ..ops.nn.activations import (
    bias_add,
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
    tanh,
)
from ..ops.nn.convolution import conv1d, conv2d, conv2d_transpose, depthwise_conv2d
from ..ops.nn.dropout import dropout
from ..ops.nn.embedding import embedding_lookup
from ..ops.nn.losses import (
    l2_loss,
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from ..ops.nn.normalization import batch_normalization, l2_normalize, moments
from ..ops.nn.pooling import avg_pool2d, max_pool2d
from .attention import MultiHeadAttention
from .convolution import Conv1D
from .images import AveragePool2D, Conv2D, Conv2DTranspose, DepthwiseConv2D, MaxPool2D
from .layers import Dense, Dropout, Embedding, Flatten
from .module import Layer, Module, Sequential
from .normalization import BatchNorm, LayerNorm, RMSNorm
from .recurrent import GRU, LSTM, Bidirectional, GRUCell, LSTMCell

avg_pool, max_pool, swish = avg_pool2d, max_pool2d, silu

__all__ = [
    "GRU", "LSTM", "AveragePool2D", "BatchNorm", "Bidirectional", "Conv1D", "Conv2D", "Conv2DTranspose", "Dense",
    "DepthwiseConv2D", "Dropout", "Embedding", "Flatten", "GRUCell", "LSTMCell", "Layer", "LayerNorm", "MaxPool2D",
    "Module", "MultiHeadAttention", "RMSNorm", "Sequential", "avg_pool", "avg_pool2d", "batch_normalization",
    "bias_add", "conv1d", "conv2d", "conv2d_transpose", "depthwise_conv2d", "dropout", "elu", "embedding_lookup",
    "gelu", "in_top_k", "l2_loss", "l2_normalize", "leaky_relu", "log_softmax", "max_pool", "max_pool2d", "moments",
    "relu", "relu6", "selu", "sigmoid", "sigmoid_cross_entropy_with_logits", "silu", "softmax",
    "softmax_cross_entropy_with_logits", "softplus", "softsign", "sparse_softmax_cross_entropy_with_logits", "swish",
    "tanh", "top_k", "weighted_cross_entropy_with_logits",
]  # fmt: skip
