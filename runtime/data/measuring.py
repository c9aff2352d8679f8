"""One pass over a data set: its metrics, its faults and its threads."""

import copy
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from ...monitoring import catalogue
from ..core._dispatch import current_scope
from ..core.opdef import Array
from ..errors import code_of
from ..execution.fault_set import poisoned

Element: TypeAlias = tuple[Array, ...]
"""The leaves of an element, in the order of its spec."""

ROWS_AT_ONCE = 256
"""Row numbers are measured in runs of this many, as timing one would take longer than shuffling it."""


class Pass:
    """What the stages that one thread runs for one iterator share."""

    def __init__(self, feeds: Mapping[object, Array]) -> None:
        self.feeds = feeds
        # No tape, trace or executor of the loop that happens to ask for an element has a part in making it.
        self.scope = current_scope().replace(
            link=None, tracer=None, executor=None, cancellation=(), cursor=None, training=False, blocks=()
        )
        self.registry, self._faults = self.scope.context.registry, self.scope.context._faults
        self.by_row_number = not self._faults.at("data")
        """Whether stages that only choose and order may pass on row numbers. A fault needs the values."""
        self.booked = 0.0
        """The seconds that have been given to stages so far.

        A stage waits for the stages before it, so its own time is what it took, less the growth of this meanwhile.
        """
        self.stops: set[Callable[[], None]] = set()
        """For each stage that has threads now, what ends them."""
        self._counted: set[int] = set()

    def for_another_thread(self) -> "Pass":
        return copy.copy(self)

    def close(self) -> None:
        for stop in self.stops.copy():
            stop()

    def elements(self, stage: str, items: Iterator[Element]) -> Iterator[Element]:
        return self._measured(stage, items, False)

    def row_numbers(self, stage: str, items: Iterator[int]) -> Iterator[int]:
        runs = iter(lambda: list(itertools.islice(items, ROWS_AT_ONCE)), [])
        return itertools.chain.from_iterable(self._measured(stage, runs, True))

    def _measured(self, stage: str, items: Iterator[Any], in_runs: bool) -> Iterator[Any]:
        count = catalogue.DATA_ELEMENTS.on(self.registry).get_cell(stage).increase_by
        book = catalogue.DATA_STAGE_TIME.on(self.registry).get_cell(stage).increase_by
        faults, now = self._faults, time.perf_counter
        while True:
            start, booked = now(), self.booked
            try:
                item = next(items, None)
                if faults.active and item is not None:
                    for injection in faults.choose("data", [stage]):
                        injection.before()
                        item = item if in_runs else tuple(injection.after(item, poisoned))
            except Exception as error:
                if id(error) not in self._counted:
                    self._counted.add(id(error))
                    errors = catalogue.DATA_ERRORS.on(self.registry)
                    errors.get_cell(stage, code_of(error).name).increase_by(1)
                    error.add_note(f"In the stage {stage} of a data set")
                raise
            finally:
                took = now() - start
                book(max(took - (self.booked - booked), 0.0))
                self.booked = booked + took
            if item is None:
                return
            count(len(item) if in_runs else 1)
            yield item
