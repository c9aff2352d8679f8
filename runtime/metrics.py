"""Running metrics of a model's quality, with Keras's names and arguments. Their state is in variables.

So they work inside `tw.function` and are saved in a checkpoint. They have `update_state`, `result` and
`reset_state`, and keep their state in float64. These are apart from the metrics that tapewatch exports; pass a
result to `TrainingMonitor.record_scalar` to export it.

- `Mean`, `Sum`: Any values.
- `Accuracy`, `BinaryAccuracy`, `CategoricalAccuracy`, `SparseCategoricalAccuracy`,
  `SparseTopKCategoricalAccuracy(k)`: Classes.
- `Precision(thresholds)`, `Recall(thresholds)`, `AUC(num_thresholds)`, under the ROC curve: Probabilities of one
  class.
- `MeanSquaredError`, `RootMeanSquaredError`, `MeanAbsoluteError` and the three cross-entropies: The losses of
  those names.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from . import dtypes as dt
from . import losses, missing, shapes
from .core._tensor import Tensor
from .core.conversion import TensorLike, convert_to_tensor
from .errors import InvalidArgumentError
from .losses import _class_ids, _floats, _like, _pair, _same_rank, _weights_for
from .nn.layers import weight
from .nn.module import Module
from .ops.algebra.linalg import matmul
from .ops.creation import ones_like, zeros_like
from .ops.elementwise.arithmetic import cast, divide_no_nan, sqrt
from .ops.elementwise.comparison import is_finite
from .ops.extremes import argmax
from .ops.joining import stack
from .ops.lookup.gathering import gather
from .ops.nn.activations import sigmoid
from .ops.reduction import reduce_sum
from .ops.shaping import reshape, size
from .variables import Variable

__all__ = [
    "AUC", "Accuracy", "BinaryAccuracy", "BinaryCrossentropy", "CategoricalAccuracy", "CategoricalCrossentropy", "Mean",
    "MeanAbsoluteError", "MeanSquaredError", "Metric", "Precision", "Recall", "RootMeanSquaredError",
    "SparseCategoricalAccuracy", "SparseCategoricalCrossentropy", "SparseTopKCategoricalAccuracy", "Sum",
]  # fmt: skip


class Metric(Module):
    """A subclass defines `update_state` and `result`. Calling a metric does both."""

    update_state: Callable[..., None]
    result: Callable[..., Tensor]
    _NAME: ClassVar[str | None] = None

    def __init__(self, name: str | None = None, dtype: dt.DTypeLike = None) -> None:
        super().__init__(name or self._NAME)
        self.dtype = dt.as_dtype(dtype or dt.float32)

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "zeros",
        dtype: dt.DTypeLike = None,
        name: str | None = None,
    ) -> Variable:
        return weight(
            name or "variable", initializer, shape, dt.as_dtype(dtype or self.dtype), trainable=False
        )

    def reset_state(self) -> None:
        for variable in self.variables:
            variable.assign(zeros_like(variable))

    def reset_states(self) -> None:
        self.reset_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        self.update_state(*args, **kwargs)
        return self.result()


def _wide(values: TensorLike) -> Tensor:
    """State is kept in float64, since a float32 count stops growing at 2**24."""
    return cast(convert_to_tensor(values, dtype_hint=dt.float64), dt.float64)


class Sum(Metric):
    def __init__(self, name: str | None = None, dtype: dt.DTypeLike = None) -> None:
        super().__init__(name, dtype)
        self.total = self.add_weight(dtype=dt.float64, name="total")

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        x = _wide(values)
        self.total.assign_add(reduce_sum(x if sample_weight is None else x * _weights_for(x, sample_weight)))

    def result(self) -> Tensor:
        return cast(self.total, self.dtype)


class Mean(Metric):
    def __init__(self, name: str | None = None, dtype: dt.DTypeLike = None) -> None:
        super().__init__(name, dtype)
        self.total = self.add_weight(dtype=dt.float64, name="total")
        self.count = self.add_weight(dtype=dt.float64, name="count")

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        x = _wide(values)
        if sample_weight is None:
            total, count = reduce_sum(x), cast(size(x, dt.int64), dt.float64)
        else:
            weights = _weights_for(x, sample_weight)
            total, count = reduce_sum(x * weights), reduce_sum(weights)
        self.total.assign_add(total)
        self.count.assign_add(count)

    def result(self) -> Tensor:
        return cast(divide_no_nan(self.total, self.count), self.dtype)


class _MeanOf(Mean):
    """The mean of what a function of labels and predictions gives."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, name: str | None = None, dtype: dt.DTypeLike = None, **settings: Any) -> None:
        super().__init__(name, dtype)
        # Refuses a misspelt argument now, and not at the first update.
        inspect.signature(type(self)._function).bind(None, None, **settings)
        self._settings = settings

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> None:  # type: ignore[override]
        super().update_state(type(self)._function(y_true, y_pred, **self._settings), sample_weight)


