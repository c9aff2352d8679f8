"""Which rank this is, and which part of a batch is its own."""

from typing import Any

from .. import nest
from ..core._tensor import Operand
from ..core.conversion import convert_to_tensor
from ..errors import InvalidArgumentError
from ..ops.shaping import shape
from .world import world


def initialize() -> None:
    """Joins the job, as the first use of anything else here would. From then on a rank that raises ends the job."""
    world()


def rank() -> int:
    """This process's number, from 0 to `size() - 1`."""
    return world().rank


def size() -> int:
    """The number of ranks."""
    return world().size


def local_rank() -> int:
    """This process's number among the ranks of its host."""
    return world().local_rank


def local_size() -> int:
    """The number of ranks on this host."""
    return world().local_size


def own_rows(count: Any) -> slice:
    """Sizes differ by one at most. Rounding up gives rank 0 a row whenever there is one."""
    job = world()
    start, stop = ((count * at + job.size - 1) // job.size for at in (job.rank, job.rank + 1))
    return slice(start, stop)


def shard(batch: Any) -> Any:
    """This rank's rows of a tensor or an array, or of each in a tuple, list or dict. There may be none."""
    leaves = nest.flatten(batch)
    for leaf in leaves:
        if getattr(leaf, "shape", ()) == ():
            raise InvalidArgumentError(f"shard takes tensors and arrays that have rows, got {leaf!r}")
    if len(counts := {leaf.shape[0] for leaf in leaves} - {None}) > 1:
        raise InvalidArgumentError(f"the parts of a batch must have equally many rows, got {sorted(counts)}")
    return nest.rebuild(batch, iter([_rows_of(leaf) for leaf in leaves]))


def _rows_of(leaf: Any) -> Any:
    if isinstance(leaf, Operand) and leaf.shape[0] is None:
        return leaf[own_rows(shape(convert_to_tensor(leaf), "int64")[0])]
    return leaf[own_rows(leaf.shape[0])]
