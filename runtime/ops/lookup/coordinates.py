"""Reading and writing at coordinates. The last axis of `indices` holds a position along the tensor's first axes."""

from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, convert_together, static, static_ints
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import Dims, TensorSpec
from ..creation import zeros
from ..elementwise.arithmetic import add, cast, subtract
from ..elementwise.selection import maximum
from ..families import add_present, linear
from ..joining import concat
from ..shaping import broadcast_to, reshape, static_shape
from ..sizes import sizes_of
from .ranges import arange


def _picked(params: TensorSpec, indices: TensorSpec) -> TensorSpec:
    shapes.check_min_rank(indices.dims, 1, "indices")
    if params.dims is None or indices.dims is None or (depth := indices.dims[-1]) is None:
        return params.with_dims(None)
    if depth > len(params.dims):
        raise InvalidArgumentError(
            f"indices of shape {indices.dims} name {depth} axes, more than shape {params.dims} has"
        )
    return params.with_dims(shapes.checked_sizes((*indices.dims[:-1], *params.dims[depth:])))


def _written(tensor: TensorSpec, indices: TensorSpec, updates: TensorSpec) -> TensorSpec:
    if not shapes.compatible(wanted := _picked(tensor, indices).dims, updates.dims):
        raise InvalidArgumentError(
            f"indices of shape {indices.dims} into shape {tensor.dims} need updates of shape {wanted}, "
            f"got {updates.dims}"
        )
    return tensor


def _scattered(indices: TensorSpec, updates: TensorSpec, shape: Dims) -> TensorSpec:
    return _written(updates.with_dims(shapes.checked_sizes(shape)), indices, updates)


def _unwrite(op: Record, g: Tensor) -> Any:
    (indices,), (needs_tensor, _, needs_updates) = op.saved, op.needs
    kept = SCATTER_UPDATE(g, indices, zeros(op.shape(2), g.dtype)) if needs_tensor else None
    return kept, None, GATHER_ND(g, indices) if needs_updates else None


GATHER_ND: Op = linear(
    "GatherNd",
    cost=costs.SELECTION,
    inputs={"params": "T", "indices": dt.INDICES},
    infer=_picked,
    saves=("indices",),
    transpose=lambda op, g: (SCATTER_ND(*op.saved, g, shape=op.shape()), None),
)
SCATTER_ND: Op = linear(
    "ScatterNd",
    cost=costs.Cost(lambda call: costs.size(call.inputs[1])),
    inputs={"indices": dt.INDICES, "updates": "T"},
    attrs={"shape": attr.ints(fed=True)},
    infer=_scattered,
    saves=("indices",),
    transpose=lambda op, g: (None, GATHER_ND(g, *op.saved)),
)
_WRITING = {"tensor": "T", "indices": dt.INDICES, "updates": "T"}
SCATTER_UPDATE: Op = linear(
    "TensorScatterUpdate",
    cost=costs.COPY,
    inputs=_WRITING,
    infer=_written,
    saves=("indices",),
    transpose=_unwrite,
)


def _shares(op: Record) -> tuple[Tensor, Tensor]:
    """The part that each element of the tensor and of the updates has in the result. Ties share it evenly."""
    tensor, indices, updates, y = op.saved
    stayed, won = cast(tensor == y, y.dtype), cast(updates == GATHER_ND(y, indices), y.dtype)
    winners = maximum(stayed + SCATTER_ND(indices, won, shape=op.shape()), 1)
    return stayed / winners, won / GATHER_ND(winners, indices)


def _extreme_vjp(op: Record, g: Tensor) -> Any:
    of_tensor, of_updates = _shares(op)
    return g * of_tensor, None, GATHER_ND(g, op.saved[1]) * of_updates


def _extreme_jvp(op: Record, t: Tensor | None, _: None, u: Tensor | None) -> Tensor | None:
    of_tensor, of_updates = _shares(op)
    written = None if u is None else SCATTER_ND(op.saved[1], u * of_updates, shape=op.shape())
    return add_present([None if t is None else t * of_tensor, written])


SCATTER_MAX, SCATTER_MIN = (
    define(
        name,
        cost=costs.Cost(lambda call: costs.size(call.inputs[2])),
        inputs=_WRITING,
        dtypes=dt.REALS,
        infer=_written,
        saves=(*_WRITING, "y"),
        vjp=_extreme_vjp,
        jvp=_extreme_jvp,
    )
    for name in ("TensorScatterMax", "TensorScatterMin")
)


def gather_nd(
    params: TensorLike, indices: TensorLike, batch_dims: int = 0, name: str | None = None
) -> Tensor:
    """The elements or slices at the coordinates. The first `batch_dims` axes of both arguments go together."""
    if not (batch := static(batch_dims)):
        return GATHER_ND(params, indices, name=name)
    params, indices = convert_to_tensor(params), convert_to_tensor(indices)
    lead = sizes_of(indices, "gather_nd", 1)[:-1]
    if type(batch) is not int or not 0 < batch <= len(lead):
        raise InvalidArgumentError(
            f"gather_nd: batch_dims {batch} does not fit indices of shape {indices.shape}"
        )
    if params._dims is not None:
        shapes.merge(params._dims[:batch], indices.shape[:batch], "gather_nd: the batch axes")
    places = [
        broadcast_to(
            reshape(arange(lead[at], dtype=indices.dtype), (-1, *[1] * (len(lead) - at))), (*lead, 1)
        )
        for at in range(batch)
    ]
    return GATHER_ND(params, concat([*places, indices], -1), name=name)


def scatter_nd(indices: TensorLike, updates: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """Zeros of that shape, with each update added at its coordinates."""
    return SCATTER_ND(indices, updates, shape=static_ints(shape), name=name)


def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """A copy with the updates in place. Of several at the same coordinates, the last one stays."""
    return SCATTER_UPDATE(tensor, indices, updates, name=name)


def tensor_scatter_nd_add(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """The tensor with `updates` added at `indices`."""
    x, values = convert_together(tensor, updates)
    return add(x, SCATTER_ND(indices, values, shape=static_shape(x)), name=name)


def tensor_scatter_nd_sub(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """The tensor with `updates` subtracted at `indices`."""
    x, values = convert_together(tensor, updates)
    return subtract(x, SCATTER_ND(indices, values, shape=static_shape(x)), name=name)


def tensor_scatter_nd_max(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """The tensor with the larger of its value and each update at `indices`."""
    return SCATTER_MAX(tensor, indices, updates, name=name)


def tensor_scatter_nd_min(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """The tensor with the smaller of its value and each update at `indices`."""
    return SCATTER_MIN(tensor, indices, updates, name=name)
