"""Looking up rows of a table."""

from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, holds_tensors
from ...errors import InvalidArgumentError, UnimplementedError
from ..lookup.gathering import gather
from ..norms import L2_NORMALIZE


def embedding_lookup(
    params: TensorLike, ids: TensorLike, max_norm: float | None = None, name: str | None = None
) -> Tensor:
    """The rows of `params` at `ids`. A row with an L2 norm above `max_norm` is scaled down to it."""
    if holds_tensors(params):
        if len(params) > 1:
            raise UnimplementedError(f"embedding_lookup: takes one table, got {len(params)} shards")
        params = params[0]
    table = convert_to_tensor(params)
    rows = gather(table, ids, name=name)
    if max_norm is None:
        return rows
    if not max_norm > 0:
        raise InvalidArgumentError(f"embedding_lookup: max_norm must be above 0, got {max_norm}")
    return max_norm * L2_NORMALIZE(rows, axis=tuple(range(1 - len(table.shape), 0)), min_norm=float(max_norm))
