"""Padding, tiling and bands, and their gradients."""

from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of
from ...ops.algebra.linalg import BAND_PART
from ...ops.padding import MIRROR_GAPS, MIRROR_PAD, MIRROR_PAD_GRAD, PAD, PAD_GRAD, PAD_V2, TILE_GRAD
from .summation import total

Counts = tuple[int, ...]


@kernel_of(TILE_GRAD)
def _untile(g: Array, shape: Counts, multiples: Counts) -> Any:
    copies = g.reshape([size for pair in zip(multiples, shape, strict=True) for size in pair])
    return total(copies, tuple(range(0, copies.ndim, 2)))


@kernel_of(PAD_GRAD)
def _crop(g: Any, before: Counts, after: Counts) -> Array:
    return g[(*[slice(low, n - high) for n, low, high in zip(g.shape, before, after, strict=True)], ...)]


@kernel_of(PAD, PAD_V2)
def _pad(x: Array, fill: Any = 0, *, before: Counts, after: Counts) -> Array:
    result = np.full([sum(sizes) for sizes in zip(x.shape, before, after, strict=True)], fill, x.dtype)
    _crop(result, before, after)[...] = x
    return result


@kernel_of(MIRROR_PAD)
def _mirror(x: Array, before: Counts, after: Counts, mode: Any) -> Array:
    return np.pad(x, list(zip(before, after, strict=True)), mode.lower()) if x.ndim else x


@kernel_of(MIRROR_PAD_GRAD)
def _fold(g: Array, before: Counts, after: Counts, mode: str) -> Array:
    gap = MIRROR_GAPS[mode]
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        whole = g.swapaxes(0, axis)
        end = len(whole) - high
        inner = whole[low:end].copy("K")
        inner[gap : gap + low] += whole[:low][::-1]
        inner[::-1][gap : gap + high] += whole[end:]
        g = inner.swapaxes(0, axis)
    return g


@kernel_of(BAND_PART)
def _band(x: Array, num_lower: int, num_upper: int) -> Array:
    if not x.size:
        return x
    rows, columns = x.shape[-2:]
    inside = np.tri(rows, columns, columns if num_upper < 0 else num_upper, bool)
    if num_lower >= 0:
        inside &= ~np.tri(rows, columns, -num_lower - 1, bool)
    return np.where(inside, x, x.dtype.type(0))
