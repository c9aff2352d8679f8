"""Cross-entropies."""

from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, convert_together, static
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..creation import ones
from ..elementwise.arithmetic import cast
from ..families import add_present
from ..reduction import SUM, along_axis, reduced
from ..shaping import EXPAND_DIMS
from .activations import LOG_SOFTMAX, SOFTMAX, sigmoid, softmax_derivative, softplus


def _sparse_spec(logits: TensorSpec, labels: TensorSpec) -> TensorSpec:
    shapes.check_min_rank(logits.dims, 1, "logits")
    rows = None if logits.dims is None else logits.dims[:-1]
    if not shapes.compatible(rows, labels.dims):
        raise InvalidArgumentError(
            f"logits of shape {logits.dims} need one label a row, shape {rows}, but labels have shape {labels.dims}"
        )
    return logits.with_dims(shapes.merge(rows, labels.dims))


def _sparse_grad_spec(logits: TensorSpec, labels: TensorSpec, g: TensorSpec) -> TensorSpec:
    shapes.merge(_sparse_spec(logits, labels).dims, g.dims, "the shapes of the losses and their gradient")
    return logits


def _sparse_jvp(op: Record, t: Tensor, _: None = None) -> Tensor:
    """The loss's slope is softmax(logits) - one_hot(labels)."""
    logits, labels = op.saved[:2]
    return SUM(t * SPARSE_GRAD(logits, labels, ones(op.shape(1), logits.dtype)), axis=-1, keepdims=False)


def _sparse_grad_vjp(op: Record, t: Tensor) -> Any:
    logits, _, g = op.saved
    by_logits = (
        softmax_derivative(t * EXPAND_DIMS(g, axis=-1), SOFTMAX(logits, axis=-1), -1) if op.needs[0] else None
    )
    return by_logits, None, _sparse_jvp(op, t) if op.needs[2] else None


SPARSE = define(
    "SparseSoftmaxCrossEntropyWithLogits",
    cost=costs.per_input(4),
    inputs={"logits": "T", "labels": dt.INDICES},
    dtypes=dt.FLOATS,
    infer=_sparse_spec,
    saves=("logits", "labels"),
    vjp=lambda op, g: (SPARSE_GRAD(*op.saved, g), None),
    jvp=_sparse_jvp,
    kernel_checks_shapes=True,
)
SPARSE_GRAD: Op = define(
    "SparseSoftmaxCrossEntropyWithLogitsGrad",
    cost=costs.per_output(5),
    inputs={"logits": "T", "labels": dt.INDICES, "g": "T"},
    dtypes=dt.FLOATS,
    infer=_sparse_grad_spec,
    saves=("logits", "labels", "g"),
    vjp=_sparse_grad_vjp,
    _overwrites=True,
    kernel_checks_shapes=True,
)


def sparse_softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits`, whose last axis is the classes, against the index of its true class."""
    return SPARSE(logits, labels, name=name)


def _paired(logits: TensorSpec, labels: TensorSpec) -> TensorSpec:
    """No broadcasting: logits of shape (n, 1) against labels of shape (n,) are a mistake, not n * n losses."""
    return logits.with_dims(shapes.merge(logits.dims, labels.dims, "the shapes of logits and labels"))


def _softmax_slope(op: Record, index: int) -> Tensor:
    """The derivative of a row's loss by its logits (0) or its labels (1)."""
    logits, labels = op.saved
    if index:
        return -LOG_SOFTMAX(logits, **op.attrs)
    return SOFTMAX(logits, **op.attrs) * SUM(labels, keepdims=True, **op.attrs) - labels


def _softmax_vjp(op: Record, g: Tensor) -> Any:
    g = EXPAND_DIMS(g, **op.attrs)
    return [g * _softmax_slope(op, index) if needed else None for index, needed in enumerate(op.needs)]


def _softmax_jvp(op: Record, *tangents: Tensor | None) -> Tensor:
    terms = [t * _softmax_slope(op, index) for index, t in enumerate(tangents) if t is not None]
    return SUM(add_present(terms), keepdims=False, **op.attrs)


SOFTMAX_LOSS = define(
    "SoftmaxCrossEntropyWithLogits",
    cost=costs.per_input(6),
    inputs={"logits": "T", "labels": "T"},
    dtypes=dt.FLOATS,
    attrs={"axis": attr.ints(-1)},
    infer=lambda logits, labels, axis: reduced(along_axis(_paired(logits, labels), axis), axis, False),
    saves=("logits", "labels"),
    vjp=_softmax_vjp,
    jvp=_softmax_jvp,
)


def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits` against a distribution over its classes, which lie along `axis`."""
    logits = convert_to_tensor(logits)
    labels = cast(convert_to_tensor(labels, dtype_hint=logits.dtype), logits.dtype)
    return SOFTMAX_LOSS(logits, labels, axis=static(axis), name=name)


def _sigmoid_slope(op: Record, index: int) -> Tensor:
    logits, labels = op.saved
    return -logits if index else sigmoid(logits) - labels


SIGMOID_LOSS = define(
    "SigmoidCrossEntropyWithLogits",
    cost=costs.per_input(6),
    inputs={"logits": "T", "labels": "T"},
    dtypes=dt.FLOATS,
    kernel=lambda x, labels: np.maximum(x, 0) - x * labels + np.log1p(np.exp(-np.abs(x))),
    infer=_paired,
    saves=("logits", "labels"),
    vjp=lambda op, g: [g * _sigmoid_slope(op, at) if needed else None for at, needed in enumerate(op.needs)],
    jvp=lambda op, *ts: add_present([t * _sigmoid_slope(op, at) for at, t in enumerate(ts) if t is not None]),
)


def sigmoid_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, name: str | None = None
) -> Tensor:
    """The loss of each logit against the probability, in `labels`, that its answer is yes."""
    return SIGMOID_LOSS(logits, labels, name=name)


def weighted_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, pos_weight: TensorLike, name: str | None = None
) -> Tensor:
    """Sigmoid cross-entropy, in which the positive class counts `pos_weight` times."""
    logits, labels = convert_together(logits, labels)
    return (1 - labels) * softplus(logits) + labels * pos_weight * softplus(-logits)


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    x = convert_to_tensor(t)
    return SUM(x * x, name=name) / 2
