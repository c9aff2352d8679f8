"""Data-parallel training over MPI. A process that `mpiexec` did not start is rank 0 of 1, and needs no MPI."""

from .agreement import together
from .collectives import all_reduce, average_gradients, barrier, broadcast, broadcast_variables
from .ranks import initialize, local_rank, local_size, rank, shard, size

__all__ = [
    "all_reduce", "average_gradients", "barrier", "broadcast", "broadcast_variables", "initialize", "local_rank",
    "local_size", "rank", "shard", "size", "together",
]  # fmt: skip
