"""Convolution and its two gradients, plain, grouped or depthwise."""

from typing import Any

import numpy as np

from ...core.opdef import Array
from ...ops.nn.convolution import BACKPROP_FILTER, BACKPROP_INPUT, CONV_2D, geometry, gradient_axes
from ...ops.nn.windows import Axes, Axis
from . import convolution_plans as plans
from .convolution_plans import Shape
from .native._strided import copy_into
from .registration import kernel_of
from .summation import total

_MANY_TAPS = 15  # A longer window has so many regions at its borders that padding is quicker.
_FEW_CHANNELS = 48  # With fewer, one tap alone has too few rows for a product.


@kernel_of(CONV_2D)
def _conv2d(x: Array, filters: Array, **attrs: Any) -> Array:
    axes, shape = geometry(x.shape, filters.shape, **attrs)
    if (copies := _multiplier(x.shape, filters.shape)) > 1:
        x = x.repeat(copies, 3)
    if max(axes[0].taps, axes[1].taps) > _MANY_TAPS:
        x, axes = _padded(x, axes)
    return plans.forward(x.shape, filters.shape, shape, axes).run(x, filters)


@kernel_of(BACKPROP_INPUT)
def _input_gradient(filters: Array, g: Array, input_sizes: Shape, **attrs: Any) -> Array:
    axes = gradient_axes(input_sizes, filters.shape, g.shape, **attrs)
    copies = _multiplier(input_sizes, filters.shape)
    shape = (*input_sizes[:3], input_sizes[3] * copies)
    dx = plans.input_gradient(shape, filters.shape, g.shape, axes).run(g, filters)
    return dx if copies == 1 else total(dx.reshape(*input_sizes, copies), 4)


@kernel_of(BACKPROP_FILTER)
def _filter_gradient(x: Array, g: Array, filter_sizes: Shape, **attrs: Any) -> Array:
    axes = gradient_axes(x.shape, filter_sizes, g.shape, **attrs)
    if (copies := _multiplier(x.shape, filter_sizes)) > 1:
        x = x.repeat(copies, 3)
    # Each tap sees a different part of an image that has no padding, so each would read the gradient anew.
    if filter_sizes[2] < _FEW_CHANNELS or x.shape[1] * x.shape[2] > 400:
        x, axes = _padded(x, axes)
    return plans.filter_gradient(x.shape, tuple(filter_sizes), g.shape, axes).run(x, g)


def _multiplier(x: Shape, filters: Shape) -> int:
    """In a depthwise convolution, the outputs for each channel. With as many copies of it, each has one. Else 1."""
    return max(filters[3] // x[3], 1) if filters[2] == 1 and x[3] > 1 else 1


def _margins(axis: Axis, size: int) -> tuple[int, int]:
    reach = (axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
    return axis.before, max(reach - axis.before - size, 0)


def _padded(x: Array, axes: Axes) -> tuple[Array, Axes]:
    """The images with their padding, and a window that needs none, unless that takes much more memory."""
    batch, height, width, channels = x.shape
    (top, bottom), (left, right) = _margins(axes[0], height), _margins(axes[1], width)
    frame = top + height + bottom, left + width + right
    if not height * width < frame[0] * frame[1] <= 4 * height * width:
        return x, axes
    padded = np.empty((batch, *frame, channels), x.dtype)
    padded[:, :top] = padded[:, top + height :] = padded[:, :, :left] = padded[:, :, left + width :] = 0
    copy_into(padded[:, top : top + height, left : left + width], x)
    return padded, (axes[0]._replace(before=0), axes[1]._replace(before=0))
