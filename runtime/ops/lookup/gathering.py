"""Looking values up by index, and turning indices into values."""

from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record, SliceRule
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, static
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import Dims, TensorSpec
from ..families import linear
from ..shaping import expanded


def gather_axes(params: Any, indices: Any, axis: int | None, batch_dims: int) -> tuple[int, int]:
    """`axis` and `batch_dims` counted from the front, given both shapes."""
    if type(batch_dims) is not int or not -len(indices) <= batch_dims <= len(indices):
        raise InvalidArgumentError(f"batch_dims {batch_dims} is out of range for indices of shape {indices}")
    batch = batch_dims + len(indices) if batch_dims < 0 else batch_dims
    at = shapes.normalize_axis(batch if axis is None else axis, params)
    if at < batch:
        raise InvalidArgumentError(f"axis {axis} of shape {params} is one of the {batch} batch axes")
    return at, batch


def gathered(params: TensorSpec, indices: TensorSpec, axis: int | None, batch_dims: int) -> TensorSpec:
    if params.dims is None or indices.dims is None:
        return params.with_dims(None)
    at, batch = gather_axes(params.dims, indices.dims, axis, batch_dims)
    lead = (
        shapes.merge(params.dims[:batch], indices.dims[:batch], "the batch axes of params and indices") or ()
    )
    dims = (*lead, *params.dims[batch:at], *indices.dims[batch:], *params.dims[at + 1 :])
    return params.with_dims(shapes.checked_sizes(dims))


def _scattered(g: TensorSpec, indices: TensorSpec, shape: Dims, **attrs: Any) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    shapes.merge(gathered(result, indices, **attrs).dims, g.dims, "the gathered shape and the gradient's")
    return result


def _regather(op: Record, g: Tensor) -> Any:
    return GATHER(g, *op.saved, axis=op.attrs["axis"], batch_dims=op.attrs["batch_dims"]), None


GATHER_GRAD: Op = linear(
    "GatherGrad",
    cost=costs.per_input(),
    inputs={"g": "T", "indices": dt.INDICES},
    dtypes=dt.DIFFERENTIABLE,
    attrs={"shape": attr.ints(fed=True), "axis": attr.ints(None), "batch_dims": attr.ints(0)},
    infer=_scattered,
    saves=("indices",),
    transpose=_regather,
)
GATHER: Op = linear(
    "GatherV2",
    cost=costs.SELECTION,
    inputs={"params": "T", "indices": dt.INDICES},
    attrs={"axis": attr.ints(None), "batch_dims": attr.ints(0)},
    infer=gathered,
    saves=("indices",),
    transpose=SliceRule(GATHER_GRAD),
    kernel_checks_shapes=True,
)


def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: None = None,
    axis: int | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices of `params` at `indices` along `axis`, which by default is the first after the batch axes.

    Indices are always validated, and may not be negative.
    """
    return GATHER(params, indices, axis=static(axis), batch_dims=static(batch_dims), name=name)


def _one_hot_spec(
    indices: TensorSpec, on: TensorSpec, off: TensorSpec, depth: int | None, axis: int
) -> TensorSpec:
    shapes.with_rank(on.dims, 0, "on_value")
    shapes.with_rank(off.dims, 0, "off_value")
    if depth is not None and (type(depth) is not int or depth < 0):
        raise InvalidArgumentError(f"depth must be a whole number that is not negative, got {depth}")
    return expanded(indices, axis, depth).with_dtype(on.dtype)


ONE_HOT = define(
    "OneHot",
    cost=costs.COPY,
    inputs={"indices": dt.INTEGERS, "on_value": "T", "off_value": "T"},
    attrs={"depth": attr.ints(fed=True), "axis": attr.ints(-1)},
    infer=_one_hot_spec,
    differentiable=False,
)


def one_hot(
    indices: TensorLike,
    depth: Any,
    on_value: TensorLike = None,
    off_value: TensorLike = None,
    axis: int | None = None,
    dtype: dt.DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """`on_value` (1) at each index along a new axis, else `off_value` (0). An index out of range is all off."""
    given = [convert_to_tensor(value, dtype) for value in (on_value, off_value) if value is not None]
    kind = given[0].dtype if given else dt.as_dtype(dtype or dt.float32)
    on = np.ones((), kind.dtype) if on_value is None else given[0]
    off = np.zeros((), kind.dtype) if off_value is None else given[-1]
    return ONE_HOT(
        indices, on, off, depth=static(depth), axis=-1 if axis is None else static(axis), name=name
    )
