"""This process's place in a job, from the variables that its launcher sets."""

import os
from collections.abc import Mapping

# PyTorch's come first, because torchrun may itself be started by mpiexec or srun, once for each host.
_RANK = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK")
_LOCAL_RANK = ("LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK")
# MPICH, its relatives and Slurm set the first, and Open MPI the second.
_MPI_SIZE = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_MAX_DIGITS = 9


def rank(environ: Mapping[str, str] = os.environ) -> int | None:
    """None without a launcher. Lightning's sets no RANK, so its ranks go by their numbers on the host."""
    return _first_number(environ, *_RANK, "LOCAL_RANK")


def local_rank(environ: Mapping[str, str] = os.environ) -> int | None:
    return _first_number(environ, *_LOCAL_RANK)


def world_size(environ: Mapping[str, str] = os.environ) -> int | None:
    return _first_number(environ, "WORLD_SIZE", *_MPI_SIZE)


def mpi_size(environ: Mapping[str, str] = os.environ) -> int | None:
    """How many ranks MPI should connect: 1 without an MPI launcher, None if only MPI can tell."""
    return _first_number(environ, *_MPI_SIZE) or (None if "PMIX_RANK" in environ else 1)


def _first_number(environ: Mapping[str, str], *names: str) -> int | None:
    for name in names:
        if (text := environ.get(name, "").strip()).isdecimal() and len(text) <= _MAX_DIGITS:
            return int(text)
    return None
