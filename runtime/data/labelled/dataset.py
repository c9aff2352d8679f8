"""Labelled examples, checked, scaled and cut into batches."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ...core._tensor import Tensor
from ...core.conversion import from_array
from ...core.opdef import Array
from ...dtypes import DType, as_dtype, float32
from ...errors import InvalidArgumentError, OutOfRangeError
from .columns import Feature

MAX_CLASSES = 100_000
HELD_OUT = 5
"""Data without a test set gives up one example in this many."""
TASKS = ("classification", "regression")
REGRESSION_HINT = 'for a quantity, give --task regression or task="regression"'
_SUBSETS = ("training", "test")


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Examples:
    """Features stay as they were stored, and become float32 one batch at a time."""

    features: Array
    labels: Array
    shift: Any = None
    scale: Any = 1.0
    """None leaves the features as they are."""
    _label_scaling: tuple[float, float] | None = field(default=None, repr=False)
    """For a regression, the mean and deviation by which labels are standardized in batches."""

    @property
    def _dtype(self) -> DType:
        is_kept = self.scale is None and self.features.dtype.kind in "iu"
        return as_dtype(_index_dtype(self.features.dtype)) if is_kept else float32

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> tuple[Tensor, Tensor]:
        x, y = (
            scaled(self.features.take(rows, axis=0), self.shift, self.scale),
            self.labels.take(rows, axis=0),
        )
        if self._label_scaling is not None:
            mean, deviation = self._label_scaling
            y = ((y[:, None] - mean) / deviation).astype(np.float32)
        return from_array(x), from_array(y)

    def batches(self, batch_size: int, seed: Any = None, skip: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Every example once, shuffled if there is a seed, less the first `skip` batches. The last may be short."""
        return (self.take(rows) for rows in self.batch_rows(batch_size, seed, skip))

    def batch_rows(self, batch_size: int, seed: Any = None, skip: int = 0) -> Iterator[Array]:
        """The row numbers of those batches, for a caller that takes only a share of each."""
        count = self.batch_count(batch_size)
        order = np.arange(len(self)) if seed is None else np.random.default_rng(seed).permutation(len(self))
        return (order[at * batch_size : (at + 1) * batch_size] for at in range(skip, count))

    def batch_count(self, batch_size: int) -> int:
        if batch_size < 1:
            raise InvalidArgumentError(f"batch_size must be 1 or more, got {batch_size}")
        return -(-len(self) // batch_size)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A problem to learn. Labels run from 0 to `classes - 1` or, for a regression, are numbers, and `classes` is 1."""

    train: Examples
    test: Examples
    classes: int
    class_names: tuple[str, ...] | None = None
    """What each class was called, where labels were text or came from a table."""
    _label: str = field(default="label", repr=False)
    _features: tuple[Feature, ...] | None = field(default=None, repr=False)

    @property
    def task(self) -> str:
        return "classification" if self.train._label_scaling is None else "regression"

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.train.features.shape[1:]

    @classmethod
    def from_arrays(
        cls,
        x_train: Any,
        y_train: Any,
        x_test: Any = None,
        y_test: Any = None,
        *,
        task: str = "classification",
        scale: bool = True,
    ) -> Self:
        """Labels are class numbers, names, or one-hot rows. Without a test set, a fixed fifth is held out.

        Images and bytes are divided by their largest magnitude. The columns of a table are standardized. With
        `scale=False` values stay as they are, as token ids must, and an example may have a sequence of labels.
        With `task="regression"` each label is a number, which the model learns standardized.
        """
        check_task(task)
        sets = [_as_arrays("training", x_train, y_train)]
        if x_test is not None or y_test is not None:
            sets.append(_as_arrays("test", x_test, y_test))
        check_layouts([Layout(array.shape, array.dtype) for pair in sets for array in pair])
        sets = [
            _checked_values(subset, x, y, not scale and task != "regression")
            for subset, (x, y) in zip(_SUBSETS, sets, strict=False)
        ]
        labels = [y for _, y in sets]
        labels, classes, names = (
            (_quantities(labels), 1, None) if task == "regression" else _numbered(labels, scale)
        )
        features = [x for x, _ in sets]
        if len(sets) == 1:
            rows = split(len(labels[0]))
            features, labels = [features[0][each] for each in rows], [labels[0][each] for each in rows]
        shift, factor = _scaling(features[0]) if scale else (None, None)
        of_labels = _label_scaling(labels[0]) if task == "regression" else None
        train, test = (
            Examples(x, y, shift, factor, of_labels) for x, y in zip(features, labels, strict=True)
        )
        return cls(train, test, classes, names)


def check_task(task: str) -> None:
    if task not in TASKS:
        raise InvalidArgumentError(f"task must be one of {TASKS}, got {task!r}")


def scaled(x: Array, shift: Any, scale: Any) -> Array:
    if scale is None:
        return x.astype(_index_dtype(x.dtype) if x.dtype.kind in "iu" else np.float32, copy=False)
    if shift is not None:
        x = x - shift
    # float64 is scaled before it is narrowed, as its values may be beyond float32.
    return np.multiply(x, scale, dtype=np.result_type(x, np.float32)).astype(np.float32, copy=False)


def _index_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Token ids are often stored in 16 bits, but ops take indices of 32 or 64."""
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)


def _as_arrays(subset: str, features: Any, labels: Any) -> tuple[Array, Array]:
    if features is None or labels is None:
        raise InvalidArgumentError(f"the {subset} set needs both features and labels")
    try:
        x, y = np.asarray(features), np.asarray(labels)
    except ValueError:
        raise InvalidArgumentError(
            f"the {subset} examples or labels do not all have the same shape"
        ) from None
    if y.dtype == object and all(isinstance(label, str) for label in y.flat):  # As pandas holds text.
        y = y.astype(str)
    return x, y


def check_layouts(layouts: Sequence[Layout]) -> None:
    """Takes training features and labels, then the test set's. Headers tell this much before an array is read."""
    example_shapes = []
    for subset, x, y in zip(_SUBSETS, layouts[::2], layouts[1::2], strict=False):
        if x.dtype.kind not in "buif":
            raise InvalidArgumentError(f"the {subset} features must be real numbers, got {x.dtype}")
        if y.dtype.kind not in "buifSU":
            raise InvalidArgumentError(f"the {subset} labels must be whole numbers or text, got {y.dtype}")
        if min(x.shape, default=0) <= 0:
            raise InvalidArgumentError(f"the {subset} features hold no examples: their shape is {x.shape}")
        if y.shape[:1] != (count := x.shape[0],) and y.shape != (1, count):
            raise InvalidArgumentError(
                f"the {subset} features have shape {x.shape}, which needs {count} labels, but they have shape {y.shape}"
            )
        example_shapes.append(x.shape[1:] or (1,))
    if example_shapes[0] != example_shapes[-1]:
        raise InvalidArgumentError(
            f"training examples have shape {example_shapes[0]}, but test examples have shape {example_shapes[1]}"
        )


def _checked_values(subset: str, x: Array, y: Array, may_be_sequences: bool) -> tuple[Array, Array]:
    y = y.T if y.shape == (1, len(x)) else y
    x = x.reshape(len(x), 1) if x.ndim == 1 else x
    if x.dtype.kind == "f" and not (np.isfinite(x.min()) and np.isfinite(x.max())):
        at = np.argwhere(~np.isfinite(x))[0]
        raise InvalidArgumentError(f"{subset} example {at[0]} holds {x[tuple(at)]} at {at[1:].tolist()}")
    return x, _one_label_each(subset, y, may_be_sequences)


def _one_label_each(subset: str, y: Array, may_be_sequences: bool) -> Array:
    if y.size == len(y):
        return y.reshape(-1)
    if y.ndim == 2 and y.dtype.kind in "buif" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        return y.argmax(1)
    if may_be_sequences and y.dtype.kind in "iu":
        return y
    raise InvalidArgumentError(f"the {subset} labels have shape {y.shape}, but are not one-hot rows")


def _quantities(sets: list[Array]) -> list[Array]:
    for subset, y in zip(_SUBSETS, sets, strict=False):
        if y.dtype.kind in "SU":
            raise InvalidArgumentError(
                f"a regression's labels must be numbers, but the {subset} labels are text"
            )
        _refuse(subset, y, ~np.isfinite(y), "is not a finite number")
    return [y.astype(np.float64) for y in sets]


def _label_scaling(y: Array) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        mean, deviation = float(y.mean()), float(y.std())
    if not np.isfinite(deviation):
        raise OutOfRangeError("the labels are too large to standardize")
    return mean, deviation or 1.0


def warn_if_continuous(what: str, distinct: int, count: int) -> None:
    """Ages and prices have many values with few rows each. A hundred classes with hundreds of rows each do not."""
    if distinct > 20 and distinct**2 > count:
        logging.getLogger("tapewatch").warning(
            "%s looks continuous, with %d different numbers in %d rows, but each is learned as a class; %s",
            *(what, distinct, count, REGRESSION_HINT),
        )


def _numbered(sets: list[Array], are_dense: bool) -> tuple[list[Array], int, tuple[str, ...] | None]:
    """The labels as class numbers, how many classes the training labels make, and their names if they are text."""
    names = None
    is_text = [y.dtype.kind in "SU" for y in sets]
    if any(is_text) != all(is_text):
        raise InvalidArgumentError("the training and test labels must both be numbers, or both be text")
    if all(is_text):
        sets = [np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y for y in sets]
        names = np.unique(sets[0])
        _refuse("test", sets[-1], ~np.isin(sets[-1], names), "is not among the training labels")
        sets = [np.searchsorted(names, y) for y in sets]
    for subset, y in zip(_SUBSETS, sets, strict=False):
        if y.dtype.kind == "f":
            _refuse(
                subset,
                y,
                y != np.floor(y),
                f"is not a whole number; only classes can be learned, so {REGRESSION_HINT}",
            )
        _refuse(subset, y, y < 0, "is out of range: classes are numbered from 0")
    # A few numbers may go unused, but a label far above the rest is a code for "missing", or damage.
    distinct = len(np.unique(sets[0]))
    stray = are_dense & (sets[0].astype(np.float64) >= 2 * distinct + 10)
    _refuse(
        "training",
        sets[0],
        stray,
        f"is out of range for {distinct} classes, numbered from 0; {REGRESSION_HINT}",
    )
    classes = int((sets[0] if are_dense else np.concatenate(sets, axis=None)).max()) + 1
    if classes > MAX_CLASSES:
        raise OutOfRangeError(f"the labels make {classes:,} classes; the limit is {MAX_CLASSES:,}")
    unseen = sets[-1].astype(np.float64) >= classes
    _refuse("test", sets[-1], unseen, f"is out of range: the training labels end at {classes - 1}")
    return [y.astype(np.int64) for y in sets], classes, None if names is None else tuple(names.tolist())


def _refuse(subset: str, labels: Array, wrong: Array, why: str) -> None:
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise OutOfRangeError(f"label {labels[at].item()!r} of {subset} example {at[0]} {why}")


def split(count: int) -> tuple[Array, Array]:
    """Training and test rows. At random, as files are often sorted by class, but alike in every run."""
    if count < HELD_OUT:
        raise InvalidArgumentError(
            f"{count} examples are too few to hold out a test set; {HELD_OUT} are needed"
        )
    order = np.random.RandomState(0).permutation(count)  # NumPy promises never to change this stream.
    return np.sort(order[count // HELD_OUT :]), np.sort(order[: count // HELD_OUT])


def _scaling(x: Array) -> tuple[Any, Any]:
    if x.ndim > 2 or x.dtype.itemsize == 1:
        return None, 1 / (max(float(x.max()), -float(x.min())) or 1)
    with np.errstate(all="ignore"):
        mean, deviation = x.mean(0, np.float64), x.std(0, np.float64)
    if not np.isfinite(deviation).all():
        raise OutOfRangeError(
            f"feature {np.isfinite(deviation).argmin()} holds numbers too large to standardize"
        )
    # Rounding gives a constant column a tiny deviation, which would magnify any other value in the test set.
    varies = (x.max(0) > x.min(0)) & (deviation > 0)
    return mean, 1 / np.where(varies, deviation, 1)
