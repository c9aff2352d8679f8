"""Convolution and its two gradients on arrays, as products of the filters with patches of the input.

Each works on a block of the batch at a time, which stays in the cache. In general the block's patches are laid out
for BLAS. With few output channels that copy would cost as much as the product, so they are read where they lie.
"""

import contextlib
import functools
import math
from collections.abc import Iterator

import numpy as np

from ..eager.opdef import Array
from . import _indexed, _windows
from .windows import Axes, Axis

_BLOCK_BYTES = 120_000
_MIN_BLOCK_ROWS = 192  # With fewer, large filters would be read more often than the patches.
_MAX_DIRECT_CHANNELS = 64


def convolve(x: Array, filters: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    _keep_freed_memory()
    if not (x.size and filters.size):
        return np.zeros(shape, x.dtype)
    y = np.empty(shape, x.dtype)
    matrix = np.ascontiguousarray(filters).reshape(-1, shape[3])
    if _is_direct(x, axes, shape[3]):
        for padded, pixels, taps, block in _padded_blocks(x, axes, y):
            _indexed.product(padded, pixels, taps, matrix, block, add=False)
        return y
    x = np.ascontiguousarray(x)
    for first, block, patches in _patch_blocks(y, len(matrix)):
        _windows.gather_patches(x, axes, first, patches)
        np.matmul(patches, matrix, out=block)
    return y


def input_gradient(filters: Array, g: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    if not (math.prod(shape) and g.size):
        return np.zeros(shape, g.dtype)
    if (
        axes[0].stride == axes[1].stride == 1
    ):  # Then it is itself a convolution, with the filters turned round.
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
    gradient = np.zeros(shape, g.dtype)
    if not (x.size and g.size):
        return gradient
    matrix = gradient.reshape(-1, shape[3])
    if _is_direct(x, axes, shape[3]):
        for padded, pixels, taps, block in _padded_blocks(x, axes, g):
            _indexed.product(padded, taps, pixels, block, matrix, add=True)
        return gradient
    x = np.ascontiguousarray(x)
    for first, block, patches in _patch_blocks(np.ascontiguousarray(g), len(matrix)):
        _windows.gather_patches(x, axes, first, patches)
        matrix += patches.T @ block
    return gradient


@functools.cache
def _keep_freed_memory() -> None:
    """Spares a CNN the page faults of taking its activations' memory from the system again at every step.

    glibc keeps free memory up to twice the largest block that it has seen freed, of those below 32 MiB. This block is
    never touched, so it takes no memory, and other allocators are unaffected.
    """
    with contextlib.suppress(MemoryError):
        np.empty(31 << 20, np.uint8)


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


def _padded_blocks(x: Array, axes: Axes, y: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For each block of images: a padded copy, the offsets of its windows and within one, and its rows of `y`."""
    down, across = axes
    batch, height, width, channels = x.shape
    shape = _padded_size(down, height), _padded_size(across, width), channels
    count = min(max(_BLOCK_BYTES // (max(math.prod(shape), y[0].size // 2) * x.itemsize), 1), batch)
    padded = np.zeros((count, *shape), x.dtype)
    inside = padded[:, down.before : down.before + height, across.before : across.before + width]
    row = shape[1] * channels
    pixels = _offsets(
        (count, padded[0].size), (down.outputs, down.stride * row), (across.outputs, across.stride * channels)
    )
    taps = _offsets(
        (down.taps, down.dilation * row), (across.taps, across.dilation * channels), (channels, 1)
    )
    for first in range(0, batch, count):
        images, block = x[first : first + count], y[first : first + count].reshape(-1, y.shape[3])
        inside[: len(images)] = images
        yield padded, pixels[: len(block)], taps, block


def _offsets(*grid: tuple[int, int]) -> Array:
    """The positions, in order, on a grid with a (count, step) for each of three axes."""
    outer, middle, inner = (np.arange(count, dtype=np.int64) * step for count, step in grid)
    return (outer[:, None, None] + middle[:, None] + inner).ravel()
