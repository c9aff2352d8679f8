"""Timers that add elapsed microseconds to a counter, as TensorFlow's do."""

import functools
import inspect
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, Self, TypeVar, cast

from ._cells import CounterCell

P = ParamSpec("P")
R = TypeVar("R")

MonitoredTimerSections: list[str] = []
"""The named sections that are being timed now, in any thread."""

# The open timers of this thread or task, innermost last, each with its start. A timer that is being
# skipped has none. Sections are looked up here, so that one thread's section never hides another's.
_open: ContextVar[tuple[tuple["MonitoredTimer", int | None], ...]] = ContextVar("timers", default=())


class MonitoredTimer:
    """Adds the whole microseconds that its block takes to a counter's cell, also when the block raises.

    With `avoid_repetitive_counting`, a block inside another of the same section name adds nothing.
    """

    def __init__(
        self,
        cell: CounterCell,
        monitored_section_name: str | None = None,
        avoid_repetitive_counting: bool = False,
    ) -> None:
        if not hasattr(cell, "increase_by"):
            raise TypeError(f"MonitoredTimer takes a counter's cell, from get_cell(); got {cell!r}")
        self.cell = cell
        self.monitored_section_name = monitored_section_name
        self._avoid_repetition = avoid_repetitive_counting

    def __enter__(self) -> Self:
        section, timers = self.monitored_section_name, _open.get()
        repeated = section and any(timer.monitored_section_name == section for timer, _ in timers)
        skipped = repeated and self._avoid_repetition
        if section and not skipped:
            MonitoredTimerSections.append(section)
        _open.set((*timers, (self, None if skipped else time.perf_counter_ns())))
        return self

    def __exit__(self, *exc_info: object) -> None:
        timers = list(_open.get())
        _, start = timers.pop(max(index for index, (timer, _) in enumerate(timers) if timer is self))
        _open.set(tuple(timers))
        if start is not None:
            self.cell.increase_by((time.perf_counter_ns() - start) // 1000)
            if self.monitored_section_name:
                MonitoredTimerSections.remove(self.monitored_section_name)


def monitored_timer(cell: CounterCell) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Times each call of a function, or each run of a coroutine function, into `cell`."""
    timer = MonitoredTimer(cell)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> R:
            with timer:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def timed_coroutine(*args: P.args, **kwargs: P.kwargs) -> Any:
            with timer:
                return await cast(Any, function(*args, **kwargs))

        return cast(Callable[P, R], timed_coroutine) if inspect.iscoroutinefunction(function) else timed

    return decorate
