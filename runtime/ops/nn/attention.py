"""Scaled dot-product attention as one op, which never holds the weights of all queries at once.

Queries, keys and values have the shape (batch, length, heads, size). The mask broadcasts to (batch, heads, queries,
keys), and is true where a query may look. A query that may look nowhere gives zeros. `seed` is that of Dropout.
"""

import math
from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..algebra.linalg import matmul
from ..elementwise.selection import where
from ..families import fused
from ..lookup.ranges import arange
from ..shaping import expand_dims, shape, transpose
from .activations import softmax, softmax_derivative
from .dropout import DROPOUT, SEED_DTYPES, check_dropout


def _attention_spec(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    mask: TensorSpec,
    seed: TensorSpec,
    rate: float,
    **attrs: Any,
) -> TensorSpec:
    named = {"query": query, "key": key, "value": value}
    q, k, v = (shapes.with_rank(spec.dims, 4, name) for name, spec in named.items())
    try:
        batch, heads, _ = shapes.with_rank(shapes.merge((q[0], *q[2:]), (k[0], *k[2:])), 3, "")
        batch, keys, heads = shapes.with_rank(shapes.merge((batch, k[1], heads), v[:3]), 3, "")
    except InvalidArgumentError:
        raise InvalidArgumentError(
            f"query {q}, key {k} and value {v}, each (batch, length, heads, size), must share the batch and heads; "
            "query and key the size; and key and value the length"
        ) from None
    scores = batch, heads, q[1], keys
    pairs = zip(reversed(mask.dims or ()), reversed(scores), strict=False)
    if len(mask.dims or ()) > 4 or not all(a == 1 or shapes.same_size(a, b) for a, b in pairs):
        raise InvalidArgumentError(
            f"a mask of shape {mask.dims} cannot be broadcast to (batch, heads, queries, keys), which is {scores}"
        )
    check_dropout(seed, rate)
    return query.with_dims((batch, q[1], heads, v[3]))


def _grad_spec(g: TensorSpec, *inputs: Any, **attrs: Any) -> list[TensorSpec]:
    shapes.merge(g.dims, _attention_spec(*inputs, **attrs).dims, "the shapes of the gradient and the output")
    return list(inputs[:3])


def _swapped(x: Tensor) -> Tensor:
    """Between (batch, length, heads, size) and (batch, heads, length, size)."""
    return transpose(x, (0, 2, 1, 3))


def _positions(x: Tensor) -> Tensor:
    return arange(shape(x)[1] if x.shape[1] is None else x.shape[1])


def _weights(query: Tensor, key: Tensor, mask: Tensor, scale: float, causal: bool) -> Tensor:
    scores = matmul(_swapped(query), _swapped(key), transpose_b=True) * scale
    allowed = mask & (expand_dims(_positions(query), 1) >= _positions(key)) if causal else mask
    # A query that may look nowhere would look everywhere alike.
    return where(allowed, softmax(where(allowed, scores, float(scores.dtype.min))), 0.0)


def _dropped(weights: Tensor, seed: Tensor, rate: float) -> Tensor:
    return DROPOUT(weights, seed, rate=rate) if rate else weights


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, seed: Tensor, rate: float, **attrs: Any
) -> Tensor:
    return _swapped(matmul(_dropped(_weights(query, key, mask, **attrs), seed, rate), _swapped(value)))


def _attention_grad(
    g: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seed: Tensor,
    rate: float,
    **attrs: Any,
) -> list[Tensor]:
    weights, g = _weights(query, key, mask, **attrs), _swapped(g)
    by_weights = _dropped(matmul(g, _swapped(value), transpose_b=True), seed, rate)
    by_scores = softmax_derivative(by_weights, weights, -1) * attrs["scale"]
    return [
        _swapped(matmul(by_scores, _swapped(key))),
        _swapped(matmul(by_scores, _swapped(query), transpose_a=True)),
        _swapped(matmul(_dropped(weights, seed, rate), g, transpose_a=True)),
    ]


def _flops(query: TensorSpec, key: TensorSpec, value: TensorSpec, *others: TensorSpec) -> float:
    """Of the two products. As in PyTorch's count, what a mask saves and what the gradient recomputes are left out."""
    return 2 * math.prod(query.shape[:3]) * key.shape[1] * (key.shape[3] + value.shape[3])


_INPUTS: dict[str, Any] = {"query": "T", "key": "T", "value": "T", "mask": dt.BOOLS, "seed": SEED_DTYPES}
_ATTRS = {"scale": attr.number(1.0), "causal": attr.flag(False), "rate": attr.number(0.0)}

ATTENTION = fused(
    "Attention",
    _attention,
    inputs=_INPUTS,
    dtypes=dt.FLOATS,
    attrs=_ATTRS,
    infer=_attention_spec,
    saves=tuple(_INPUTS),
    vjp=lambda op, g: [*ATTENTION_GRAD(g, *op.saved, **op.attrs), None, None],
    cost=costs.Cost(lambda call: _flops(*call.inputs)),
)
ATTENTION_GRAD: Op = fused(
    "AttentionGrad",
    _attention_grad,
    inputs={"g": "T", **_INPUTS},
    dtypes=dt.FLOATS,
    attrs=_ATTRS,
    infer=_grad_spec,
    multiple=True,
    cost=costs.Cost(lambda call: 2 * _flops(*call.inputs[1:])),
)
