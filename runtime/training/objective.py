"""What a Trainer minimizes, and what else it reports of an epoch or an evaluation."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core._tensor import Tensor
from ..errors import InvalidArgumentError
from ..nn import sparse_softmax_cross_entropy_with_logits
from ..ops.elementwise.arithmetic import cast
from ..ops.elementwise.components import absolute
from ..ops.elementwise.powers import square
from ..ops.shaping import expand_dims
from ..shapes import compatible

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""Takes labels and the model's outputs, and gives one loss or many, of which the mean counts."""


def _errors(labels: Tensor, outputs: Tensor) -> Tensor:
    """A column against a vector would broadcast to every pair, and train the model to give the mean."""
    if outputs._dims and labels._dims == outputs._dims[:-1] and outputs._dims[-1] == 1:
        labels = expand_dims(labels, -1)
    elif labels._dims and outputs._dims == labels._dims[:-1] and labels._dims[-1] == 1:
        outputs = expand_dims(outputs, -1)
    if not compatible(labels._dims, outputs._dims):
        raise InvalidArgumentError(
            f"the model gives shape {outputs.shape}, but the labels have {labels.shape}"
        )
    return outputs - cast(labels, outputs.dtype)


def squared_error(labels: Tensor, outputs: Tensor) -> Tensor:
    return square(_errors(labels, outputs))


def absolute_error(labels: Tensor, outputs: Tensor) -> Tensor:
    return absolute(_errors(labels, outputs))


cross_entropy: Loss = sparse_softmax_cross_entropy_with_logits
_LOSSES = {"cross_entropy": cross_entropy, "mse": squared_error, "mae": absolute_error}


def loss_named(loss: Loss | str | None) -> Loss | None:
    if loss is None or callable(loss):
        return loss
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise InvalidArgumentError(f"loss must be a function or one of {', '.join(_LOSSES)}, got {loss!r}")
    return _LOSSES[loss]


def metrics_by_name(metrics: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    if callable(metrics) or isinstance(metrics, str):
        raise InvalidArgumentError(f"metrics must be a list or a dict of metrics, got {metrics!r}")
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        pairs = [
            (getattr(each, "name", None) or getattr(each, "__name__", "metric"), each) for each in metrics
        ]
    for name, metric in pairs:
        if not callable(metric):
            raise InvalidArgumentError(f"a metric is a function of labels and outputs, got {metric!r}")
        if name == "loss" or [other for other, _ in pairs].count(name) > 1:
            raise InvalidArgumentError(
                f"the name {name!r} is taken; give the metrics as a dict, under other names"
            )
    return dict(pairs)


def accuracy_of(labels: Tensor, outputs: Tensor) -> float | None:
    """None unless the labels are class numbers for these outputs. In NumPy, so that no op can fail after an update."""
    y, logits = labels._value(), outputs._value()
    if y.dtype.kind not in "iu" or logits.shape[:-1] != y.shape or logits.shape[-1:] <= (1,):
        return None
    return np.count_nonzero(logits.argmax(-1) == y) / max(y.size, 1)


class Tally:
    """Means over the batches of one pass, weighted by their sizes."""

    def __init__(self, metrics: Mapping[str, Any]) -> None:
        self._functions = {name: each for name, each in metrics.items() if not hasattr(each, "update_state")}
        self._running = {name: each for name, each in metrics.items() if name not in self._functions}
        self._totals: dict[str, float] = defaultdict(float)
        self.examples = 0
        for metric in self._running.values():
            metric.reset_state()

    def add(self, labels: Tensor, outputs: Tensor, size: int, **figures: float | None) -> None:
        figures |= {name: float(np.mean(f(labels, outputs))) for name, f in self._functions.items()}
        for metric in self._running.values():
            metric.update_state(labels, outputs)
        self.examples += size
        for name, value in figures.items():
            if value is not None:
                self._totals[name] += value * size

    def results(self) -> dict[str, float]:
        means = {name: total / self.examples for name, total in self._totals.items()} if self.examples else {}
        return {"loss": math.nan, **means, **{name: float(m.result()) for name, m in self._running.items()}}


class _LossAndAccuracy(NamedTuple):
    loss: float
    accuracy: float


class Evaluation(_LossAndAccuracy):
    """`accuracy` is NaN where the labels are no classes."""

    metrics: Mapping[str, float] = {}
    """The trainer's other metrics and, for a regression, `rmse` and `mae` in the label's own unit."""
