"""Cross-entropies."""

from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..eager._dispatch import Op
from ..eager._tape import Record
from ..eager._tensor import Tensor
from ..eager.conversion import TensorLike
from ..eager.opdef import Array
from ..eager.registry import define
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec
from . import _fused
from .activations import SOFTMAX, softmax_derivative
from .creation import ones
from .reduction import SUM
from .shaping import EXPAND_DIMS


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


def _sparse(*arrays: Array) -> Array:
    try:
        return _fused.sparse_cross_entropy(*arrays)
    except IndexError as error:
        raise InvalidArgumentError(str(error)) from None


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
    inputs={"logits": "T", "labels": dt.INDICES},
    dtypes=dt.FLOATS,
    kernel=_sparse,
    infer=_sparse_spec,
    saves=("logits", "labels"),
    vjp=lambda op, g: (SPARSE_GRAD(*op.saved, g), None),
    jvp=_sparse_jvp,
    kernel_checks_shapes=True,
)
SPARSE_GRAD: Op = define(
    "SparseSoftmaxCrossEntropyWithLogitsGrad",
    inputs={"logits": "T", "labels": dt.INDICES, "g": "T"},
    dtypes=dt.FLOATS,
    kernel=_sparse,
    infer=_sparse_grad_spec,
    saves=("logits", "labels", "g"),
    vjp=_sparse_grad_vjp,
    kernel_checks_shapes=True,
)


def sparse_softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits`, whose last axis is the classes, against the index of its true class."""
    return SPARSE(logits, labels, name=name)