def _equal(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    true, predicted = _same_rank(_wide(y_true), _wide(y_pred))
    shapes.merge(true._dims, predicted._dims, "the shapes of the labels and the predictions")
    return true == predicted


def _right_side(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Tensor:
    return _equal(y_true, _floats(y_pred) > threshold)


def _right_id(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    scores = _floats(y_pred)
    return _equal(_class_ids(y_true, scores), argmax(scores, -1))


def _right_class(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    return _equal(argmax(y_true, -1), argmax(y_pred, -1))


def _among_top(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Tensor:
    """A class that ties for the last place is among the top."""
    scores = _floats(y_pred)
    own = gather(scores, _class_ids(y_true, scores)[..., None], axis=-1, batch_dims=-1)
    return (reduce_sum(cast(scores > own, dt.int32), -1) < k) & is_finite(own[..., 0])


class Accuracy(_MeanOf):
    """How often predictions equal labels."""

    _function = _equal


class BinaryAccuracy(_MeanOf):
    """Takes `threshold`, above which a prediction stands for 1."""

    _function, _NAME = _right_side, "binary_accuracy"


class CategoricalAccuracy(_MeanOf):
    _function, _NAME = _right_class, "categorical_accuracy"


class SparseCategoricalAccuracy(_MeanOf):
    _function, _NAME = _right_id, "sparse_categorical_accuracy"


class SparseTopKCategoricalAccuracy(_MeanOf):
    _function, _NAME = _among_top, "sparse_top_k_categorical_accuracy"

    def __init__(self, k: int = 5, name: str | None = None, dtype: dt.DTypeLike = None) -> None:
        super().__init__(name, dtype, k=k)


class MeanSquaredError(_MeanOf):
    _function, _NAME = losses.mean_squared_error, "mean_squared_error"


class RootMeanSquaredError(MeanSquaredError):
    _NAME = "root_mean_squared_error"

    def result(self) -> Tensor:
        return sqrt(super().result())


class MeanAbsoluteError(_MeanOf):
    _function, _NAME = losses.mean_absolute_error, "mean_absolute_error"


class BinaryCrossentropy(_MeanOf):
    _function, _NAME = losses.binary_crossentropy, "binary_crossentropy"


class CategoricalCrossentropy(_MeanOf):
    _function, _NAME = losses.categorical_crossentropy, "categorical_crossentropy"


class SparseCategoricalCrossentropy(_MeanOf):
    _function, _NAME = losses.sparse_categorical_crossentropy, "sparse_categorical_crossentropy"


class _Confusion(Metric):
    """Counts, for each threshold, the positive and the negative examples whose prediction is above it."""

    def __init__(
        self, thresholds: Any, name: str | None, dtype: dt.DTypeLike, from_logits: bool = False
    ) -> None:
        super().__init__(name, dtype)
        self._thresholds, self._from_logits = np.asarray(thresholds, np.float64), from_logits
        self.above = self.add_weight((2, self._thresholds.size), dtype=dt.float64, name="above")
        self.totals = self.add_weight((2, 1), dtype=dt.float64, name="totals")

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> None:
        true, predicted = _pair(y_true, y_pred)
        shapes.merge(true._dims, predicted._dims, "the shapes of the labels and the predictions")
        positive = _wide(true != 0)
        weights = ones_like(positive) if sample_weight is None else _weights_for(positive, sample_weight)
        by_label = reshape(stack([weights * positive, weights * (1 - positive)]), (2, -1))
        scores = reshape(sigmoid(predicted) if self._from_logits else predicted, (-1, 1))
        self.above.assign_add(matmul(by_label, _wide(scores > _like(self._thresholds.ravel(), scores))))
        self.totals.assign_add(reduce_sum(by_label, 1, keepdims=True))

    def _by_threshold(self, part: Tensor, whole: Tensor) -> Tensor:
        return cast(reshape(divide_no_nan(part, whole), self._thresholds.squeeze().shape), self.dtype)


class Precision(_Confusion):
    def __init__(
        self, thresholds: Any = None, *, name: str | None = None, dtype: dt.DTypeLike = None
    ) -> None:
        super().__init__(0.5 if thresholds is None else thresholds, name, dtype)

    def result(self) -> Tensor:
        return self._by_threshold(self.above[0], reduce_sum(self.above, 0))


class Recall(_Confusion):
    def __init__(
        self, thresholds: Any = None, *, name: str | None = None, dtype: dt.DTypeLike = None
    ) -> None:
        super().__init__(0.5 if thresholds is None else thresholds, name, dtype)

    def result(self) -> Tensor:
        return self._by_threshold(self.above[0], self.totals[0])


class AUC(_Confusion):
    """The area under the ROC curve, by trapezoids between evenly spaced thresholds."""

    def __init__(
        self,
        num_thresholds: int = 200,
        *,
        name: str | None = None,
        dtype: dt.DTypeLike = None,
        from_logits: bool = False,
    ) -> None:
        if num_thresholds < 2:
            raise InvalidArgumentError(f"AUC: num_thresholds must be at least 2, got {num_thresholds}")
        inner = np.linspace(0, 1, num_thresholds)[1:-1]
        super().__init__([-np.inf, *inner, np.inf], name, dtype, from_logits)

    def result(self) -> Tensor:
        rates = divide_no_nan(self.above, self.totals)
        found, false_alarms = rates[0], rates[1]
        return cast(
            reduce_sum((false_alarms[:-1] - false_alarms[1:]) * (found[:-1] + found[1:])) / 2, self.dtype
        )


missing.explain_in(__name__)
