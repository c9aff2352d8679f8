"""Convolution over images, as matrix products of the filters with patches of the input.

A convolution and its two gradients are each bilinear, and the gradients of any one are the other two.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..eager._dispatch import Op
from ..eager._tape import Record
from ..eager._tensor import Tensor
from ..eager.conversion import TensorLike, static, static_ints
from ..eager.opdef import REQUIRED, Array
from ..errors import InvalidArgumentError, UnimplementedError
from ..shapes import Dims, TensorSpec
from . import _windows
from .families import bilinear
from .windows import Axis, check_format, output_dims, slide

_ATTRS = {"strides": (1,), "padding": REQUIRED, "data_format": "NHWC", "dilations": (1,)}

# Patches are made a block at a time, and multiplied while they are still in the cache.
_BLOCK_BYTES = 120_000
_MIN_BLOCK_ROWS = 192  # With fewer, large filters would be read more often than the patches.


def _geometry(
    x: Dims, filters: Dims, strides: Any, padding: Any, data_format: str, dilations: Any
) -> tuple[tuple[Axis, Axis], Any]:
    """Checks the shapes and attributes, and gives the window's axes and the output's shape."""
    check_format(data_format)
    channels = shapes.with_rank(x, 4, "input")[3]
    *taps, taken, given = shapes.with_rank(filters, 4, "filters")
    if not shapes.same_size(channels, taken):
        problem = (
            f"an input of shape {x} has {channels} channels, but filters of shape {filters} take {taken}"
        )
        if channels and taken and given and channels % taken == 0 and given % (channels // taken) == 0:
            raise UnimplementedError(f"{problem}, and grouped convolution is not implemented")
        raise InvalidArgumentError(problem)
    if 0 in taps:
        raise InvalidArgumentError(f"filters need a height and a width of 1 or more, got shape {filters}")
    axes = slide(x, taps, strides, padding, dilations)
    return axes, output_dims(x, axes, given)


def _gradient_axes(x: Dims, filters: Dims, g: Dims, **attrs: Any) -> tuple[Axis, Axis]:
    axes, output = _geometry(shapes.checked_sizes(x), shapes.checked_sizes(filters), **attrs)
    shapes.merge(output, g, "the shapes of the output and its gradient")
    return axes


def _blocks(y: Array, filters: Array) -> Iterator[tuple[int, Array, Array]]:
    """For each block of output pixels: its first pixel, its rows of `y`, and room for its patches."""
    depth = math.prod(filters.shape[:3])
    rows = y.reshape(-1, y.shape[3])
    count = min(max(_BLOCK_BYTES // (depth * y.itemsize), _MIN_BLOCK_ROWS), len(rows))
    patches = np.empty((count, depth), y.dtype)
    for first in range(0, len(rows), count):
        block = rows[first : first + count]
        yield first, block, patches[: len(block)]


def _conv(x: Array, filters: Array, **attrs: Any) -> Array:
    axes, shape = _geometry(x.shape, filters.shape, **attrs)
    if not (x.size and filters.size):
        return np.zeros(shape, x.dtype)
    y = np.empty(shape, x.dtype)
    x, matrix = np.ascontiguousarray(x), np.ascontiguousarray(filters).reshape(-1, shape[3])
    for first, block, patches in _blocks(y, filters):
        _windows.gather_patches(x, axes, first, patches)
        np.matmul(patches, matrix, out=block)
    return y


def _backprop_input(filters: Array, g: Array, input_sizes: tuple[int, ...], **attrs: Any) -> Array:
    axes = _gradient_axes(input_sizes, filters.shape, g.shape, **attrs)
    dx = np.zeros(input_sizes, g.dtype)
    if dx.size and g.size:
        matrix = np.ascontiguousarray(filters.reshape(-1, g.shape[3]).T)
        for first, block, patches in _blocks(np.ascontiguousarray(g), filters):
            np.matmul(block, matrix, out=patches)
            _windows.scatter_patches(patches, axes, first, dx)
    return dx


def _backprop_filter(x: Array, g: Array, filter_sizes: tuple[int, ...], **attrs: Any) -> Array:
    axes = _gradient_axes(x.shape, filter_sizes, g.shape, **attrs)
    dw = np.zeros(filter_sizes, g.dtype)
    if x.size and g.size:
        x, matrix = np.ascontiguousarray(x), dw.reshape(-1, g.shape[3])
        for first, block, patches in _blocks(np.ascontiguousarray(g), dw):
            _windows.gather_patches(x, axes, first, patches)
            matrix += patches.T @ block
    return dw


def _backprop_input_spec(filters: TensorSpec, g: TensorSpec, input_sizes: Dims, **attrs: Any) -> TensorSpec:
    _gradient_axes(input_sizes, filters.dims, g.dims, **attrs)
    batch, height, width, channels = shapes.with_rank(input_sizes, 4, "input")
    known = (
        shapes.with_rank(g.dims, 4, "g")[0],
        height,
        width,
        shapes.with_rank(filters.dims, 4, "filters")[2],
    )
    return g.with_dims(shapes.merge((batch, height, width, channels), known))


def _backprop_filter_spec(x: TensorSpec, g: TensorSpec, filter_sizes: Dims, **attrs: Any) -> TensorSpec:
    _gradient_axes(x.dims, filter_sizes, g.dims, **attrs)
    return g.with_dims(shapes.with_rank(filter_sizes, 4, "filters"))


def _window(op: Record) -> dict[str, Any]:
    return {name: op.attrs[name] for name in _ATTRS}


CONV_2D: Op = bilinear(
    "Conv2D",
    inputs={"input": "T", "filters": "T"},
    dtypes=dt.FLOATS,
    attrs=_ATTRS,
    kernel=_conv,
    infer=lambda x, filters, **attrs: x.with_dims(_geometry(x.dims, filters.dims, **attrs)[1]),
    transposes=(
        lambda op, g, filters: BACKPROP_INPUT(filters, g, input_sizes=op.shape(0), **op.attrs),
        lambda op, g, x: BACKPROP_FILTER(x, g, filter_sizes=op.shape(1), **op.attrs),
    ),
    kernel_checks_shapes=True,
)
BACKPROP_INPUT: Op = bilinear(
    "Conv2DBackpropInput",
    inputs={"filters": "T", "g": "T"},
    dtypes=dt.FLOATS,
    attrs={"input_sizes": REQUIRED, **_ATTRS},
    fed_attrs=("input_sizes",),
    kernel=_backprop_input,
    infer=_backprop_input_spec,
    transposes=(
        lambda op, t, g: BACKPROP_FILTER(t, g, filter_sizes=op.shape(0), **_window(op)),
        lambda op, t, filters: CONV_2D(t, filters, **_window(op)),
    ),
    kernel_checks_shapes=True,
)
BACKPROP_FILTER: Op = bilinear(
    "Conv2DBackpropFilter",
    inputs={"input": "T", "g": "T"},
    dtypes=dt.FLOATS,
    attrs={"filter_sizes": REQUIRED, **_ATTRS},
    fed_attrs=("filter_sizes",),
    kernel=_backprop_filter,
    infer=_backprop_filter_spec,
    transposes=(
        lambda op, t, g: BACKPROP_INPUT(t, g, input_sizes=op.shape(0), **_window(op)),
        lambda op, t, x: CONV_2D(x, t, **_window(op)),
    ),
    kernel_checks_shapes=True,
)


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides `filters`, of shape (height, width, in, out), over a batch of images, without flipping them.

    `padding` is "SAME", "VALID" or `[[0, 0], [top, bottom], [left, right], [0, 0]]`.
    """
    return CONV_2D(
        input,
        filters,
        strides=static_ints(1 if strides is None else strides),
        padding=static(padding),
        data_format=data_format or "NHWC",
        dilations=static_ints(1 if dilations is None else dilations),
        name=name,
    )
