"""Data-parallel training over MPI. A process that `mpiexec` did not start is rank 0 of 1, and needs no MPI.

So one script serves both ways:

    tw.distribute.initialize()
    tw.random.set_seed(tw.distribute.rank())  # So that dropout differs.
    tw.distribute.broadcast_variables(model.variables)
    for batch in batches:
        x, y = tw.distribute.shard(batch)
        with tw.GradientTape() as tape:
            loss = loss_of(y, model(x))
        gradients = tw.distribute.average_gradients(tape.gradient(loss, weights), weight=len(x))
        optimizer.apply_gradients(zip(gradients, weights))

The ops work in `tw.function` and in async executors. Every rank must run the same ones in the same order. Call
`initialize()` first: under MPICH, a rank that calls `sys.exit` before it has joined leaves the others waiting.

A launcher is noticed by `PMI_SIZE`, `OMPI_COMM_WORLD_SIZE` or `PMIX_RANK`. The kernels' threads and BLAS's are
limited to each rank's share of the host's cores, unless `OPENBLAS_NUM_THREADS`, `OMP_NUM_THREADS`,
`MKL_NUM_THREADS` or `BLIS_NUM_THREADS` is set. Under a trainer, each rank counts the examples and the accuracy of
its own shard, while the loss and the gradient norm are the whole batch's.

In the metrics, the ops are `CollectiveWeightedMean`, `CollectiveReduceV2`, `CollectiveBcast` and
`CollectiveBarrier`.
"""

from .agreement import together
from .collectives import all_reduce, average_gradients, barrier, broadcast, broadcast_variables
from .ranks import initialize, local_rank, local_size, rank, shard, size

__all__ = [
    "all_reduce", "average_gradients", "barrier", "broadcast", "broadcast_variables", "initialize", "local_rank",
    "local_size", "rank", "shard", "size", "together",
]  # fmt: skip
