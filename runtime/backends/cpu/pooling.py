"""Max and average pooling."""

from typing import Any

from ...core.opdef import Array
from ...core.registry import kernel_of
from ...ops.nn import pooling
from ...ops.nn.pooling import pooling_axes
from ...ops.nn.windows import overlap
from .native import _pooling
from .summation import MAX_OVERLAP, widened


@kernel_of(pooling.MAX_POOL)
def _max_pool(x: Array, **attrs: Any) -> Array:
    return _pooling.max_pool(x, pooling_axes(x.shape, **attrs))


@kernel_of(pooling.MAX_POOL_GRAD)
def _max_pool_grad(x: Array, g: Array, **attrs: Any) -> Array:
    axes = pooling_axes(x.shape, **attrs)
    if overlap(axes) > MAX_OVERLAP:
        return _pooling.max_pool_grad(widened(x), g, axes).astype(g.dtype)
    return _pooling.max_pool_grad(x, g, axes)


@kernel_of(pooling.MAX_POOL_GRAD_GRAD)
def _max_pool_grad_grad(x: Array, t: Array, **attrs: Any) -> Array:
    return _pooling.max_pool_grad_grad(x, t, pooling_axes(x.shape, **attrs))


@kernel_of(pooling.AVG_POOL)
def _avg_pool(x: Array, **attrs: Any) -> Array:
    return _pooling.avg_pool(x, pooling_axes(x.shape, **attrs))


@kernel_of(pooling.AVG_POOL_GRAD)
def _avg_pool_grad(g: Array, shape: tuple[int, ...], **attrs: Any) -> Array:
    axes = pooling_axes(shape, **attrs)
    terms = widened(g) if overlap(axes) > MAX_OVERLAP else g
    return _pooling.avg_pool_grad(terms, shape, axes).astype(g.dtype, copy=False)
