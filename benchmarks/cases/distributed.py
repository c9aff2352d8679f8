"""Two ranks against one, and what an all-reduce costs. Each measurement is an MPI job of its own."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ..harness import Benchmark, Contender, Measure
from ..workloads import batch_of

BATCH, STEPS, CLASSES = 128, 60, 10
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
ONE_HOST = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "HYDRA_IFACE": "lo"}
GRADIENTS = {
    "1 float": [(1,)],
    "the CNN's gradients, 20,490 floats": [(3, 3, 1, 16), (16,), (3, 3, 16, 32), (32,), (1568, 10), (10,)],
    "the MLP's gradients, 235,146 floats": [(784, 256), (256,), (256, 128), (128,), (128, 10), (10,)],
}


def seconds_each(work: Callable[[], object], runs: int) -> float:
    """A fixed number of runs, since every rank must make as many. The first tenth is a warm-up."""
    for _ in range(max(runs // 10, 1)):
        work()
    start = time.perf_counter()
    for _ in range(runs):
        work()
    return (time.perf_counter() - start) / runs


def train_cnn() -> float:
    """The Trainer's whole step at a global batch: loading, sharding, averaging and agreeing."""
    import tapewatch.runtime as tw

    examples = batch_of((BATCH * STEPS, 28, 28, 1), CLASSES)
    data = tw.training.Dataset.from_arrays(*examples, *examples)
    trainer = tw.training.Trainer(tw.training.cnn(data), tw.optimizers.Adam())
    return seconds_each(lambda: trainer.fit(data, 1, BATCH), 2) / STEPS


def average(name: str) -> float:
    import tapewatch.runtime as tw

    gradients = [tw.ones(shape) for shape in GRADIENTS[name]]
    return seconds_each(lambda: tw.distribute.average_gradients(gradients), 1000)


def bare_allreduce(name: str) -> float:
    from mpi4py import MPI

    fused = np.zeros(sum(int(np.prod(shape)) for shape in GRADIENTS[name]), np.float32)
    return seconds_each(lambda: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, fused), 1000)


def job(ranks: int, work: Callable[..., float], *arguments: str) -> Measure:
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", __name__, work.__name__, *arguments]

    def measure() -> float:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env={**os.environ, **ONE_THREAD, **ONE_HOST},
            check=True,
        )
        return max(map(float, done.stdout.split()))

    return measure


BENCHMARKS = [
    Benchmark(
        f"Step of the CNN on two ranks, global batch {BATCH}",
        Contender("two ranks, one thread each", partial(job, 2, train_cnn)),
        [Contender("one rank, one thread", partial(job, 1, train_cnn))],
        at_most=1 / 1.6,
        rounds=7,
    ),
    *(
        Benchmark(
            f"All-reduce of {name}, two ranks",
            Contender("average_gradients", partial(job, 2, average, name)),
            [Contender("mpi4py alone, on one buffer", partial(job, 2, bare_allreduce, name))],
            rounds=5,
        )
        for name in GRADIENTS
    ),
]

if __name__ == "__main__":
    os.write(
        1, f"{globals()[sys.argv[1]](*sys.argv[2:])}\n".encode()
    )  # One write, so that ranks cannot interleave.
