"""Counts of labels and predictions."""

from ... import dtypes as dt
from ... import shapes
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor
from ..assertions import assert_less, assert_non_negative
from ..creation import ones_like
from ..elementwise.arithmetic import cast
from ..elementwise.comparison import is_finite
from ..elementwise.selection import maximum, minimum
from ..extremes import reduce_max
from ..joining import stack
from ..reduction import reduce_sum
from ..shaping import reshape
from .coordinates import scatter_nd
from .gathering import gather
from .segments import unsorted_segment_sum


def bincount(
    arr: TensorLike,
    weights: TensorLike = None,
    minlength: TensorLike = None,
    maxlength: TensorLike = None,
    dtype: dt.DTypeLike = dt.int32,
    name: str | None = None,
) -> Tensor:
    """How often each whole number from 0 occurs, or the sum of its weights. None from `maxlength` on count."""
    values = reshape(cast(convert_to_tensor(arr, dtype_hint=dt.int32), dt.int64), (-1,))
    assert_non_negative(values, "bincount:")
    length = maximum(reduce_max(values) + 1, 0 if minlength is None else cast(minlength, dt.int64))
    if maxlength is not None:
        length = minimum(length, cast(maxlength, dt.int64))
    amounts = ones_like(values, dtype) if weights is None else reshape(weights, (-1,))
    return unsorted_segment_sum(amounts, minimum(values, length), length + 1)[:-1]


def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike = None,
    weights: TensorLike = None,
    dtype: dt.DTypeLike = dt.int32,
    name: str | None = None,
) -> Tensor:
    """A row for each true class, and a column for each predicted one."""
    rows, columns = (reshape(cast(x, dt.int64), (-1,)) for x in (labels, predictions))
    shapes.merge(rows._dims, columns._dims, "confusion_matrix: the numbers of labels and predictions")
    pairs = stack([rows, columns], 1)
    classes = maximum(reduce_max(pairs), -1) + 1 if num_classes is None else cast(num_classes, dt.int64)
    assert_non_negative(pairs, "confusion_matrix: a class is negative.")
    assert_less(pairs, classes, "confusion_matrix: a class is beyond num_classes.")
    amounts = ones_like(rows, dtype) if weights is None else cast(reshape(weights, (-1,)), dtype)
    return scatter_nd(pairs, amounts, (classes, classes), name)


def in_top_k(targets: TensorLike, predictions: TensorLike, k: TensorLike, name: str | None = None) -> Tensor:
    """For each row, whether its target's score is finite and fewer than `k` scores are higher."""
    scores = convert_to_tensor(predictions)
    own = gather(scores, targets, batch_dims=1)
    return (reduce_sum(cast(scores > own[:, None], dt.int32), 1) < cast(k, dt.int32)) & is_finite(own)
