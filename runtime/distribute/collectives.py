"""The ops that every rank runs together. With one rank they change nothing, and are still measured."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...monitoring import CollectionRegistry
from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tensor import Operand, Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..core.opdef import Array
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..execution.context import context
from ..shapes import TensorSpec
from ..variables import Variable
from .meters import meters
from .world import world

BUCKET_BYTES = 16 * 2**20
_SUMMABLE = dt.FLOATS | {dt.int32, dt.int64}
_REDUCTIONS = {"sum": "SUM", "mean": "SUM", "min": "MIN", "max": "MAX"}


def _collective(name: str, attrs: dict[str, attr.Attr], **fields: Any) -> Op:
    attrs = {**attrs, "registry": attr.instance(CollectionRegistry)()}
    return define(name, attrs=attrs, cost=costs.COPY, stateful=True, communicates=True, **fields)


def _described(arrays: Iterable[Array]) -> str:
    return " ".join([f"{array.dtype.kind}{8 * array.itemsize}{list(array.shape)}" for array in arrays])


def _reduced_spec(x: TensorSpec, reduction: str, registry: CollectionRegistry) -> TensorSpec:
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise InvalidArgumentError(f"reduction must be one of {', '.join(_REDUCTIONS)}, got {reduction!r}")
    if reduction == "mean" and x.dtype not in dt.FLOATS:
        raise InvalidArgumentError(f"a mean needs float32 or float64, got {x.dtype.name}")
    return x


def _reduce(x: Array, reduction: str, registry: CollectionRegistry) -> Array:
    job, result = world(), np.array(x, order="C")
    with meters("all_reduce", registry).collective(
        f"all_reduce({_described([x])}, {reduction})", x.nbytes
    ) as ranks:
        if job.has_peers:
            operation = getattr(job.mpi, _REDUCTIONS[reduction])
            with job.communicating():
                job.comm.Allreduce(job.mpi.IN_PLACE, result.reshape(-1), operation)
                if reduction in ("min", "max") and x.dtype.kind == "f":
                    # MPI compares with `<`, by which NaN would win on some ranks and lose on others.
                    is_nan = np.isnan(x).astype(np.uint8).reshape(-1)
                    job.comm.Allreduce(job.mpi.IN_PLACE, is_nan, job.mpi.MAX)
                    result.reshape(-1)[is_nan.view(bool)] = np.nan
    if reduction == "mean":
        result /= len(ranks)
    return result


def _reduce_derivative(op: Any, g: Tensor) -> Tensor:
    """A sum over ranks is linear, and its own transpose."""
    if op.attrs["reduction"] in ("min", "max"):
        raise InvalidArgumentError(f"all_reduce has no derivative for {op.attrs['reduction']!r}")
    return all_reduce(g, op.attrs["reduction"])


REDUCE = _collective(
    "CollectiveReduceV2",
    {"reduction": attr.text()},
    inputs={"x": "T"},
    dtypes=_SUMMABLE,
    kernel=_reduce,
    infer=_reduced_spec,
    vjp=_reduce_derivative,
    jvp=_reduce_derivative,
    saves=(),
)


def _broadcast_specs(*values: TensorSpec, root: int, registry: CollectionRegistry) -> Sequence[TensorSpec]:
    if not isinstance(root, int) or not 0 <= root < world().size:
        raise InvalidArgumentError(f"root must be a rank from 0 to {world().size - 1}, got {root!r}")
    return values


def _broadcast(*values: Array, root: int, registry: CollectionRegistry) -> list[Array]:
    job = world()
    results = [np.array(value, order="C") for value in values]
    purpose = f"broadcast({_described(values)}, root={root})"
    with meters("broadcast", registry).collective(purpose, sum(x.nbytes for x in values)):
        if job.has_peers:
            with job.communicating():
                for result in results:
                    job.comm.Bcast(result.reshape(-1).view(np.uint8), root)
    return results


BROADCAST = _collective(
    "CollectiveBcast",
    {"root": attr.ints()},
    inputs={"*values": dt.ALL},
    kernel=_broadcast,
    infer=_broadcast_specs,
    multiple=True,
    differentiable=False,
)


def _averaged_specs(weight: TensorSpec, *values: TensorSpec, bucket_bytes: int, **rest: Any) -> Any:
    shapes.with_rank(weight.dims, 0, "the weight")
    if not isinstance(bucket_bytes, int) or bucket_bytes < 1:
        raise InvalidArgumentError(f"bucket_bytes must be a whole number above 0, got {bucket_bytes!r}")
    return values


def _buckets(values: Sequence[Array], limit: int) -> Iterator[list[int]]:
    """Positions of values that share a dtype and fit the limit. A larger value has a bucket to itself."""
    for dtype in dict.fromkeys(value.dtype for value in values):
        bucket: list[int] = []
        room = limit
        for at, value in enumerate(values):
            if value.dtype == dtype:
                if bucket and value.nbytes > room:
                    yield bucket
                    bucket, room = [], limit
                bucket.append(at)
                room -= value.nbytes
        yield bucket


def _average(
    weight: Array, *values: Array, bucket_bytes: int, absent: tuple[int, ...], registry: CollectionRegistry
) -> list[Array]:
    job, results = world(), list(values)
    purpose = f"average_gradients({_described(values)}, None at {list(absent)}, bucket_bytes={bucket_bytes})"
    with meters("all_reduce", registry).collective(
        purpose, sum(x.nbytes for x in values), float(weight)
    ) as weights:
        if job.is_isolated:
            return results
        if not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
            raise InvalidArgumentError(
                f"the ranks' weights must be finite, at least 0 and not all 0, got {list(weights)}"
            )
        if not job.has_peers:
            return results
        share = float(weight) / sum(weights)
        with job.communicating():
            for bucket in _buckets(values, bucket_bytes):
                # The mean over an empty shard is NaN, which a product with 0 would keep.
                make = np.empty if share else np.zeros
                fused, start = make(sum(values[at].size for at in bucket), values[bucket[0]].dtype), 0
                for at in bucket:
                    results[at] = fused[start : start + values[at].size].reshape(values[at].shape)
                    start += values[at].size
                    if share:
                        np.multiply(values[at], share, out=results[at])
                job.comm.Allreduce(job.mpi.IN_PLACE, fused, job.mpi.SUM)
    return results


AVERAGE = _collective(
    "CollectiveWeightedMean",
    {"bucket_bytes": attr.ints(), "absent": attr.ints()},
    inputs={"weight": _SUMMABLE, "*values": dt.FLOATS},
    kernel=_average,
    infer=_averaged_specs,
    multiple=True,
    differentiable=False,
)


def _wait_for_all(registry: CollectionRegistry) -> tuple[()]:
    with meters("barrier", registry).collective("barrier()"):
        return ()


BARRIER = _collective(
    "CollectiveBarrier",
    {},
    inputs={},
    kernel=_wait_for_all,
    infer=lambda registry: (),
    multiple=True,
    differentiable=False,
)


def all_reduce(tensor: TensorLike, reduction: str = "sum", name: str | None = None) -> Tensor:
    """The `sum`, `mean`, `min` or `max` over the ranks, element by element. The first two have derivatives."""
    return REDUCE(tensor, reduction=reduction, registry=context().registry, name=name)


def broadcast(tensor: TensorLike, root: int = 0, name: str | None = None) -> Tensor:
    """The root's tensor. The others give one of the same shape and dtype."""
    return BROADCAST(tensor, root=root, registry=context().registry, name=name)[0]


