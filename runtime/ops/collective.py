"""The all-reduce of a parallel device."""

from typing import Any

from .. import dtypes as dt
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core.opdef import Array
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec
from .families import linear


def _reduce(x: Array, reduction: str, group: tuple[Any, int] | None) -> Any:
    total, count = (x, 1) if group is None else group[0].sum(group[1], x)
    return total / count if reduction == "mean" else total


def _spec(x: TensorSpec, reduction: str, group: Any) -> TensorSpec:
    if reduction not in ("sum", "mean"):
        raise InvalidArgumentError(f"reduction must be 'sum' or 'mean', got {reduction!r}")
    if reduction == "mean" and x.dtype.is_integer:
        raise InvalidArgumentError(f"a mean needs floating-point values, got {x.dtype.name}")
    return x


# A parallel device fills in `group`: a rendezvous, and the component's place in it. Anywhere else the op has a
# group of one, and changes nothing.
COLLECTIVE_REDUCE: Op = linear(
    "CollectiveReduce",
    cost=costs.per_input(),
    dtypes=dt.NUMBERS,
    attrs={"reduction": attr.text("sum"), "group": attr.anything(None)},
    kernel=_reduce,
    infer=_spec,
    transpose=lambda op, g: COLLECTIVE_REDUCE(g, **op.attrs),
    stateful=True,
    communicates=True,
)
