"""Sorting, and finding distinct values. Sorted values are gathered by their indices, which gives their gradients."""

from typing import Any, NamedTuple

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..creation import ones_like
from ..elementwise.arithmetic import cast
from ..shaping import expand_dims, static_shape, transpose
from ..sizes import axis_of
from .coordinates import SCATTER_ND
from .gathering import GATHER

ALL = -1
"""As `k`, the whole axis."""


def _order_spec(x: TensorSpec, k: int | None, descending: bool) -> TensorSpec:
    shapes.check_min_rank(x.dims, 1, "input")
    size = x.shape[-1]
    if k is not None and (type(k) is not int or k < ALL or (size is not None and k > size)):
        raise InvalidArgumentError(f"k must be from 0 to the last size of shape {x.dims}, got {k}")
    if size is not None and size > dt.int32.max:
        raise InvalidArgumentError(f"positions along the last axis of shape {x.dims} do not fit int32")
    return TensorSpec.of(x.dims and (*x.dims[:-1], size if k == ALL else k), dt.int32)


def _comparisons(call: costs.Call) -> float:
    return costs.size(call.inputs[0]) * max(call.outputs[0].shape[-1].bit_length(), 1)


# The positions of the first `k` values of the sorted last axis. Equal values keep their order, and NaN is the largest.
ARG_SORT = define(
    "ArgSort",
    cost=costs.Cost(_comparisons, key=lambda attrs: attrs["k"]),
    inputs={"x": "T"},
    dtypes=dt.REALS,
    attrs={"k": attr.ints(ALL, fed=True), "descending": attr.flag(False)},
    infer=_order_spec,
    differentiable=False,
)


def _unique_spec(x: TensorSpec, out_idx: dt.DType) -> list[TensorSpec]:
    if out_idx not in dt.INDICES:
        raise InvalidArgumentError(f"out_idx must be int32 or int64, got {out_idx.name}")
    return [x.with_dims((None,)), TensorSpec.of(shapes.with_rank(x.dims, 1, "x"), out_idx)]


UNIQUE = define(
    "Unique",
    cost=costs.Cost(lambda call: (n := costs.size(call.inputs[0])) * n.bit_length()),
    inputs={"x": "T"},
    dtypes=dt.REALS | dt.BOOLS,
    attrs={"out_idx": attr.dtype(dt.int32)},
    multiple=True,
    infer=_unique_spec,
    differentiable=False,
)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def _along(function: str, values: TensorLike, axis: Any, direction: str, name: str | None) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise InvalidArgumentError(
            f"{function}: direction must be ASCENDING or DESCENDING, got {direction!r}"
        )
    x, swap = convert_to_tensor(values), None
    if (axis := static(axis)) != -1:
        at, swap = axis_of(x, axis, function), list(range(len(x.shape)))
        swap[at], swap[-1] = swap[-1], swap[at]
        x = transpose(x, swap)
    result = ARG_SORT(x, k=ALL, descending=direction == "DESCENDING", name=name)
    if function == "sort":
        result = GATHER(x, result, axis=-1, batch_dims=-1)
    return result if swap is None else transpose(result, swap)


def sort(values: TensorLike, axis: int = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """The values in order along an axis. `direction` is `ASCENDING` or `DESCENDING`."""
    return _along("sort", values, axis, direction, name)


def argsort(
    values: TensorLike,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The int32 positions that sort the values. It is always stable."""
    return _along("argsort", values, axis, direction, name)


def top_k(
    input: TensorLike,
    k: Any = 1,
    sorted: bool = True,
    index_type: dt.DTypeLike = dt.int32,
    name: str | None = None,
) -> TopK:
    """The `k` largest values along the last axis, always in descending order, and their positions."""
    x, k = convert_to_tensor(input), static(k)
    if type(k) is int and k < 0:
        raise InvalidArgumentError(f"top_k: k cannot be negative, got {k}")
    order = ARG_SORT(x, k=k, descending=True, name=name)
    return TopK(GATHER(x, order, axis=-1, batch_dims=-1), cast(order, index_type))


def unique(x: TensorLike, out_idx: dt.DTypeLike = dt.int32, name: str | None = None) -> Unique:
    """A vector's distinct values, in the order in which they first come, and each element's place among them."""
    return Unique(*UNIQUE(x, out_idx=dt.as_dtype(out_idx), name=name))


def unique_with_counts(
    x: TensorLike, out_idx: dt.DTypeLike = dt.int32, name: str | None = None
) -> UniqueWithCounts:
    """Like `unique`, with how often each value occurs."""
    y, idx = unique(x, out_idx, name)
    return UniqueWithCounts(y, idx, SCATTER_ND(expand_dims(idx, -1), ones_like(idx), shape=static_shape(y)))
