"""The stages that work ahead on other threads."""

import collections
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...monitoring import catalogue
from ..core import scopes
from .measuring import Element, Pass

THREAD_NAME = "tapewatch-data"
_TRIAL_CALLS = 8
_WORTH_A_THREAD = 1e-3
"""Seconds for one call. Below that, handing the GIL back and forth costs more than threads gain."""


def prefetched(
    run: Pass, stage: str, start: Callable[[Pass], Iterator[Element]], capacity: int
) -> Iterator[Element]:
    # SimpleQueue is safe in a finalizer, which the collector may run in the middle of any code of either thread.
    ready: queue.SimpleQueue[Element | BaseException | None] = queue.SimpleQueue()
    taken: queue.SimpleQueue[None] = queue.SimpleQueue()
    wanted = True

    def produce(run: Pass) -> None:
        try:
            with scopes.using(run.scope):
                items = start(run)
                for made in itertools.count():
                    if made >= capacity:
                        taken.get()
                    if not wanted or (item := next(items, None)) is None:
                        break
                    ready.put(item)
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def stop() -> None:
        nonlocal wanted
        wanted = False
        taken.put(None)

    fill = catalogue.DATA_PREFETCH_FILL.on(run.registry).get_cell(stage)
    run.stops.add(stop)
    try:
        threading.Thread(
            target=produce, args=(run.for_another_thread(),), name=THREAD_NAME, daemon=True
        ).start()
        while True:
            fill.add(min(ready.qsize() / capacity, 1.0))
            began = time.perf_counter()
            item = ready.get()
            run.booked += time.perf_counter() - began  # The stages before this one are to blame for the wait.
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            taken.put(None)
            yield item
    finally:
        stop()
        run.stops.discard(stop)


def mapped_in_parallel(
    run: Pass, function: Callable[[Element], Element], items: Iterator[Element], calls: int
) -> Iterator[Element]:
    """Results keep the order of the elements, and so do errors."""

    def call(item: Element) -> Element:
        with scopes.using(run.scope):
            return function(item)

    def submitted() -> Iterator[Future[Element]]:
        try:
            for item in items:
                yield pool.submit(call, item)
        except Exception as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            yield failed

    def stop() -> None:
        pool.shutdown(wait=False, cancel_futures=True)

    pool = ThreadPoolExecutor(calls, THREAD_NAME)
    run.stops.add(stop)
    try:
        futures = submitted()
        window = collections.deque(itertools.islice(futures, calls))
        while window:
            result = window.popleft().result()
            window.extend(itertools.islice(futures, 1))
            yield result
    finally:
        stop()
        run.stops.discard(stop)


def mapped_autotuned(
    run: Pass, function: Callable[[Element], Element], items: Iterator[Element]
) -> Iterator[Element]:
    """On this thread if the first calls prove quick, and else on one for each core."""
    quickest = float("inf")
    for item in itertools.islice(items, _TRIAL_CALLS):
        began = time.perf_counter()
        result = function(item)
        quickest = min(quickest, time.perf_counter() - began)
        yield result
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    yield from (
        map(function, items)
        if quickest < _WORTH_A_THREAD
        else mapped_in_parallel(run, function, items, cores)
    )
