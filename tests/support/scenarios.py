"""Lets many tests share one MPI job, since starting the ranks takes longer than any of them.

A scenario is a function of a test module whose name starts with `on_each_rank_`. Every rank runs each in order, in a
context of its own, and the tests judge what they returned.
"""

import pickle
import runpy
import sys
from pathlib import Path

PREFIX = "on_each_rank_"


def results_of(module_file, folder, ranks):
    """For each scenario's name without the prefix, a list of what each rank returned."""
    from .mpi import finished

    env = {"PYTHONPATH": str(Path(__file__).parents[1])}
    job = finished(folder, sys.executable, "-m", __name__, module_file, ranks=ranks, env=env)
    assert job.process.returncode == 0, job.stdout + job.stderr
    by_rank = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(ranks)]
    return {name: [results[name] for results in by_rank] for name in by_rank[0]}


def raised(call):
    """The class name and the message of what a call raises, or None."""
    try:
        call()
    except Exception as error:
        return type(error).__name__, str(error)
    return None


def _run(module_file):
    import tapewatch.runtime as tw
    from tapewatch.monitoring import CollectionRegistry

    rank, results = tw.distribute.rank(), {}
    for name, scenario in runpy.run_path(module_file).items():
        if name.startswith(PREFIX):
            with tw.Context(CollectionRegistry()):
                results[name.removeprefix(PREFIX)] = scenario(rank)
    Path(f"{rank}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _run(sys.argv[1])
