"""Making a tensor larger by padding or repeating it."""

from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, static, static_ints
from ..errors import InvalidArgumentError
from ..shapes import Dims, TensorSpec
from .creation import zeros
from .elementwise.selection import SELECT
from .families import linear
from .shaping import SUM_TO_SHAPE

_WIDTHS = {"before": attr.ints(fed=True), "after": attr.ints(fed=True)}
# How many values at the edge a mirror leaves out.
MIRROR_GAPS = {"REFLECT": 1, "SYMMETRIC": 0}


def _per_axis(x: TensorSpec, counts: Any, what: str) -> tuple[Dims, tuple[int | None, ...]]:
    """The sizes of `x`, and a count for each of its axes. The rank may be known from either."""
    if counts is None:
        return x.dims, (None,) * len(x.dims or ())
    if not isinstance(counts, tuple) or any(n is not None and (type(n) is not int or n < 0) for n in counts):
        form = "a pair of counts" if what == "paddings" else "a count"
        raise InvalidArgumentError(
            f"{what} must have {form} for each axis, whole and not negative, got {counts}"
        )
    return shapes.with_rank(x.dims, len(counts), f"an input for {len(counts)} {what}"), counts


def _tiled(x: TensorSpec, multiples: Dims) -> TensorSpec:
    dims, counts = _per_axis(x, multiples, "multiples")
    return x.with_dims(
        dims and [None if m is None or n is None else m * n for m, n in zip(dims, counts, strict=True)]
    )


def _untiled(g: TensorSpec, shape: Dims, multiples: Dims) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    shapes.merge(_tiled(result, multiples).dims, g.dims, "the tiled shape and the gradient's")
    return result


TILE: Op = linear(
    "Tile",
    cost=costs.COPY,
    attrs={"multiples": attr.ints(fed=True)},
    kernel=lambda x, multiples: np.tile(x, multiples),
    infer=_tiled,
    transpose=lambda op, g: TILE_GRAD(g, shape=op.shape(), **op.attrs),
)
TILE_GRAD: Op = linear(
    "TileGrad",
    cost=costs.per_input(),
    dtypes=dt.DIFFERENTIABLE,
    attrs={"shape": attr.ints(fed=True), "multiples": attr.ints(fed=True)},
    infer=_untiled,
    transpose=lambda op, g: TILE(g, multiples=op.attrs["multiples"]),
)


def tile(input: TensorLike, multiples: Any, name: str | None = None) -> Tensor:
    """Repeats the whole tensor along each axis. `multiples` has a count for every axis."""
    return TILE(input, multiples=static_ints(multiples), name=name)


def _grown(x: TensorSpec, before: Dims, after: Dims, sign: int) -> TensorSpec:
    dims, lows = _per_axis(x, before, "paddings")
    dims, highs = _per_axis(x.with_dims(dims), after, "paddings")
    if dims is None or before is None:
        return x.with_dims(dims and (None,) * len(dims))
    sizes = (
        None if n is None or low is None or high is None else n + sign * (low + high)
        for n, low, high in zip(dims, lows, highs, strict=True)
    )
    return x.with_dims(shapes.checked_sizes(tuple(sizes)))


def _padded(
    x: TensorSpec, *fill: TensorSpec, before: Dims, after: Dims, mode: str | None = None
) -> TensorSpec:
    result = _grown(x, before, after, 1)
    for value in fill:
        shapes.with_rank(value.dims, 0, "constant_values")
    if mode is None:
        return result
    if mode not in MIRROR_GAPS:
        raise InvalidArgumentError(f"mode must be CONSTANT, REFLECT or SYMMETRIC, got {mode!r}")
    for widths in (before, after):
        for axis, (size, width) in enumerate(zip(x.dims or (), widths or (), strict=False)):
            if size is not None and width and width > size - MIRROR_GAPS[mode]:
                raise InvalidArgumentError(f"axis {axis} of shape {x.dims} is too short to {mode} by {width}")
    return result


def _cropped(g: TensorSpec, before: Dims, after: Dims, mode: str | None = None) -> TensorSpec:
    result = _grown(g, before, after, -1)
    _padded(result, before=before, after=after, mode=mode)
    return result


def _padder(name: str, **attrs: attr.Attr) -> tuple[Op, Op]:
    """A way to pad and its transpose, each the other's gradient."""
    attrs = _WIDTHS | attrs
    forward: Op = linear(
        name, cost=costs.COPY, attrs=attrs, infer=_padded, transpose=lambda op, g: backward(g, **op.attrs)
    )
    backward: Op = linear(
        f"{name}Grad",
        cost=costs.COPY,
        dtypes=dt.DIFFERENTIABLE,
        attrs=attrs,
        infer=_cropped,
        transpose=lambda op, g: forward(g, **op.attrs),
    )
    return forward, backward


def _unfill(op: Record, g: Tensor) -> Any:
    if not op.needs[1]:
        return PAD_GRAD(g, **op.attrs), None
    border = PAD_V2(zeros(op.shape(), dt.bool), True, **op.attrs)
    return PAD_GRAD(g, **op.attrs), SUM_TO_SHAPE(SELECT(border, g, 0), shape=())


PAD, PAD_GRAD = _padder("Pad")
MIRROR_PAD, MIRROR_PAD_GRAD = _padder("MirrorPad", mode=attr.text())
PAD_V2: Op = linear(
    "PadV2",
    cost=costs.COPY,
    inputs={"x": "T", "constant_values": "T"},
    attrs=_WIDTHS,
    infer=_padded,
    transpose=_unfill,
)


def _sides(paddings: Any) -> dict[str, Any]:
    pairs = static(paddings)
    if isinstance(pairs, Tensor) and shapes.compatible(pairs._dims, (None, 2)):
        return {"before": pairs[:, 0], "after": pairs[:, 1]}
    if not isinstance(pairs, tuple) or not all(
        isinstance(pair, tuple | Tensor) and len(pair) == 2 for pair in pairs
    ):
        return {"before": (pairs,), "after": (pairs,)}  # For the op to refuse, so that it is counted.
    return {"before": tuple(pair[0] for pair in pairs), "after": tuple(pair[1] for pair in pairs)}


def pad(
    tensor: TensorLike,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: TensorLike = 0,
    name: str | None = None,
) -> Tensor:
    """`paddings` has a pair (before, after) for each axis. REFLECT mirrors without the edge, SYMMETRIC with it."""
    mode, sides = str(mode).upper(), _sides(paddings)
    if mode != "CONSTANT":
        return MIRROR_PAD(tensor, mode=mode, name=name, **sides)
    if isinstance(constant_values, int | float) and constant_values == 0:
        return PAD(tensor, name=name, **sides)
    return PAD_V2(tensor, constant_values, name=name, **sides)
