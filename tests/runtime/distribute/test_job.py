"""How a job starts, and how it ends when a rank does."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw
from support import mpi
from support.programs import eventually
from support.prometheus import fetch
from tapewatch.runtime.distribute.launch import share_of_cores

LOOP = """
import os, signal, sys, time
open(f"{os.getpid()}.pid", "w").close()
for step in range(10**9):
    if dist.rank() == 1 and step == 3:
        %s
    dist.all_reduce(1.0)
"""


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        ("raise ValueError('no good')", "ending the job, as rank 1 of 2 raised ValueError: no good"),
        ("sys.exit(3)", "rank 1 has exited, and the job cannot go on without it"),
        ("break", "UnavailableError: CollectiveReduceV2: rank 1 has exited"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "Killed (signal 9)"),
    ],
)
def test_a_rank_that_ends_ends_the_job_with_a_message(tmp_path, ending, says):
    job = mpi.finished(tmp_path, *mpi.script(tmp_path, LOOP % ending))
    assert job.process.returncode != 0
    assert says in job.stderr + job.stdout
    pids = [path.stem for path in tmp_path.glob("*.pid")]
    assert len(pids) == 2
    eventually(lambda: all(map(is_gone, pids)), lambda: "a rank lives on")


def test_a_rank_that_raises_before_it_joins_ends_the_job_too(tmp_path):
    text = "import os\nassert os.environ['PMI_RANK'] == '0', 'no data'\ndist.barrier()"
    job = mpi.finished(tmp_path, *mpi.script(tmp_path, text))
    assert job.process.returncode != 0
    assert "AssertionError: no data" in job.stderr
    assert "rank 1 raised AssertionError before it joined" in job.stderr


def test_a_lost_peer_is_counted_as_unavailable_and_leaves_time_to_save(tmp_path):
    text = """
        from tapewatch.monitoring import catalogue
        if dist.rank() == 0:
            for _ in range(2):
                try:
                    dist.barrier()
                except tw.errors.UnavailableError:
                    pass
            print(catalogue.OP_ERRORS.on().get_cell("CollectiveBarrier", "CPU:0", "UNAVAILABLE").value())
    """
    job = mpi.finished(tmp_path, *mpi.script(tmp_path, text))
    assert (job.process.returncode, job.stdout, job.stderr) == (0, "2\n", "")


def test_a_rank_that_waits_answers_scrapes_and_ctrl_c(tmp_path):
    text = """
        import os, sys, time
        from tapewatch import exporters
        dist.barrier()
        if dist.rank() == 1:
            time.sleep(600)
        with exporters.serve_prometheus(0) as server:
            print("waiting", os.getpid(), server.url, file=sys.stderr, flush=True)
            dist.all_reduce(1.0)
    """
    with mpi.started(tmp_path, *mpi.script(tmp_path, text)) as job:
        pid, url = job.wait_for(r"waiting (\d+) (\S+)\n").groups()
        # The series appears as the collective begins.
        job.wait_until(
            lambda: 'tapewatch_collective_wait_seconds_count{collective="all_reduce"} 0' in fetch(url)
        )
        time.sleep(0.2)
        assert 'tapewatch_collective_wait_seconds_count{collective="barrier"} 1' in fetch(url)
        os.kill(int(pid), 2)
        assert job.wait() != 0
    assert "ending the job, as rank 0 of 2 raised KeyboardInterrupt\n" in job.stderr


@pytest.mark.parametrize("chosen", [None, "2"])
def test_ranks_divide_the_blas_threads_unless_the_user_chose(tmp_path, chosen):
    text = """
        import threadpoolctl
        def threads():
            return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        before = threads()
        if dist.rank() == 1:
            print(before, threads())
    """
    env = {"OPENBLAS_NUM_THREADS": chosen, "OMP_NUM_THREADS": None, "MKL_NUM_THREADS": None}
    before, after = map(int, mpi.finished(tmp_path, *mpi.script(tmp_path, text), env=env).stdout.split())
    assert after == (before if chosen else min(before, max(1, len(os.sched_getaffinity(0)) // 2)))


@pytest.mark.parametrize(
    ("everyones", "share"),
    [
        ([range(16)] * 4, 4),
        ([range(8), range(8, 16)], 8),
        ([range(2)] * 5, 1),
        ([range(18)] * 6, 3),
        ([range(7)] * 2, 3),
    ],
)
def test_a_core_is_shared_among_the_ranks_that_may_run_on_it(everyones, share):
    assert share_of_cores(set(everyones[0]), [set(cores) for cores in everyones]) == share


def test_without_a_launcher_a_process_is_alone_and_never_imports_mpi(run_python):
    text = """
        import sys
        import tapewatch.runtime as tw
        with tw.distribute.together():
            total = float(tw.distribute.all_reduce(2.0))
        print(tw.distribute.rank(), tw.distribute.size(), total, {"mpi4py", "threadpoolctl"} & set(sys.modules))
    """
    assert run_python(text) == "0 1 2.0 set()"


@pytest.mark.parametrize(
    ("hidden", "says"),
    [
        ("mpi4py", 'mpi4py is missing. In a clone of tapewatch, run: pip install ".[mpi]"'),
        ("threadpoolctl", 'threadpoolctl is missing. In a clone of tapewatch, run: pip install ".[mpi]"'),
        ("nothing", "the launcher started 2 ranks, but MPI connects 1"),
    ],
)
def test_a_launched_process_that_cannot_reach_its_peers_refuses_to_go_on_alone(run_python, hidden, says):
    text = f"""
        import os, sys
        os.environ.update({mpi.LOCAL}, OMPI_COMM_WORLD_SIZE="2")
        sys.modules[{hidden!r}] = None
        import tapewatch.runtime as tw
        try:
            tw.distribute.size()
        except tw.errors.FailedPreconditionError as error:
            print(error)
    """
    assert says in run_python(text)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: tw.distribute.shard((np.ones(3), np.ones(4))), "equally many rows, got [3, 4]"),
        (lambda: tw.distribute.shard([1, 2]), "tensors and arrays that have rows, got 1"),
        (lambda: tw.distribute.shard(tw.constant(1)), "tensors and arrays that have rows"),
        (lambda: tw.distribute.broadcast_variables([tw.ones([1])]), "takes variables"),
        (tw.function(lambda: tw.distribute.together().__enter__()), "cannot be traced"),
    ],
)
def test_misuse_is_explained(call, says):
    with pytest.raises(tw.errors.OpError) as raised:
        call()
    assert says in str(raised.value)
