"""Threads, signal handlers, finalizers and forks."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tapewatch import monitoring as m

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and interval timers")


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_switches")
def test_threads_that_race_to_declare_and_create_lose_nothing(registry, watched):
    start = threading.Barrier(4)

    def work(_):
        start.wait()
        for index in range(50):
            counter = m.Counter(f"/race/c{index}", "", "key", max_cells=150, registry=registry)
            for key in range(200):
                counter.get_cell(str(key)).increase_by(1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for index in range(50):
        watched.assert_delta(f"/race/c{index}", 800)
        watched.assert_delta(f"/race/c{index}", 200, key="__overflow__")


@pytest.mark.usefixtures("frequent_switches")
def test_a_collection_never_sees_half_a_sample(registry):
    cell = m.Sampler("/s", m.ExponentialBuckets(0.1, 2, 8), "", registry=registry).get_cell()
    stop, counts = threading.Event(), []

    def add():
        added = 0
        while not stop.is_set():
            cell.add(1.0)
            added += 1
        return added

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(add) for _ in range(4)]
        try:
            while len(counts) < 1000 or counts[0] == counts[-1]:
                seen = registry.collect_metrics().point_set_map["/s"].points[0].value
                assert seen.sum == seen.num == sum(seen.bucket)
                counts.append(seen.num)
        finally:
            stop.set()
    assert cell.value().num == sum(writer.result() for writer in writers)


REENTRY = """
    import gc, itertools, signal
    from tapewatch import monitoring as m
    from tapewatch.monitoring.testing import Metrics

    counter = m.Counter("/c", "", "key", max_cells=500)
    sampler = m.Sampler("/s", m.ExplicitBuckets([1]), "", "key", max_cells=500)
    keys, interruptions = itertools.count(), []

    def work():
        key = str(next(keys))
        counter.get_cell(key).increase_by(1)
        sampler.get_cell(key).add(1)
        sampler.get_cell(key).add(float("nan"))
        m.Counter("/declared/n" + key, "").unregister()

    def interrupt():
        interruptions.append(work())
    {begin}
    while len(interruptions) < 300:
        {step}
        work()
        m.CollectionRegistry.default().collect_metrics(names=["/c"])
    {end}
    total, metrics = next(keys), Metrics()
    print([metrics.total(name) - total for name in ("/c", "/s", "/tapewatch/monitoring/dropped_samples")])
"""


@posix
def test_a_signal_handler_may_create_cells_while_the_main_thread_does(run_python):
    begin = """
    armed = True
    def handler(*_):
        interrupt()
        if armed:
            signal.setitimer(signal.ITIMER_REAL, 0.0002)
    signal.signal(signal.SIGALRM, handler)
    handler()
    """
    end = "armed = False; signal.setitimer(signal.ITIMER_REAL, 0)"
    assert run_python(REENTRY.format(begin=begin, step="", end=end)) == "[0, 0, 0]"


def test_a_finalizer_may_create_cells_while_the_main_thread_does(run_python):
    begin = """
    class Garbage:
        def __init__(self):
            self.cycle = self
        def __del__(self):
            interrupt()
    gc.freeze()
    """
    # Each threshold makes the collector strike at another allocation inside work().
    step = "gc.collect(); gc.set_threshold(2 + len(interruptions) % 20); Garbage()"
    assert run_python(REENTRY.format(begin=begin, step=step, end="gc.collect()")) == "[0, 0, 0]"


@posix
def test_a_forked_child_counts_from_zero_and_never_hangs(run_python):
    script = """
        import itertools, os, signal, sys, threading
        from tapewatch import monitoring as m

        counter = m.Counter("/c", "", "key", max_cells=100)
        sampler = m.Sampler("/s", m.ExplicitBuckets([1]), "")
        window, gauge = m.PercentileSampler("/w", ""), m.IntGauge("/g", "")
        kept = counter.get_cell("kept")
        kept.increase_by(5), sampler.get_cell().add(1), window.get_cell().add(1), gauge.get_cell().set(7)

        def points(name):
            return m.CollectionRegistry.default().collect_metrics().point_set_map[name].points

        def churn():
            for key in map(str, itertools.count()):
                counter.get_cell(key).increase_by(1)
                counter.remove_cell(key)
                m.Counter("/declared/n" + key, "").unregister()

        start = points("/c")[0].start_timestamp_nanos
        sys.setswitchinterval(1e-5)
        threading.Thread(target=churn, daemon=True).start()
        statuses = set()
        for _ in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                kept.increase_by(1), counter.get_cell("child").increase_by(1), m.Counter("/child", "")
                assert sum(point.value for point in points("/c")) == 2
                assert all(point.start_timestamp_nanos > start for point in points("/c"))
                assert points("/s")[0].value.bucket == [0, 0] and points("/w")[0].value.total_samples == 0
                assert points("/g")[0].value == 7
                os._exit(0)
            statuses.add(os.waitpid(child, 0)[1])
        print(statuses, kept.value())
    """
    assert run_python(script) == "{0} 5"


def test_importing_starts_no_thread_and_loads_nothing_heavy(run_python):
    script = """
        import sys, threading
        import tapewatch.monitoring.testing.plugin
        heavy = {"numpy", "prometheus_client", "opentelemetry", "urllib.request", "tapewatch.runtime"}
        print(heavy & sys.modules.keys(), threading.active_count())
    """
    assert run_python(script) == "set() 1"
