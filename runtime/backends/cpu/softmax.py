"""Softmax, and the cross-entropies built on it."""

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of
from ...errors import InvalidArgumentError
from ...ops.nn.activations import LOG_SOFTMAX, SOFTMAX
from ...ops.nn.losses import SOFTMAX_LOSS, SPARSE, SPARSE_GRAD
from .native import _cross_entropy, _softmax, _sums


def _has_native_kernel(logits: Array, axis: int) -> bool:
    return logits.dtype == np.float32 and axis in (-1, logits.ndim - 1)


@kernel_of(SOFTMAX)
def _plain_softmax(logits: Array, axis: int) -> Array:
    if _has_native_kernel(logits, axis):
        return _softmax.softmax(logits)
    weights: Array = np.exp(logits - logits.max(axis, keepdims=True, initial=-np.inf))
    weights /= _sums.total(weights, axis, True)
    return weights


@kernel_of(LOG_SOFTMAX)
def _log_softmax(logits: Array, axis: int) -> Array:
    if _has_native_kernel(logits, axis):
        return _softmax.softmax(logits, True)
    shifted: Array = logits - logits.max(axis, keepdims=True, initial=-np.inf)
    shifted -= np.log(_sums.total(np.exp(shifted), axis, True))
    return shifted


@kernel_of(SOFTMAX_LOSS)
def _softmax_loss(logits: Array, labels: Array, axis: int) -> Array:
    surprise = -_log_softmax(logits, axis)
    # A class that is masked out by a logit of -inf, and has no weight, adds nothing.
    return _sums.total(np.where((labels == 0) & (surprise == np.inf), 0, labels * surprise), axis)


@kernel_of(SPARSE, SPARSE_GRAD)
def _sparse_loss(logits: Array, labels: Array, g: Array | None = None, out: Array | None = None) -> Array:
    try:
        return _cross_entropy.sparse_cross_entropy(logits, labels, g, out)
    except IndexError as error:
        raise InvalidArgumentError(str(error)) from None
