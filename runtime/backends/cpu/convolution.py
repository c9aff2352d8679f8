"""Convolution and its two gradients on arrays, as products of the filters with patches of the input.

Each works on a block of the batch at a time, which stays in the cache. In general the block's patches are laid out
for BLAS. With few output channels that copy would cost as much as the product, so they are read where they lie.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ...core.opdef import Array
from ...ops.nn.windows import Axes, Axis
from .heap import keep_freed_memory
from .native import _indexed, _windows

_BLOCK_BYTES = 120_000
_MIN_BLOCK_ROWS = 192  # With fewer, large filters would be read more often than the patches.
_MAX_DIRECT_CHANNELS = 64


def convolve(x: Array, filters: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    keep_freed_memory()
    if not (x.size and filters.size):
        return np.zeros(shape, x.dtype)
    matrix = np.ascontiguousarray(filters).reshape(-1, shape[3])
    if _is_direct(x, axes, shape[3]):
        return _indexed.convolve(x, *_layout(x.shape[1:], axes), matrix).reshape(shape)
    x, y = np.ascontiguousarray(x), np.empty(shape, x.dtype)
    for first, block, patches in _patch_blocks(y, len(matrix)):
        _windows.gather_patches(x, axes, first, patches)
        np.matmul(patches, matrix, out=block)
    return y


def input_gradient(filters: Array, g: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    if not (math.prod(shape) and g.size):
        return np.zeros(shape, g.dtype)
    # Without strides it is itself a convolution, with the filters turned round.
    if axes[0].stride == axes[1].stride == 1:
        back = _reversed(axes[0], shape[1]), _reversed(axes[1], shape[2])
        if _is_direct(g, back, shape[3]):
            return convolve(g, filters[::-1, ::-1].swapaxes(2, 3), back, shape)
    dx = np.zeros(shape, g.dtype)
    matrix = np.ascontiguousarray(filters).reshape(-1, g.shape[3]).T
    if matrix.nbytes <= _BLOCK_BYTES:  # Small products are faster untransposed.
        matrix = matrix.copy()
    for first, block, patches in _patch_blocks(np.ascontiguousarray(g), matrix.shape[1]):
        np.matmul(block, matrix, out=patches)
        _windows.scatter_patches(patches, axes, first, dx)
    return dx


def filter_gradient(x: Array, g: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    if not (x.size and g.size):
        return np.zeros(shape, g.dtype)
    if _is_direct(x, axes, shape[3]):
        by_image = g.reshape(len(g), -1, shape[3])
        return _indexed.filter_gradient(x, *_layout(x.shape[1:], axes), by_image).reshape(shape)
    x, gradient = np.ascontiguousarray(x), np.zeros(shape, g.dtype)
    matrix = gradient.reshape(-1, shape[3])
    for first, block, patches in _patch_blocks(np.ascontiguousarray(g), len(matrix)):
        _windows.gather_patches(x, axes, first, patches)
        matrix += patches.T @ block
    return gradient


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
