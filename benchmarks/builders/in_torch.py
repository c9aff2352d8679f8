"""The models in PyTorch at its best: channels-last, fused attention, fused Adam and ReLU in place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..architectures import Layer, Model
from ..workloads import Step, torch_step


class Residual(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.branch, self.shortcut = _sequence(layer.branch), _sequence(layer.shortcut)

    def forward(self, x: Any) -> Any:
        return self.branch(x) + self.shortcut(x)


class Positions(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(layer.size, layer.taken))

    def forward(self, x: Any) -> Any:
        return x + self.table


class Attention(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.heads = layer.size
        self.inward, self.outward = (
            nn.Linear(layer.taken, 3 * layer.taken),
            nn.Linear(layer.taken, layer.taken),
        )

    def forward(self, x: Any) -> Any:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.inward(x).chunk(3, 2))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.outward(mixed.transpose(1, 2).flatten(2))


class Recurrent(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.lstm = nn.LSTM(layer.taken, layer.given, batch_first=True)

    def forward(self, x: Any) -> Any:
        return self.lstm(x)[0]


_BUILD: dict[str, Any] = {
    "attention": Attention,
    "batch_norm": lambda layer: nn.BatchNorm2d(layer.taken),
    "conv": lambda c: nn.Conv2d(
        c.taken, c.given, c.size, c.stride, c.size // 2, groups=c.groups, bias=c.bias
    ),
    "dense": lambda layer: nn.Linear(layer.taken, layer.given),
    "embedding": lambda layer: nn.Embedding(layer.taken, layer.given),
    "flatten": lambda layer: nn.Flatten(),
    "gelu": lambda layer: nn.GELU(),
    "layer_norm": lambda layer: nn.LayerNorm(layer.taken),
    "lstm": Recurrent,
    "max_pool": lambda layer: nn.MaxPool2d(layer.size, layer.stride, (layer.size - 1) // 2),
    "mean": lambda layer: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    "positions": Positions,
    "relu": lambda layer: nn.ReLU(inplace=True),
    "residual": Residual,
}


def _sequence(layers: Sequence[Layer]) -> nn.Sequential:
    return nn.Sequential(*(_BUILD[layer.kind](layer) for layer in layers))


def step(model: Model, compiled: bool = False) -> Step:
    network: Any = _sequence(model.layers)
    features, labels = model.batch()
    x = torch.from_numpy(features)
    if x.ndim == 4:  # NHWC in memory is what PyTorch calls channels-last.
        x, network = x.permute(0, 3, 1, 2), network.to(memory_format=torch.channels_last)
    if labels.ndim > 1:
        network.append(nn.Flatten(0, 1))
    return torch_step(torch.compile(network, dynamic=False) if compiled else network, x, labels.ravel())
