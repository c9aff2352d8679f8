"""Convolution and its two gradients on arrays, as products of the filters with patches of the input.

Each works on a block of the batch at a time, which stays in the cache. In general the block's patches are laid out
for BLAS. With few output channels that copy would cost as much as the product, so they are read where they lie.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...ops.nn.convolution import BACKPROP_FILTER, BACKPROP_INPUT, CONV_2D, geometry, gradient_axes
from ...ops.nn.windows import Axes, Axis, overlap
from .heap import keep_freed_memory
from .native import _indexed, _windows
from .native._products import product
from .registration import kernel_of
from .summation import MAX_OVERLAP, add_all, widened

_BLOCK_BYTES = 120_000
_MIN_BLOCK_ROWS = 192  # With fewer, large filters would be read more often than the patches.
_MAX_DIRECT_CHANNELS = 64
_MAX_DEPTH = 8192  # Terms of one output. With more, a product that adds them in a row would drift.


@kernel_of(CONV_2D)
def _conv2d(x: Array, filters: Array, **attrs: Any) -> Array:
    return _convolve(x, filters, *geometry(x.shape, filters.shape, **attrs))


def _convolve(x: Array, filters: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    keep_freed_memory()
    if not (x.size and filters.size):
        return np.zeros(shape, x.dtype)
    matrix = np.ascontiguousarray(filters).reshape(-1, shape[3])
    if _is_direct(x, axes, shape[3]):
        return _indexed.convolve(x, *_layout(x.shape[1:], axes), matrix).reshape(shape)
    x, y = np.ascontiguousarray(x), np.empty(shape, x.dtype)
    for first, block, patches in _patch_blocks(y, len(matrix)):
        _windows.gather_patches(x, axes, first, patches)
        _multiply(patches, matrix, block)
    return y


@kernel_of(BACKPROP_INPUT)
def _input_gradient(filters: Array, g: Array, input_sizes: tuple[int, ...], **attrs: Any) -> Array:
    axes, shape = gradient_axes(input_sizes, filters.shape, g.shape, **attrs), input_sizes
    if not (math.prod(shape) and g.size):
        return np.zeros(shape, g.dtype)
    # Without strides it is itself a convolution, with the filters turned round.
    if axes[0].stride == axes[1].stride == 1:
        back = _reversed(axes[0], shape[1]), _reversed(axes[1], shape[2])
        if _is_direct(g, back, shape[3]):
            return _convolve(g, filters[::-1, ::-1].swapaxes(2, 3), back, shape)
    if g.dtype == np.float32 and overlap(axes) > MAX_OVERLAP:
        return _input_gradient(widened(filters), widened(g), shape, **attrs).astype(g.dtype)
    dx = np.zeros(shape, g.dtype)
    matrix = np.ascontiguousarray(filters).reshape(-1, g.shape[3]).T
    if matrix.nbytes <= _BLOCK_BYTES:  # Small products are faster untransposed.
        matrix = matrix.copy()
    for first, block, patches in _patch_blocks(np.ascontiguousarray(g), matrix.shape[1]):
        _multiply(block, matrix, patches)
        _windows.scatter_patches(patches, axes, first, dx)
    return dx


@kernel_of(BACKPROP_FILTER)
def _filter_gradient(x: Array, g: Array, filter_sizes: tuple[int, ...], **attrs: Any) -> Array:
    axes, shape = gradient_axes(x.shape, filter_sizes, g.shape, **attrs), filter_sizes
    if not (x.size and g.size):
        return np.zeros(shape, g.dtype)
    if _is_direct(x, axes, shape[3]):
        by_image = g.reshape(len(g), -1, shape[3])
        return _indexed.filter_gradient(x, *_layout(x.shape[1:], axes), by_image).reshape(shape)
    x = np.ascontiguousarray(x)

    def by_block() -> Iterator[Array]:
        for first, block, patches in _patch_blocks(np.ascontiguousarray(g), math.prod(shape[:3])):
            _windows.gather_patches(x, axes, first, patches)
            yield product(patches.T, block)

    return add_all(by_block(), in_place=True).reshape(shape)


def _multiply(a: Array, b: Array, out: Array) -> None:
    if len(b) <= _MAX_DEPTH:
        np.matmul(a, b, out=out)
    else:
        out[...] = product(a, b)


def _patch_blocks(y: Array, depth: int) -> Iterator[tuple[int, Array, Array]]:
    """For each block of output pixels: its first pixel, its rows of `y`, and room for its patches."""
    rows = y.reshape(-1, y.shape[3])
    count = min(max(_BLOCK_BYTES // (depth * y.itemsize), _MIN_BLOCK_ROWS), len(rows))
    patches = np.empty((count, depth), y.dtype)
    for first in range(0, len(rows), count):
        block = rows[first : first + count]
        yield first, block, patches[: len(block)]


def _reach(axis: Axis) -> int:
    return (axis.taps - 1) * axis.dilation + 1


def _reversed(axis: Axis, size: int) -> Axis:
    return axis._replace(before=_reach(axis) - 1 - axis.before, outputs=size)


def _padded_size(axis: Axis, size: int) -> int:
    return max((axis.outputs - 1) * axis.stride + _reach(axis), axis.before + size)


def _is_direct(x: Array, axes: Axes, channels: int) -> bool:
    """Whether the indexed product applies, and a padded copy of an image is not much larger than the image."""
    return (
        _indexed.AVAILABLE
        and x.dtype == np.float32
        and channels % _indexed.WIDTH == 0
        and channels <= _MAX_DIRECT_CHANNELS
        and axes[0].taps * axes[1].taps * x.shape[3] <= _MAX_DEPTH
        and all(
            axis.before >= 0 and _padded_size(axis, size) <= 2 * size
            for axis, size in zip(axes, x.shape[1:3], strict=True)
        )
    )


@functools.lru_cache(maxsize=16)
def _layout(image: tuple[int, ...], axes: Axes) -> tuple[tuple[int, ...], Array, Array]:
    """The frame of a padded image, the offsets of its windows, and the offsets within one window."""
    (height, width, channels), (down, across) = image, axes
    frame = _padded_size(down, height), _padded_size(across, width), down.before, across.before
    row = frame[1] * channels
    pixels = _offsets((down.outputs, down.stride * row), (across.outputs, across.stride * channels))
    taps = _offsets(
        (down.taps, down.dilation * row), (across.taps, across.dilation * channels), (channels, 1)
    )
    return frame, pixels, taps


def _offsets(*grid: tuple[int, int]) -> Array:
    """The positions, in order, on a grid with a (count, step) for each axis."""
    return functools.reduce(
        np.add.outer, [np.arange(count, dtype=np.int64) * step for count, step in grid]
    ).ravel()
