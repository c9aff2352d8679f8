"""The models in tapewatch, from its own layers."""

from collections.abc import Sequence
from typing import Any

import tapewatch.runtime as tw

from ..architectures import Layer, Model
from ..workloads import Step


class Residual(tw.nn.Layer):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.branch = _sequence(layer.branch)
        self.shortcut = _sequence(layer.shortcut) if layer.shortcut else None

    def call(self, x: tw.Tensor, training: bool = False) -> tw.Tensor:
        skipped = x if self.shortcut is None else self.shortcut(x, training=training)
        return self.branch(x, training=training) + skipped


class Positions(tw.nn.Layer):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.table = tw.Variable(tw.zeros([layer.size, layer.taken]))

    def call(self, x: tw.Tensor, training: bool = False) -> tw.Tensor:
        return x + self.table


class Attention(tw.nn.Layer):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.heads = tw.nn.MultiHeadAttention(layer.size, layer.taken // layer.size)

    def call(self, x: tw.Tensor, training: bool = False) -> tw.Tensor:
        return self.heads(x, use_causal_mask=True)


def _conv(layer: Layer) -> Any:
    if layer.groups > 1:
        return tw.nn.DepthwiseConv2D(layer.size, layer.stride, "same", use_bias=layer.bias)
    return tw.nn.Conv2D(layer.given, layer.size, layer.stride, "same", use_bias=layer.bias)


_BUILD: dict[str, Any] = {
    "attention": Attention,
    "batch_norm": lambda layer: tw.nn.BatchNorm(),
    "conv": _conv,
    "dense": lambda layer: tw.nn.Dense(layer.given),
    "embedding": lambda layer: tw.nn.Embedding(layer.taken, layer.given),
    "flatten": lambda layer: tw.nn.Flatten(),
    "gelu": lambda layer: tw.nn.gelu,
    "layer_norm": lambda layer: tw.nn.LayerNorm(),
    "lstm": lambda layer: tw.nn.LSTM(layer.given, return_sequences=True),
    "max_pool": lambda layer: tw.nn.MaxPool2D(layer.size, layer.stride, "same"),
    "mean": lambda layer: lambda x: tw.reduce_mean(x, (1, 2)),
    "positions": Positions,
    "relu": lambda layer: tw.nn.relu,
    "residual": Residual,
}


def _sequence(layers: Sequence[Layer]) -> tw.nn.Sequential:
    return tw.nn.Sequential([_BUILD[layer.kind](layer) for layer in layers])


def step(model: Model, traced: bool = False) -> Step:
    network, (x, y) = _sequence(model.layers), map(tw.constant, model.batch())
    network(x)
    variables, optimizer = network.trainable_variables, tw.optimizers.Adam()

    def train(x: tw.Tensor, y: tw.Tensor) -> tw.Tensor:
        with tw.GradientTape() as tape:
            loss = tw.reduce_mean(
                tw.nn.sparse_softmax_cross_entropy_with_logits(y, network(x, training=True))
            )
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    run = tw.function(train) if traced else train
    return lambda: run(x, y)


def trainer_step(model: Model, traced: bool = False) -> Step:
    """As users call it: on arrays, with the training monitor on."""
    trainer, (x, y) = (
        tw.training.Trainer(_sequence(model.layers), tw.optimizers.Adam(), traced=traced),
        model.batch(),
    )
    return lambda: trainer.step(x, y)
