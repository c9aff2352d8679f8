"""The models that `tapewatch train` offers."""

import functools
from collections.abc import Callable, Sequence

from .. import nn
from ..core._tensor import Tensor
from ..data.labelled.dataset import Dataset
from ..errors import InvalidArgumentError
from ..graph.tracer import trace
from ..ops.shaping import reshape
from ..shapes import TensorSpec


def mlp(data: Dataset, hidden: Sequence[int] = (256, 128)) -> nn.Sequential:
    """Dense layers with ReLU, then one that gives a logit for each class, or a regression's number."""
    return _built([nn.Flatten(), *(nn.Dense(size, "relu") for size in hidden), nn.Dense(data.classes)], data)


def cnn(data: Dataset, channels: Sequence[int] = (16, 32)) -> nn.Sequential:
    """3x3 convolutions, each with ReLU and 2x2 pooling, then a dense layer."""
    shape, smallest = data.example_shape, 2 ** len(channels)
    if len(shape) not in (2, 3) or min(shape[:2]) < smallest:
        raise InvalidArgumentError(
            f"the CNN needs images of (height, width) or (height, width, channels), at least {smallest} by "
            f"{smallest}, but each example has shape {shape}"
        )
    with_channels = [functools.partial(reshape, shape=(-1, *shape, 1))] if len(shape) == 2 else []
    blocks = [
        layer
        for count in channels
        for layer in (nn.Conv2D(count, 3, padding="same", activation="relu"), nn.MaxPool2D(2))
    ]
    return _built([*with_channels, *blocks, nn.Flatten(), nn.Dense(data.classes)], data)


def _built(layers: Sequence[Callable[..., Tensor]], data: Dataset) -> nn.Sequential:
    """Tracing makes the variables without a forward pass, which would show in the op counts."""
    model = nn.Sequential(layers)
    trace("build", model, [TensorSpec((None, *data.example_shape), data.train._dtype)])
    return model
