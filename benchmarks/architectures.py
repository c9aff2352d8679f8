"""Real models, described once so that each framework builds the same one. Their sizes are drawn from a seed."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Layer:
    """`taken` and `given` are channels. `size` is a window's side, or the number of heads or of positions."""

    kind: str
    taken: int = 0
    given: int = 0
    size: int = 1
    stride: int = 1
    groups: int = 1
    bias: bool = True
    branch: Sequence["Layer"] = ()
    shortcut: Sequence["Layer"] = ()


@dataclass
class Model:
    """Its methods give a layer that fits the last one, and count its multiplications. Convolutions pad by half."""

    name: str
    inputs: tuple[int, ...]
    vocabulary: int = 0
    layers: list[Layer] = field(default_factory=list)
    multiplications: int = 0

    def __post_init__(self) -> None:
        self.shape = self.inputs

    def batch(self) -> tuple[Any, Any]:
        """Images or tokens, and a label for each row of logits."""
        draw = np.random.default_rng(0)
        x = (
            draw.integers(0, self.vocabulary, self.inputs)
            if self.vocabulary
            else draw.random(self.inputs, "f")
        )
        return x, draw.integers(0, self.shape[-1], self.shape[:-1])

    def _to(self, given: int, terms: int) -> int:
        taken, self.shape = self.shape[-1], (*self.shape[:-1], given)
        self.multiplications += math.prod(self.shape) * terms
        return taken

    def plain(self, kind: str) -> Layer:
        return Layer(kind, self.shape[-1])

    def dense(self, given: int) -> Layer:
        return Layer("dense", self._to(given, self.shape[-1]), given)

    def conv(self, given: int, size: int, stride: int = 1, groups: int = 1, bias: bool = False) -> Layer:
        batch, height, width, taken = self.shape
        self.shape = batch, -(-height // stride), -(-width // stride), taken
        return Layer(
            "conv", self._to(given, size * size * taken // groups), given, size, stride, groups, bias
        )

    def normalized_conv(self, given: int, size: int, stride: int = 1, groups: int = 1) -> list[Layer]:
        return [self.conv(given, size, stride, groups), self.plain("batch_norm")]

    def max_pool(self, size: int) -> Layer:
        """It halves even sides."""
        self.shape = self.shape[0], self.shape[1] // 2, self.shape[2] // 2, self.shape[3]
        return Layer("max_pool", size=size, stride=2)

    def classifier(self, kind: str, classes: int) -> list[Layer]:
        self.shape = self.shape[0], math.prod(self.shape[1:]) if kind == "flatten" else self.shape[-1]
        return [Layer(kind), self.dense(classes)]

    def embedding(self, width: int) -> Layer:
        self.shape += (width,)
        return Layer("embedding", self.vocabulary, width)

    def attention(self, heads: int) -> Layer:
        _, length, width = self.shape
        return Layer(
            "attention", self._to(width, 4 * width + length), size=heads
        )  # Causal: half of the scores.

    def lstm(self, units: int) -> Layer:
        return Layer("lstm", self._to(units, 4 * (self.shape[-1] + units)), units)


def _gpts(draw: random.Random) -> Iterator[Model]:
    middle = 64 * draw.randint(3, 8), 32 * draw.randint(3, 8)
    for width, length, tokens, depth in [(128, 512, 1024, 4), (*middle, 1024, 2), (768, 64, 384, 2)]:
        m = Model(f"width {width}, length {length}", (tokens // length, length), draw.randint(500, 3000))
        m.layers = [m.embedding(width), Layer("positions", width, size=length)]
        for _ in range(depth):
            mixing = [m.plain("layer_norm"), m.attention(width // 64)]
            feed = [m.plain("layer_norm"), m.dense(4 * width), m.plain("gelu"), m.dense(width)]
            m.layers += [Layer("residual", branch=mixing), Layer("residual", branch=feed)]
        m.layers += [m.plain("layer_norm"), m.dense(m.vocabulary)]
        yield m


def _resnets(draw: random.Random) -> Iterator[Model]:
    for side, batch in [(32, draw.randint(32, 64)), (32 * draw.randint(2, 4), 8), (224, 2)]:
        m = Model(f"{batch} images of {side}x{side}", (batch, side, side, 3))
        m.layers = [*m.normalized_conv(64, 7, 2), m.plain("relu"), m.max_pool(3)]
        for channels in (64, 64, 128, 128, 256, 256, 512, 512):
            before, stride = m.shape, 1 if channels == m.shape[-1] else 2
            shortcut = m.normalized_conv(channels, 1, 2) if stride == 2 else []
            m.shape = before
            branch = [
                *m.normalized_conv(channels, 3, stride),
                m.plain("relu"),
                *m.normalized_conv(channels, 3),
            ]
            m.layers += [Layer("residual", branch=branch, shortcut=shortcut), m.plain("relu")]
        m.layers += m.classifier("mean", 100)
        yield m


def _cnns(draw: random.Random) -> Iterator[Model]:
    for images, depth in [((128, 28, 28, 1), 2), ((64, 32, 32, 3), 3), ((16, 64, 64, 3), 3)]:
        widths = [draw.randint(8 << level, 32 << level) for level in range(depth)]
        m = Model(f"channels {widths}", images)
        for width in widths:
            m.layers += [m.conv(width, draw.choice([3, 3, 5]), bias=True), m.plain("relu"), m.max_pool(2)]
        m.layers += m.classifier("flatten", 10)
        yield m


def _separable_cnns(draw: random.Random) -> Iterator[Model]:
    for side, batch in [(32, 64), (64, 32), (128, 8)]:
        width = draw.randint(16, 48)
        m = Model(f"{width} to {8 * width} channels, {side}x{side}", (batch, side, side, 3))
        m.layers = [*m.normalized_conv(width, 3, 2), m.plain("relu")]
        for factor, stride in [(2, 1), (4, 2), (4, 1), (8, 2)]:
            m.layers += [*m.normalized_conv(m.shape[-1], 3, stride, m.shape[-1]), m.plain("relu")]
            m.layers += [*m.normalized_conv(factor * width, 1), m.plain("relu")]
        m.layers += m.classifier("mean", 10)
        yield m


def _lstms(draw: random.Random) -> Iterator[Model]:
    for least, batch in [(48, 16), (128, 32), (320, 32)]:
        units, length = draw.randint(least, 2 * least), draw.randint(24, 64)
        m = Model(f"{units} units, length {length}", (batch, length), draw.randint(60, 300))
        m.layers = [m.embedding(units // 2), m.lstm(units), m.dense(m.vocabulary)]
        yield m


def _mlps(draw: random.Random) -> Iterator[Model]:
    for features, hidden, batch in [
        (64, 64, 32),
        *([draw.randint(24, 96) for _ in range(3)] for _ in range(2)),
    ]:
        m = Model(f"{features}-{hidden}-10, batch {batch}", (batch, features))
        m.layers = [m.dense(hidden), m.plain("relu"), m.dense(10)]
        yield m


FAMILIES: dict[str, Callable[[random.Random], Iterator[Model]]] = {
    "GPT": _gpts,
    "ResNet-18": _resnets,
    "CNN with random channels": _cnns,
    "depthwise-separable CNN": _separable_cnns,
    "LSTM": _lstms,
    "small MLP": _mlps,
}


def drawn(family: str, seed: int) -> list[Model]:
    return list(FAMILIES[family](random.Random(seed)))
