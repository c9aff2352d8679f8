"""Lowerings of the ops that make, reshape, join and pad tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ....shapes import TensorSpec
from .table import Value, lower_each, lowers, transposed

Specs = Sequence[TensorSpec]
Counts = tuple[int, ...]

MEASURES = {"Shape": lambda x: x.shape, "Size": lambda x: x.size, "Rank": lambda x: x.ndim}
"""Ops whose results follow from a shape, and so are known while compiling."""


def _pad(x: Value, fill: Value = 0, *, before: Counts, after: Counts, mode: str | None = None) -> Value:
    widths = list(zip(before, after, strict=True))
    if not x.ndim:
        return x
    return (
        jnp.pad(x, widths, mode.lower())
        if mode
        else jnp.pad(x, widths, constant_values=x.dtype.type(0) if isinstance(fill, int) else fill)
    )


lower_each({
    "Identity": lambda x: x,
    "StopGradient": lambda x: x,
    "IdentityN": lambda *values: values,
    "EnsureShape": lambda x, shape: x,
    "CustomGradient": lambda *values, count, backward: values[:count],
    "Transpose": lambda x, perm: jnp.transpose(x, perm),
    "ConcatV2": lambda *values, axis: jnp.concatenate(values, axis),
    "Pack": lambda *values, axis: jnp.stack(values, axis),
    "Unpack": lambda x, num, axis: jnp.unstack(x, axis=axis),
    "Tile": lambda x, multiples: jnp.tile(x, multiples),
    "Pad": _pad, "PadV2": _pad, "MirrorPad": _pad,
}, moves=True)  # fmt: skip
lower_each(
    {name: lambda x, of=of, **attrs: np.array(of(x), np.int64) for name, of in MEASURES.items()}, moves=True
)


@lowers("Reshape", "ExpandDims", "Squeeze", shaped=True, moves=True)
def _reshape(specs: Specs, x: Value, **attrs: Any) -> Value:
    return jnp.reshape(x, specs[0].dims)


@lowers("BroadcastTo", "Fill", shaped=True, moves=True)
def _broadcast(specs: Specs, x: Value, **attrs: Any) -> Value:
    return jnp.broadcast_to(x, specs[0].dims)


@lowers("Split", "SplitV", shaped=True, moves=True)
def _split(specs: Specs, x: Value, axis: int, **attrs: Any) -> list[Value]:
    return jnp.split(x, list(itertools.accumulate(spec.shape[axis] for spec in specs[:-1])), axis)


@lowers("PadGrad", "MirrorPadGrad", shaped=True)
def _unpad(specs: Specs, g: Value, **attrs: Any) -> Value:
    return transposed(lambda x: _pad(x, **attrs), tuple(specs[0].shape), g)


@lowers("TileGrad")
def _untile(g: Value, shape: Counts, multiples: Counts) -> Value:
    copies = g.reshape([size for pair in zip(multiples, shape, strict=True) for size in pair])
    return copies.sum(tuple(range(0, copies.ndim, 2)))


@lowers("Range", shaped=True)
def _range(specs: Specs, start: float, limit: float, delta: float, dtype: Any) -> Value:
    return jnp.arange(specs[0].shape[0], dtype=dtype.dtype) * np.array(delta, dtype.dtype) + np.array(
        start, dtype.dtype
    )


@lowers("MatrixBandPart", moves=True)
def _band(x: Value, num_lower: int, num_upper: int) -> Value:
    rows, columns = x.shape[-2:]
    below = jnp.arange(rows)[:, None] - jnp.arange(columns)
    inside = (below <= (rows if num_lower < 0 else num_lower)) & (
        -below <= (columns if num_upper < 0 else num_upper)
    )
    return jnp.where(inside, x, jnp.zeros_like(x))
