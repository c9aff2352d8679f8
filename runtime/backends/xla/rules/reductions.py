"""Lowerings of reductions, norms, softmax and the losses built on it."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .... import shapes
from .indexing import within
from .table import Check, Value, checks, lower_each, lowers

Shape = tuple[int, ...]


def _count(x: Value, axis: Any) -> int:
    return math.prod(x.shape[at] for at in shapes.normalize_axes(axis, x.shape))


def _limits(x: Value) -> tuple[Any, Any]:
    if jnp.issubdtype(x.dtype, jnp.integer):
        return x.dtype.type(np.iinfo(x.dtype).min), x.dtype.type(np.iinfo(x.dtype).max)
    return -np.inf, np.inf


lower_each({
    "Sum": lambda x, axis, keepdims: x.sum(axis, x.dtype, keepdims=bool(keepdims)),
    "Prod": lambda x, axis, keepdims: x.prod(axis, x.dtype, keepdims=bool(keepdims)),
    "Max": lambda x, axis, keepdims: x.max(axis, keepdims=bool(keepdims), initial=_limits(x)[0]),
    "Min": lambda x, axis, keepdims: x.min(axis, keepdims=bool(keepdims), initial=_limits(x)[1]),
    "Any": lambda x, axis, keepdims: x.any(axis, keepdims=bool(keepdims)),
    "All": lambda x, axis, keepdims: x.all(axis, keepdims=bool(keepdims)),
    "ArgMax": lambda x, axis, output_type: x.argmax(axis),
    "ArgMin": lambda x, axis, output_type: x.argmin(axis),
    "Softmax": lambda x, axis: jax.nn.softmax(x, axis),
    "LogSoftmax": lambda x, axis: jax.nn.log_softmax(x, axis),
})  # fmt: skip


@lowers("Mean")
def _mean(x: Value, axis: Any, keepdims: bool) -> Value:
    count, total = _count(x, axis), functools.partial(jnp.sum, axis=axis, keepdims=bool(keepdims))
    if not jnp.issubdtype(x.dtype, jnp.integer):
        return total(x) / count
    # Divided before it is summed, so that nothing overflows, and rounded toward zero.
    count = max(count, 1)
    quotients, remainders = map(total, jnp.divmod(x.astype(f"{x.dtype.kind}8"), count))
    floor = quotients + remainders // count
    return floor + ((floor < 0) & (remainders % count != 0))


@lowers("SumGrad", moves=True)
def _spread(g: Value, shape: Shape, axis: Any, keepdims: bool) -> Value:
    return jnp.broadcast_to(g if keepdims else jnp.expand_dims(g, shapes.normalize_axes(axis, shape)), shape)


@lowers("MeanGrad")
def _spread_mean(g: Value, shape: Shape, **attrs: Any) -> Value:
    return _spread(g / (math.prod(shape) // g.size), shape, **attrs)


@lowers("SumToShape")
def _sum_to_shape(x: Value, shape: Shape) -> Value:
    lead = x.ndim - len(shape)
    return x.sum([at for at in range(x.ndim) if at < lead or shape[at - lead] == 1], x.dtype).reshape(shape)


@lowers("Cumsum")
def _cumsum(x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    axis %= x.ndim
    if exclusive:  # Shifted, since subtracting each term again would round.
        shift = (-1, 1, 0) if reverse else (1, -1, 0)
        x = lax.pad(x, x.dtype.type(0), [shift if at == axis else (0, 0, 0) for at in range(x.ndim)])
    return lax.cumsum(x, axis, bool(reverse))


@lowers("ProdGrad")
def _product_of_others(x: Value, *directions: Value, axis: Any) -> Value:
    def along(function: Any, direction: Value) -> Any:
        return lambda x: jax.jvp(function, (x,), (direction,))[1]

    def slopes(x: Value) -> Value:
        product, pull_back = jax.vjp(lambda x: x.prod(axis), x)
        return pull_back(jnp.ones_like(product))[0]

    return functools.reduce(along, directions, slopes)(x)


def _squares(x: Value) -> Value:
    return jnp.square(x.real) + jnp.square(x.imag) if jnp.iscomplexobj(x) else jnp.square(x)


def _scale(x: Value, axis: Any) -> Value:
    """A power of two near the largest magnitude. Dividing by it keeps squares in range, and loses no digit."""
    peak = jnp.abs(x).max(axis, keepdims=True, initial=0)
    limit = jnp.finfo(peak.dtype).maxexp - 3  # XLA divides by a reciprocal, and flushes a subnormal one to 0.
    return jnp.ldexp(jnp.ones_like(peak), jnp.clip(jnp.frexp(peak)[1] - 1, -limit, limit))


def _length(x: Value, axis: Any) -> Value:
    scale = _scale(x, axis)
    return jnp.sqrt(_squares(x / scale).sum(axis, keepdims=True)) * scale


def _kept(y: Value, axis: Any, keepdims: bool) -> Value:
    return y if keepdims else y.squeeze(axis)


def _centered(x: Value, axis: Any) -> Value:
    """Twice, since the first mean is rounded, which matters where the values are far from 0."""
    x = x - x.mean(axis, keepdims=True)
    return x - x.mean(axis, keepdims=True)


def _variance(centered: Value, axis: Any) -> Value:
    return _squares(centered).mean(axis, keepdims=True)


def _deviation(centered: Value, axis: Any, epsilon: float) -> Value:
    if epsilon:  # As in a layer, where one more pass for the sake of extreme values would cost every step.
        return jnp.sqrt(_variance(centered, axis) + epsilon)
    scale = _scale(centered, axis)
    return jnp.sqrt(_variance(centered / scale, axis)) * scale


def _divided(x: Value, root: Value) -> Value:
    return x / jnp.where(root == 0, 1, root)


lower_each({
    "EuclideanNorm": lambda x, axis, keepdims: _kept(_length(x, axis), axis, keepdims),
    "L2Normalize": lambda x, axis, min_norm: _divided(x, jnp.maximum(_length(x, axis), min_norm)),
    "Variance": lambda x, axis, keepdims: _kept(_variance(_centered(x, axis), axis), axis, keepdims),
    "StandardDeviation": lambda x, axis, keepdims, epsilon: _kept(
        _deviation(_centered(x, axis), axis, epsilon), axis, keepdims),
})  # fmt: skip


@lowers("Standardize")
def _standardize(x: Value, axis: Any, epsilon: float) -> Value:
    centered = _centered(x, axis)
    return _divided(centered, _deviation(centered, axis, epsilon))


@lowers("GlobalNorm")
def _global_norm(*values: Value, wide: bool) -> Value:
    if values[0].dtype == np.float64:
        return _length(jnp.stack([_length(x, None).reshape(()) for x in values]), None)[0]
    return jnp.sqrt(sum(jnp.square(x.astype(np.float64)).sum() for x in values))


@lowers("SoftmaxCrossEntropyWithLogits")
def _softmax_loss(logits: Value, labels: Value, axis: int) -> Value:
    surprise = -jax.nn.log_softmax(logits, axis)
    return jnp.where((labels == 0) & (surprise == np.inf), 0, labels * surprise).sum(axis)


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_loss(logits: Value, labels: Value) -> Value:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1, mode="clip")[..., 0]


@lowers("SparseSoftmaxCrossEntropyWithLogitsGrad")
def _sparse_loss_grad(logits: Value, labels: Value, g: Value) -> Value:
    is_label = labels[..., None] == jnp.arange(logits.shape[-1], dtype=labels.dtype)
    return (jax.nn.softmax(logits) - is_label) * g[..., None]


@checks("SparseSoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogitsGrad")
def _labels_are_classes(logits: Value, labels: Value, *g: Value) -> Iterator[Check]:
    return within(labels, 0, logits.shape[-1], f"the label {{}} is not in [0, {logits.shape[-1]})")
