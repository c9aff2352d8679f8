"""Choosing between values element by element."""

from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike
from ...core.opdef import Array
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..families import add_present, elementwise, linear


def _broadcast_with(x: TensorSpec, y: TensorSpec, z: TensorSpec) -> TensorSpec:
    return x.with_dims(shapes.broadcast(shapes.broadcast(x.dims, y.dims), z.dims))


def _unselect(op: Record, g: Tensor) -> Any:
    (condition,), (_, needs_x, needs_y) = op.saved, op.needs
    return None, SELECT(condition, g, 0) if needs_x else None, SELECT(condition, 0, g) if needs_y else None


SELECT: Op = linear(
    "SelectV2",
    cost=costs.COPY,
    inputs={"condition": dt.BOOLS, "x": "T", "y": "T"},
    output="z",
    infer=lambda condition, x, y: _broadcast_with(x, y, condition),
    saves=("condition",),
    transpose=_unselect,
    broadcasts=True,
    kernel_checks_shapes=True,
)
WHERE = define(
    "Where",
    cost=costs.COPY,
    inputs={"condition": "T"},
    kernel=lambda condition: np.argwhere(condition).astype(np.int64, order="C"),
    infer=lambda condition: TensorSpec.of((None, condition.shape.rank), dt.int64),
    differentiable=False,
    kernel_checks_shapes=True,
)


def where(
    condition: TensorLike, x: TensorLike = None, y: TensorLike = None, name: str | None = None
) -> Tensor:
    """`x` where the condition holds, else `y`. Without them, a row of coordinates for each nonzero element."""
    if x is None and y is None:
        return WHERE(condition, name=name)
    return SELECT(condition, *[value for value in (x, y) if value is not None], name=name)


# `g` where x is the larger, and half of it where the two tie.
MAXIMUM_GRAD: Op = linear(
    "MaximumGrad",
    cost=costs.per_output(),
    inputs={"g": "T", "x": dt.FLOATS, "y": dt.FLOATS},
    output="z",
    dtypes=dt.FLOATS,
    infer=_broadcast_with,
    saves=("x", "y"),
    transpose=lambda op, g: (MAXIMUM_GRAD(g, *op.saved), None, None),
    broadcasts=True,
    kernel_checks_shapes=True,
)
maximum = elementwise(
    "Maximum",
    np.maximum,
    dtypes=dt.REALS,
    saves=("x", "y"),
    partials=[MAXIMUM_GRAD, lambda t, x, y: MAXIMUM_GRAD(t, y, x)],
)
minimum = elementwise(
    "Minimum",
    np.minimum,
    dtypes=dt.REALS,
    saves=("x", "y"),
    partials=[lambda t, x, y: MAXIMUM_GRAD(t, y, x), MAXIMUM_GRAD],
)


def _clipped(t: TensorSpec, low: TensorSpec, high: TensorSpec) -> TensorSpec:
    if not shapes.compatible(_broadcast_with(t, low, high).dims, t.dims):
        raise InvalidArgumentError(f"bounds of shapes {low.dims} and {high.dims} do not fit shape {t.dims}")
    return t


def _clip(t: Array, low: Array, high: Array) -> Any:
    result = np.maximum(np.minimum(t, high), low)
    if result.shape != t.shape:
        raise ValueError
    return result


def _route_clipped(op: Record, *values: Tensor | None) -> list[Tensor | None]:
    """Each value where the output came from the input of the same position, else 0."""
    t, low, high = op.saved
    below = minimum(t, high) < low
    above = (t > high) & ~below
    masks = (~(below | above), below, above)
    return [
        None if value is None else SELECT(mask, value, 0) for mask, value in zip(masks, values, strict=True)
    ]


CLIP_BY_VALUE = define(
    "ClipByValue",
    cost=costs.per_output(2),
    inputs={"t": "T", "clip_value_min": "T", "clip_value_max": "T"},
    dtypes=dt.REALS,
    kernel=_clip,
    infer=_clipped,
    saves=("t", "clip_value_min", "clip_value_max"),
    vjp=lambda op, g: _route_clipped(op, *[g if needed else None for needed in op.needs]),
    jvp=lambda op, *tangents: add_present(_route_clipped(op, *tangents)),
    broadcasts=True,
    kernel_checks_shapes=True,
)


def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Tensor:
    """A value that equals a bound counts as inside, and keeps its whole gradient."""
    return CLIP_BY_VALUE(t, clip_value_min, clip_value_max, name=name)
