"""Finds out whether an MPI launcher started this process, and if so joins its job."""

import importlib
import logging
import os
import signal
import stat
import sys
import time
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from types import TracebackType
from typing import Any

from ...monitoring import ranks
from ..backends.cpu.native import _threads
from ..errors import FailedPreconditionError

_log = logging.getLogger("tapewatch")
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")


def warn_of_another_launcher() -> None:
    """For a process that MPI did not start, and so has no peers however many were started with it."""
    if (size := ranks.world_size() or 1) > 1 and ranks.rank() is not None:
        _log.warning(
            "This process is rank %d of %d by its launcher's variables, but tapewatch's runtime connects ranks only "
            "through MPI, so it works alone. To train one model together, start the job with mpiexec.",
            ranks.rank(),
            size,
        )


def join() -> Any:
    """Starts MPI, and gives its module."""
    _require("threadpoolctl")
    mpi = _require("mpi4py.MPI")
    if (promised := ranks.mpi_size()) not in (None, mpi.COMM_WORLD.size):
        raise FailedPreconditionError(
            f"the launcher started {promised} ranks, but MPI connects {mpi.COMM_WORLD.size}. "
            f"Use the mpiexec of the MPI that mpi4py loads, which is {mpi.get_vendor()[0]}"
        )
    return mpi


def guard_the_start() -> None:
    """Makes an exception end the job even before this rank has joined it.

    MPICH's launcher takes such an exit for a program that needs no MPI, and leaves the other ranks waiting to
    join. It does end the job when a rank dies of a signal.
    """
    try:
        # A rank's children inherit its variables, but not its line to the launcher.
        if ranks.mpi_size() == 1 or not stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode):
            return
    except (KeyError, ValueError, OSError):
        return
    previous, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous(kind, error, trace)
        if os.getpid() == pid and sys.excepthook is hook:
            say_last_words(f"rank {ranks.rank()} raised {kind.__name__} before it joined")
            signal.raise_signal(signal.SIGKILL)

    sys.excepthook = hook


def say_last_words(reason: str) -> None:
    with suppress(OSError, ValueError, KeyboardInterrupt):
        sys.stderr.write(f"tapewatch: ending the job, as {reason}\n")
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(0.5)  # A launcher drops the output that it has not yet passed on.


def divide_threads(host: Any) -> None:
    """Limits BLAS to this rank's share of the cores, unless the user has chosen. `host` holds the host's ranks."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    share = share_of_cores(cores, host.allgather(cores))
    if not any(os.environ.get(variable) for variable in _THREAD_VARIABLES):
        _threads.set_count(min(share, _threads.count()))
        for pool in _require("threadpoolctl").ThreadpoolController().select(user_api="blas").lib_controllers:
            pool.set_num_threads(min(share, pool.num_threads))


def share_of_cores(own: Set[int], everyones: Sequence[Set[int]]) -> int:
    """A launcher may have bound each rank to cores of its own, which then need no dividing."""
    users = Counter(core for cores in everyones for core in cores)
    return max(1, int(round(sum(1 / users[core] for core in own), 6)))


def _require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f'{module.partition(".")[0]} is missing. In a clone of tapewatch, run: pip install ".[mpi]"'
        cause: Exception = error
    except RuntimeError as error:  # mpi4py found no library to load.
        remedy = "mpi4py cannot load an MPI library. Install your cluster's, or: pip install mpich"
        cause = error
    raise FailedPreconditionError(f"an MPI launcher started this process, but {remedy}") from cause
