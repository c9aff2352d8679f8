import pytest

from tapewatch.monitoring import ranks

TORCHRUN = {"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}
MPICH = {"PMI_RANK": "3", "MPI_LOCALRANKID": "0", "PMI_SIZE": "4"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_SIZE": "6"}


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, (None, None, None, 1)),
        (TORCHRUN, (5, 1, 8, 1)),
        (MPICH, (3, 0, 4, 4)),
        (OPEN_MPI, (2, 2, 6, 6)),
        ({"PMIX_RANK": "7"}, (7, None, None, None)),
        (MPICH | TORCHRUN, (5, 1, 8, 4)),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2"}, (1, 1, 2, 1)),
        ({"RANK": "captain", "LOCAL_RANK": "-1", "WORLD_SIZE": "9" * 5000}, (None, None, None, 1)),
    ],
)
def test_each_launchers_variables(environ, expected):
    readers = (ranks.rank, ranks.local_rank, ranks.world_size, ranks.mpi_size)
    assert tuple(read(environ) for read in readers) == expected


def test_the_runtime_says_once_that_it_works_alone_under_torchrun(run_python):
    printed = run_python(f"""
        import logging, os, sys
        os.environ.update({TORCHRUN})
        logging.basicConfig(stream=sys.stdout)
        from tapewatch.runtime import distribute
        assert (distribute.rank(), distribute.size()) == (0, 1)
    """)
    assert printed.count("rank 5 of 8") == 1
    assert "mpiexec" in printed
