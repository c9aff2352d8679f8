"""Losses, with Keras's names, arguments and formulas.

A function gives one loss for each example, by reducing the last axis. A class also weights and reduces those.

A class is called as `loss(y_true, y_pred, sample_weight=None)` and gives the mean, unless its `reduction` is
`"sum"`, `"mean_with_sample_weight"` or `None`; `Reduction` has TensorFlow's names for those. `tw.losses.get`
finds either by name. For one of your own, subclass `Loss` and define `call`. Without `from_logits`, probabilities
are clipped to 1e-7 from 0 and 1, so a prediction beyond that has no gradient.

- `MeanSquaredError`, `MeanAbsoluteError`: `mean_squared_error` (`mse`, `MSE`), `mean_absolute_error` (`mae`,
  `MAE`).
- `MeanAbsolutePercentageError`, `MeanSquaredLogarithmicError`: `mean_absolute_percentage_error`,
  `mean_squared_logarithmic_error`.
- `Huber(delta)`, `LogCosh`, `Poisson`, `Hinge`: `huber`, `log_cosh`, `poisson`, `hinge`.
- `BinaryCrossentropy`, `CategoricalCrossentropy`, each of `(from_logits, label_smoothing)`:
  `binary_crossentropy`, `categorical_crossentropy`.
- `SparseCategoricalCrossentropy(from_logits, ignore_class)`: `sparse_categorical_crossentropy`.
- `KLDivergence`, `CosineSimilarity(axis)`: `kl_divergence`, `cosine_similarity`.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from . import dtypes as dt
from . import missing, shapes
from .core._tensor import Tensor
from .core.conversion import TensorLike, convert_to_tensor
from .core.registry import did_you_mean
from .errors import InvalidArgumentError
from .ops.elementwise.arithmetic import cast, divide_no_nan, log, log1p
from .ops.elementwise.selection import SELECT, clip_by_value, maximum, minimum
from .ops.extremes import reduce_all
from .ops.nn.activations import softplus
from .ops.nn.losses import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
)
from .ops.nn.normalization import l2_normalize
from .ops.reduction import reduce_mean, reduce_sum
from .ops.shaping import broadcast_to, size, static_shape, transpose
from .ops.sizes import axis_of, size_of

__all__ = [
    "MAE", "MSE", "BinaryCrossentropy", "CategoricalCrossentropy", "CosineSimilarity", "Hinge", "Huber",
    "KLDivergence", "LogCosh", "Loss", "MeanAbsoluteError", "MeanAbsolutePercentageError", "MeanSquaredError",
    "MeanSquaredLogarithmicError", "Poisson", "Reduction", "SparseCategoricalCrossentropy", "binary_crossentropy",
    "categorical_crossentropy", "cosine_similarity", "get", "hinge", "huber", "kl_divergence", "log_cosh", "mae",
    "mean_absolute_error", "mean_absolute_percentage_error", "mean_squared_error", "mean_squared_logarithmic_error",
    "mse", "poisson", "sparse_categorical_crossentropy",
]  # fmt: skip

_EPSILON = 1e-7


def _floats(values: TensorLike) -> Tensor:
    x = convert_to_tensor(values)
    return x if x.dtype in dt.FLOATS else cast(x, dt.float32)


def _same_rank(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Shapes (n,) and (n, 1) mean the same, and must not broadcast to (n, n)."""
    if a._dims is not None and b._dims is not None:
        if len(a._dims) == len(b._dims) + 1 and a._dims[-1] == 1:
            return (a, b[..., None]) if len(b._dims) == 1 else (a[..., 0], b)
        if len(b._dims) == len(a._dims) + 1 and b._dims[-1] == 1:
            return _same_rank(b, a)[::-1]
    return a, b


def _like(values: TensorLike, other: Tensor) -> Tensor:
    return cast(convert_to_tensor(values, dtype_hint=other.dtype), other.dtype)


