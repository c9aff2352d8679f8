"""Timers that add elapsed microseconds to a counter, as TensorFlow's do."""

import functools
import inspect
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, Self, TypeVar, cast

from ._cells import CounterCell

P = ParamSpec("P")
R = TypeVar("R")

MonitoredTimerSections: list[str] = []
"""The named sections that are being timed now, in any thread."""


@dataclass(eq=False, slots=True)
class _Block:
    timer: "MonitoredTimer"
    start_ns: int | None  # None for a repetition that is being skipped.
    open: bool = True


# The blocks around this thread or task, innermost last. Sections are looked up here, so that one thread's
# section never hides another's. A task may outlive a block that it inherited, hence `open`.
_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("timed_blocks", default=())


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
        self._open: list[_Block] = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy adds to the same cell, and is inside none of the original's blocks."""
        return {**vars(self), "_open": []}

    def __enter__(self) -> Self:
        section, around = self.monitored_section_name, _open_blocks()
        repeated = section and any(block.timer.monitored_section_name == section for block in around)
        skipped = repeated and self._avoid_repetition
        if section and not skipped:
            MonitoredTimerSections.append(section)
        block = _Block(self, None if skipped else time.perf_counter_ns())
        self._open.append(block)
        _blocks.set((*around, block))
        return self

    def __exit__(self, *exc_info: object) -> None:
        # A generator can leave the block in another thread than the one in which it entered.
        block = ([block for block in _open_blocks() if block.timer is self] or self._open)[-1]
        block.open = False
        self._open.remove(block)
        _blocks.set(_open_blocks())
        if block.start_ns is not None:
            if self.monitored_section_name:
                MonitoredTimerSections.remove(self.monitored_section_name)
            self.cell.increase_by((time.perf_counter_ns() - block.start_ns) // 1000)


def _open_blocks() -> tuple[_Block, ...]:
    return tuple(block for block in _blocks.get() if block.open)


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
