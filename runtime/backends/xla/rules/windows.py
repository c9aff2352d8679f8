"""Lowerings of convolution and pooling."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....ops.nn.convolution import geometry
from ....ops.nn.pooling import pooling_axes
from ....ops.nn.windows import Axes
from .table import Value, lowers, transposed

Shape = tuple[int, ...]


def _padding(shape: Shape, axes: Axes) -> list[tuple[int, int]]:
    return [axis.margins(size) for axis, size in zip(axes, shape[1:3], strict=True)]


@lowers("Conv2D", product=True)
def _convolve(x: Value, filters: Value, **attrs: Any) -> Value:
    axes, shape = geometry(x.shape, filters.shape, **attrs)
    if not x.size or not filters.size:
        return jnp.zeros(shape, x.dtype)
    return lax.conv_general_dilated(
        x, filters, [axis.stride for axis in axes], _padding(x.shape, axes),
        rhs_dilation=[axis.dilation for axis in axes], dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[3] // filters.shape[2],
    )  # fmt: skip


@lowers("Conv2DBackpropInput", product=True)
def _by_input(filters: Value, g: Value, input_sizes: Shape, **attrs: Any) -> Value:
    return transposed(lambda x: _convolve(x, filters, **attrs), input_sizes, g)


@lowers("Conv2DBackpropFilter", product=True)
def _by_filters(x: Value, g: Value, filter_sizes: Shape, **attrs: Any) -> Value:
    return transposed(lambda filters: _convolve(x, filters, **attrs), filter_sizes, g)


def _window(shape: Shape, attrs: dict[str, Any]) -> tuple[Any, ...]:
    down, across = axes = pooling_axes(shape, **attrs)
    padding = [(0, 0), *_padding(shape, axes), (0, 0)]
    return (1, down.taps, across.taps, 1), (1, down.stride, across.stride, 1), padding


@lowers("MaxPool")
def _max_pool(x: Value, **attrs: Any) -> Value:
    return lax.reduce_window(x, -np.inf, lax.max, *_window(x.shape, attrs))


@lowers("MaxPoolGrad")
def _max_pool_grad(x: Value, g: Value, **attrs: Any) -> Value:
    return jax.vjp(lambda x: _max_pool(x, **attrs), x)[1](g)[0]


@lowers("MaxPoolGradGrad")
def _max_pool_grad_grad(x: Value, t: Value, **attrs: Any) -> Value:
    # JAX's own forward rule packs a value and its tangent into 64 bits, which would halve a float64.
    def larger(a: tuple[Value, Value], b: tuple[Value, Value]) -> tuple[Value, Value]:
        return jnp.where(a[0] >= b[0], a[0], b[0]), jnp.where(a[0] >= b[0], a[1], b[1])

    start = x.dtype.type(-np.inf), x.dtype.type(0)
    return lax.reduce_window((x, t), start, larger, *_window(x.shape, attrs))[1]


@lowers("AvgPool")
def _avg_pool(x: Value, **attrs: Any) -> Value:
    down, across = (
        np.minimum(starts + axis.taps, size) - np.maximum(starts, 0)
        for axis, size in zip(pooling_axes(x.shape, **attrs), x.shape[1:3], strict=True)
        for starts in [np.arange(axis.outputs) * axis.stride - axis.before]
    )
    counts = np.outer(down, across)[..., None].astype(x.dtype)
    return lax.reduce_window(x, 0.0, lax.add, *_window(x.shape, attrs)) / counts


@lowers("AvgPoolGrad")
def _avg_pool_grad(g: Value, shape: Shape, **attrs: Any) -> Value:
    return transposed(lambda x: _avg_pool(x, **attrs), shape, g)