def broadcast_variables(variables: Iterable[Variable], root: int = 0) -> None:
    """Gives every rank's variables the values of the root's."""
    variables = list(variables)
    for variable in variables:
        if not isinstance(variable, Variable):
            raise InvalidArgumentError(f"broadcast_variables takes variables, got {variable!r}")
    values = BROADCAST(*variables, root=root, registry=context().registry)
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def average_gradients(
    gradients: Iterable[TensorLike], weight: TensorLike = 1, bucket_bytes: int = BUCKET_BYTES
) -> list[Any]:
    """Each gradient's mean over the ranks. None stays None, and must be None on every rank.

    Give the number of examples in this rank's shard as `weight`, and gradients of a shard's mean loss become those
    of the whole batch's. At 0 the rank's values are ignored, NaN too. They travel fused, `bucket_bytes` at a time.
    """
    gradients = list(gradients)
    averages = iter(
        AVERAGE(
            weight if isinstance(weight, Operand) else convert_to_tensor(weight, dt.float64),
            *[gradient for gradient in gradients if gradient is not None],
            bucket_bytes=bucket_bytes,
            absent=tuple([at for at, gradient in enumerate(gradients) if gradient is None]),
            registry=context().registry,
        )
    )
    return [None if gradient is None else next(averages) for gradient in gradients]


def barrier() -> None:
    """Waits for every rank."""
    BARRIER(registry=context().registry)
