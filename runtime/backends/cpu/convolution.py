"""Convolution and its two gradients, plain, grouped or depthwise."""

from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of
from ...ops.nn.convolution import BACKPROP_FILTER, BACKPROP_INPUT, CONV_2D, geometry, gradient_axes
from ...ops.nn.windows import Axes
from . import convolution_plans as plans
from .convolution_plans import Shape
from .native._strided import copy_into
from .summation import add_all, total

_FEW_CHANNELS = 48  # With fewer, one tap alone has too few rows for a product.
_PADDED_BYTES = 1 << 18, 1 << 22  # The least and the most of a batch that is padded at a time.


@kernel_of(CONV_2D)
def _conv2d(x: Array, filters: Array, **attrs: Any) -> Array:
    axes, shape = geometry(x.shape, filters.shape, **attrs)
    if (copies := _multiplier(x.shape, filters.shape)) > 1:
        x = x.repeat(copies, 3)
    if plans.prefers_padding(x.shape, axes):
        x, axes = _padded(x, axes)
    return plans.forward(x.shape, filters.shape, shape, axes).run(x, filters)


@kernel_of(BACKPROP_INPUT)
def _input_gradient(filters: Array, g: Array, input_sizes: Shape, **attrs: Any) -> Array:
    axes = gradient_axes(input_sizes, filters.shape, g.shape, **attrs)
    copies = _multiplier(input_sizes, filters.shape)
    shape = (*input_sizes[:3], input_sizes[3] * copies)
    if plans.prefers_padding(shape, axes):
        g, axes = _padded_gradient(g, axes, shape)
    dx = plans.input_gradient(shape, filters.shape, g.shape, axes).run(g, filters)
    return dx if copies == 1 else total(dx.reshape(*input_sizes, copies), 4)


@kernel_of(BACKPROP_FILTER)
def _filter_gradient(x: Array, g: Array, filter_sizes: Shape, **attrs: Any) -> Any:
    axes = gradient_axes(x.shape, filter_sizes, g.shape, **attrs)
    if (copies := _multiplier(x.shape, filter_sizes)) > 1:
        x = x.repeat(copies, 3)

    def of_images(images: Array, g: Array, axes: Axes) -> Array:
        return plans.filter_gradient(images.shape, tuple(filter_sizes), g.shape, axes).run(images, g)

    # Without padding each tap sees a different part of the images, and so reads the gradient anew.
    is_small = filter_sizes[2] >= _FEW_CHANNELS and x.shape[1] * x.shape[2] <= 400
    if is_small or not x.size or not any(axes[0].margins(x.shape[1]) + axes[1].margins(x.shape[2])):
        return of_images(x, g, axes)
    size = min(max(x.nbytes // 4, _PADDED_BYTES[0]), _PADDED_BYTES[1])
    count = max(size // x[0].nbytes, 1)

    def of_block(first: int) -> Array:
        padded, inside = _padded(x[first : first + count], axes)
        return of_images(padded, g[first : first + count], inside)

    return add_all(map(of_block, range(0, len(x), count)), in_place=True)


def _multiplier(x: Shape, filters: Shape) -> int:
    """In a depthwise convolution, the outputs for each channel. With as many copies of it, each has one. Else 1."""
    return max(filters[3] // x[3], 1) if filters[2] == 1 and x[3] > 1 else 1


def _padded(x: Array, axes: Axes) -> tuple[Array, Axes]:
    """The images with their padding, and a window that needs none, unless that takes much more memory."""
    padded = _framed(x, axes[0].margins(x.shape[1]), axes[1].margins(x.shape[2]))
    return (x, axes) if padded is x else (padded, (axes[0]._replace(before=0), axes[1]._replace(before=0)))


def _padded_gradient(g: Array, axes: Axes, image: Shape) -> tuple[Array, Axes]:
    """Likewise, with a 0 for each window beyond the outputs that would reach into the image."""
    margins, wider = [], []
    for axis, size in zip(axes, image[1:3], strict=True):
        first = max(((axis.taps - 1) * axis.dilation - axis.before) // axis.stride, 0)
        last = max((size - 1 + axis.before) // axis.stride + 1 - axis.outputs, 0)
        margins.append((first, last))
        wider.append(
            axis._replace(before=axis.before + first * axis.stride, outputs=first + axis.outputs + last)
        )
    padded = _framed(g, *margins)
    return (g, axes) if padded is g else (padded, (wider[0], wider[1]))


def _framed(x: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    (batch, height, width, channels), top, left = x.shape, rows[0], columns[0]
    frame = height + sum(rows), width + sum(columns)
    if not height * width < frame[0] * frame[1] <= 4 * height * width:
        return x
    framed = np.empty((batch, *frame, channels), x.dtype)
    framed[:, :top] = framed[:, top + height :] = framed[:, :, :left] = framed[:, :, left + width :] = 0
    copy_into(framed[:, top : top + height, left : left + width], x)
    return framed
