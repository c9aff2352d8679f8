import time

import pytest

from tapewatch.jobs.stacks import Stacks, describe
from tapewatch.jobs.stalls import Stalls
from tapewatch.monitoring import CollectionRegistry, catalogue
from tapewatch.monitoring.processes.merge import Merge
from tapewatch.monitoring.processes.receiver import Process

STEPS, RUNNING, PROGRESS = catalogue.TRAIN_STEPS, catalogue.TRAIN_RUNNING, catalogue.TRAIN_LAST_PROGRESS


class Job:
    def __init__(self, registry, from_the_start=False):
        self.merge, self.processes = Merge(label_ranks=True), [Process(1, 0, 0)]
        for builtin in (STEPS, RUNNING, PROGRESS):
            self.merge.declare(builtin.on(CollectionRegistry()).descriptor)
        self.stalls = Stalls(registry, 10, from_the_start)

    def set(self, builtin, rank, value):
        self.merge.set(builtin.name, rank, ("default",), value)

    def step(self, rank=0):
        self.merge.add(STEPS.name, rank, ("default",), 1)
        self.set(RUNNING, rank, True)
        self.set(PROGRESS, rank, time.perf_counter_ns())

    def wait(self, seconds, meanwhile=bool):
        """Gives how often stacks were due."""
        due = 0
        for _ in range(seconds):
            meanwhile()
            due += bool(self.stalls.advance(self.merge, self.processes, 1))
        return due


@pytest.fixture
def shown(watched):
    return lambda: (watched.value("/tapewatch/run/stalled"), watched.delta("/tapewatch/run/stalls"))


def test_each_stall_is_reported_once_and_a_step_ends_it(registry, shown):
    job = Job(registry)
    job.step()
    assert (job.wait(10), shown()) == (0, (False, 0))
    assert (job.wait(100), shown()) == (1, (True, 1))
    assert (job.wait(100, job.step), shown()) == (0, (False, 1))
    assert (job.wait(100), shown()) == (1, (True, 2))


def test_one_rank_can_stall_while_another_steps(registry, shown):
    job = Job(registry)
    job.step(rank=1)
    assert (job.wait(100, job.step), shown()) == (1, (True, 1))


def test_an_evaluation_is_no_stall_and_shows_its_stacks_only_after_ten_times_the_limit(registry, shown):
    job = Job(registry)
    job.step()

    def evaluate():
        job.set(PROGRESS, 0, time.perf_counter_ns())

    assert (job.wait(100, evaluate), job.wait(500, evaluate), shown()) == (0, 1, (False, 0))


def test_a_run_that_has_finished_is_not_stalled(registry, shown):
    job = Job(registry, from_the_start=True)
    job.step()
    job.set(RUNNING, 0, False)
    job.processes[0].cells[RUNNING.name] = {}
    assert (job.wait(100), shown()) == (0, (False, 0))


@pytest.mark.parametrize("from_the_start", [False, True])
def test_the_wait_for_the_first_step_counts_only_when_asked(registry, from_the_start):
    assert Job(registry, from_the_start).wait(100) == from_the_start


def test_like_stacks_are_grouped_with_ranks_before_workers():
    def stacks(pid, rank, frame, worker=False):
        return Stacks(Process(pid, 0, 0, rank=rank, worker=worker), (frame,), [], False)

    taken = [stacks(100 + rank, rank, "loads" if rank == 5 else "reduces") for rank in range(8)]
    taken += [stacks(1, None, "launches"), *(stacks(rank, rank // 2, "idles", True) for rank in range(4))]
    assert [line.strip() for line in describe(taken)] == [
        "rank 5, pid 105:", "loads", "ranks 0-4, 6-7:", "reduces", "process, pid 1:", "launches",
        "4 workers of ranks 0-1:", "idles",
    ]  # fmt: skip
