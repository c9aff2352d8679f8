import multiprocessing
import os
import subprocess
import sys
import warnings

import pytest

from tapewatch.monitoring import Counter, DoubleGauge
from tapewatch.monitoring.testing import Metrics

FORK = multiprocessing.get_context("fork")
SCRIPT = "from tapewatch.monitoring import Counter; Counter('/child/n', 'N.').get_cell().increase_by(5)"


@pytest.fixture
def counter(registry):
    return Counter("/app/n", "N.", registry=registry)


def fork(target):
    child = FORK.Process(target=target)
    child.start()
    child.join()


def test_children_add_to_what_the_test_counted_before_and_after(counter, watched, registry):
    gauge = DoubleGauge("/app/g", "G.", registry=registry).get_cell()
    unused = Counter("/app/unused", "U.", registry=registry)
    counter.get_cell().increase_by(1000)
    with watched:
        counter.get_cell().increase_by(1)
        watched.include_children()
        gauge.set(1)
        fork(lambda: (counter.get_cell().increase_by(10), gauge.set(2)))
        later = watched.watch()
        counter.get_cell().increase_by(100)
        assert [watched.delta(counter), later.delta(counter), watched.total(counter)] == [111, 100, 1111]
    assert [watched.delta(counter), watched.value("/app/g"), watched.delta(unused)] == [111, 2, 0]


def test_a_reading_takes_in_a_child_that_is_still_running(counter, watched):
    ours, theirs = FORK.Pipe()

    def serve():
        while amount := theirs.recv():
            counter.get_cell().increase_by(amount)
            theirs.send(None)

    with watched.include_children():
        child = FORK.Process(target=serve, daemon=True)
        child.start()
        for total in range(1, 20):
            ours.send(1)
            ours.recv()
            assert watched.delta(counter) == total
        ours.send(0)
        child.join()


def test_a_new_interpreter_is_taken_in_and_the_environment_is_put_back():
    before = dict(os.environ)
    with Metrics().include_children() as metrics:
        subprocess.run([sys.executable, "-c", SCRIPT], check=True)
    assert metrics.delta("/child/n") == 5
    assert dict(os.environ) == before


def test_a_reading_that_leaves_out_a_child_warns_at_the_tests_line(counter, watched):
    with warnings.catch_warnings(action="error"):
        subprocess.run(["true"], check=True)
        watched.assert_delta(counter, 0)
    fork(lambda: counter.get_cell().increase_by(1))
    with pytest.warns(RuntimeWarning, match=r"include_children\(\)") as caught:
        watched.assert_delta(counter, 0)
    assert caught[0].filename == __file__


def test_the_fixture_takes_in_spawned_workers_and_warns_of_those_it_has_not(pytester):
    pytester.makepyfile(
        work="""
        from tapewatch.monitoring import Counter
        COUNTER = Counter("/app/n", "N.")
        def work(_):
            COUNTER.get_cell().increase_by(1)
        """,
        test_it="""
        import multiprocessing, subprocess, sys
        from work import COUNTER, work

        def spawn():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(work, range(7))
                pool.close()
                pool.join()

        def test_included(metrics):
            metrics.include_children()
            spawn()
            metrics.assert_delta(COUNTER, 7)

        def test_left_out(metrics):
            spawn()
            metrics.assert_delta(COUNTER, 0)

        def test_out_of_reach(metrics):
            metrics.include_children()
            subprocess.run([sys.executable, "-E", "-c", "pass"])
            metrics.assert_delta(COUNTER, 0)

        def test_no_child(metrics):
            metrics.assert_delta(COUNTER, 0)
        """,
    )
    result = pytester.runpytest_subprocess("-W", "error::RuntimeWarning")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(
        ["*RuntimeWarning: A child process ran*", "*RuntimeWarning: Child * sent no metrics*"]
    )