def _pair(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    predicted = _floats(y_pred)
    return _same_rank(_like(y_true, predicted), predicted)


def _last_mean(x: Tensor) -> Tensor:
    return x if x._dims == () else reduce_mean(x, -1)


def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = _pair(y_true, y_pred)
    error = predicted - true
    return _last_mean(error * error)


def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = _pair(y_true, y_pred)
    return _last_mean(abs(predicted - true))


def mean_absolute_percentage_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = _pair(y_true, y_pred)
    return 100 * _last_mean(abs(predicted - true) / maximum(abs(true), _EPSILON))


def mean_squared_logarithmic_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    return mean_squared_error(*(log1p(maximum(y, _EPSILON)) for y in _pair(y_true, y_pred)))


def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line from there."""
    true, predicted = _pair(y_true, y_pred)
    error = abs(predicted - true)
    near = minimum(error, delta)
    return _last_mean(near * (error - near / 2))


def log_cosh(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = _pair(y_true, y_pred)
    error = predicted - true
    return _last_mean(error + softplus(-2 * error) - math.log(2))


def hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The labels are -1 and 1, or all 0 and 1."""
    true, predicted = _pair(y_true, y_pred)
    signs = SELECT(reduce_all((true == 0) | (true == 1)), 2 * true - 1, true)
    return _last_mean(maximum(1 - signs * predicted, 0))


def poisson(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = _pair(y_true, y_pred)
    return _last_mean(predicted - true * log(predicted + _EPSILON))


def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = (clip_by_value(y, _EPSILON, 1) for y in _pair(y_true, y_pred))
    return reduce_sum(true * log(true / predicted), -1)


def cosine_similarity(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """The cosine negated, so that lower is better."""
    true, predicted = _pair(y_true, y_pred)
    return -reduce_sum(l2_normalize(true, axis) * l2_normalize(predicted, axis), axis)


def _clipped(probabilities: Tensor) -> Tensor:
    return clip_by_value(probabilities, _EPSILON, 1 - _EPSILON)


def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    true, predicted = _pair(y_true, y_pred)
    shapes.merge(true._dims, predicted._dims, "binary_crossentropy: the shapes of y_true and y_pred")
    if label_smoothing:
        true = true * (1 - label_smoothing) + label_smoothing / 2
    if from_logits:
        return reduce_mean(sigmoid_cross_entropy_with_logits(true, predicted), axis)
    predicted = _clipped(predicted)
    return -reduce_mean(true * log(predicted) + (1 - true) * log1p(-predicted), axis)


def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    predicted = _floats(y_pred)
    true = _like(y_true, predicted)
    shapes.merge(true._dims, predicted._dims, "categorical_crossentropy: the shapes of y_true and y_pred")
    if label_smoothing:
        true = true * (1 - label_smoothing) + label_smoothing / cast(size_of(true, axis), true.dtype)
    if from_logits:
        return softmax_cross_entropy_with_logits(true, predicted, axis)
    return -reduce_sum(true * log(_clipped(predicted / reduce_sum(predicted, axis, keepdims=True))), axis)


def _class_ids(y_true: TensorLike, scores: Tensor) -> Tensor:
    """Integer labels, without a last axis of size 1."""
    labels = convert_to_tensor(y_true)
    if labels._dims and labels.shape.rank == scores.shape.rank and labels._dims[-1] == 1:
        labels = labels[..., 0]
    return labels if labels.dtype in dt.INDICES else cast(labels, dt.int64)


def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    """`y_true` holds class ids. One that equals `ignore_class` has a loss of 0."""
    scores = _floats(y_pred)
    if axis != -1:
        at = axis_of(scores, axis, "sparse_categorical_crossentropy")
        scores = transpose(scores, [*(other for other in range(len(scores.shape)) if other != at), at])
    labels, logits = _class_ids(y_true, scores), scores if from_logits else log(_clipped(scores))
    if ignore_class is None:
        return sparse_softmax_cross_entropy_with_logits(labels, logits)
    counted = labels != ignore_class
    return SELECT(counted, sparse_softmax_cross_entropy_with_logits(SELECT(counted, labels, 0), logits), 0)


mse = MSE = mean_squared_error
mae = MAE = mean_absolute_error


class Reduction:
    NONE = "none"
    SUM = "sum"
    SUM_OVER_BATCH_SIZE = AUTO = "sum_over_batch_size"


_REDUCTIONS = (None, "none", "sum", "sum_over_batch_size", "mean", "mean_with_sample_weight")


def _weights_for(values: Tensor, sample_weight: TensorLike) -> Tensor:
    """A weight for each value. Weights with fewer axes belong to the first axes."""
    weights = _like(sample_weight, values)
    if weights._dims and values._dims is not None:
        if len(weights._dims) == len(values._dims) + 1:
            weights = weights[..., 0] if weights._dims[-1] == 1 else weights
        weights = weights[(..., *[None] * (len(values._dims) - len(weights.shape)))]
    return broadcast_to(weights, static_shape(values))


class Loss:
    """Weights and reduces what `call(y_true, y_pred)` gives. By default, the result is the mean."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, reduction: str | None = "sum_over_batch_size", name: str | None = None) -> None:
        if reduction not in _REDUCTIONS:
            raise InvalidArgumentError(f"reduction must be one of {_REDUCTIONS}, got {reduction!r}")
        self.reduction, self.name = reduction, name or type(self).__name__
        self._settings: dict[str, Any] = {}

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return type(self)._function(y_true, y_pred, **self._settings)

    def _counted(self, y_true: Tensor, y_pred: Tensor) -> Tensor | None:
        """Which losses count toward the mean, if not all do."""
        return None

    def __call__(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> Tensor:
        true, predicted = convert_to_tensor(y_true), _floats(y_pred)
        losses, weights = self.call(true, predicted), None
        if sample_weight is not None:
            weights = _weights_for(losses, sample_weight)
            losses = losses * weights
        if self.reduction in (None, "none"):
            return losses
        if self.reduction == "sum":
            return reduce_sum(losses)
        shares = self._counted(true, predicted)
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            shares = weights if shares is None else weights * cast(shares, losses.dtype)
        if shares is None and losses.shape.num_elements():
            return reduce_mean(losses)
        count = cast(size(losses), losses.dtype) if shares is None else reduce_sum(cast(shares, losses.dtype))
        return divide_no_nan(reduce_sum(losses), count)


class MeanSquaredError(Loss):
    _function = mean_squared_error


class MeanAbsoluteError(Loss):
    _function = mean_absolute_error


class MeanAbsolutePercentageError(Loss):
    _function = mean_absolute_percentage_error


class MeanSquaredLogarithmicError(Loss):
    _function = mean_squared_logarithmic_error


class LogCosh(Loss):
    _function = log_cosh


class Hinge(Loss):
    _function = hinge


class Poisson(Loss):
    _function = poisson


class KLDivergence(Loss):
    _function = kl_divergence


class Huber(Loss):
    _function = huber

    def __init__(self, delta: float = 1.0, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings = {"delta": delta}


class CosineSimilarity(Loss):
    _function = cosine_similarity

    def __init__(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings = {"axis": axis}


class _Crossentropy(Loss):
    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._settings = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}


class BinaryCrossentropy(_Crossentropy):
    _function = binary_crossentropy


class CategoricalCrossentropy(_Crossentropy):
    _function = categorical_crossentropy


class SparseCategoricalCrossentropy(Loss):
    """Labels that equal `ignore_class` do not count toward the mean."""

    _function = sparse_categorical_crossentropy

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = "sum_over_batch_size",
        axis: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction, name)
        self._settings = {"from_logits": from_logits, "ignore_class": ignore_class, "axis": axis}

    def _counted(self, y_true: Tensor, y_pred: Tensor) -> Tensor | None:
        ignored = self._settings["ignore_class"]
        return None if ignored is None else _class_ids(y_true, y_pred) != ignored


def get(identifier: str | Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function of that name, an instance of the class of that name, or a function as it is."""
    if callable(identifier):
        return identifier
    known = set(__all__) - {"Loss", "Reduction", "get"}
    if identifier not in known:
        raise InvalidArgumentError(f"there is no loss {identifier!r}.{did_you_mean(identifier, known)}")
    found: Callable[..., Any] = globals()[identifier]
    return found() if isinstance(found, type) else found


missing.explain_in(__name__)
