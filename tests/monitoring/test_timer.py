import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tapewatch import monitoring as m


class Laps(list):
    """Stands where a counter's cell would, to show how many times a timer added to it."""

    increase_by = list.append


def section(laps):
    return m.MonitoredTimer(laps, "load", avoid_repetitive_counting=True)


def test_a_section_in_one_thread_does_not_hide_another_threads():
    def work(laps):
        with section(laps):
            pass

    outer, other = Laps(), Laps()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with section(outer):
            pool.submit(work, other).result()
    assert (len(outer), len(other), m.MonitoredTimerSections) == (1, 1, [])


def test_a_task_that_outlives_a_section_is_timed():
    laps = Laps()

    async def later():
        with section(laps):
            pass

    async def main():
        with section(Laps()):
            task = asyncio.create_task(later())
        await task

    asyncio.run(main())
    assert len(laps) == 1


def test_a_generator_may_leave_its_block_in_another_thread():
    laps = Laps()

    def stream():
        with section(laps):
            yield

    items = stream()
    next(items)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, items).result()
    with section(laps):
        pass
    assert (len(laps), m.MonitoredTimerSections) == (2, [])


def test_a_coroutine_is_timed_when_it_ends():
    laps = Laps()

    @m.monitored_timer(laps)
    async def fetch():
        await asyncio.sleep(0)
        return len(laps)

    assert (asyncio.run(fetch()), len(laps)) == (0, 1)


def test_each_level_of_a_recursion_is_timed_from_its_own_start():
    laps = Laps()

    @m.monitored_timer(laps)
    def descend(depth):
        return depth and descend(depth - 1)

    descend(3)
    assert len(laps) == 4
    assert laps == sorted(laps)


def test_a_metric_in_place_of_its_cell_is_refused(registry):
    with pytest.raises(TypeError, match=r"from get_cell\(\)"):
        m.MonitoredTimer(m.Counter("/t", "", registry=registry))
