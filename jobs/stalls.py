"""Notices that a rank has stopped taking steps."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from ..monitoring import CollectionRegistry, catalogue
from ..monitoring.processes.merge import Merge
from ..monitoring.processes.receiver import Process

_STARTING = "starting"
"""Stands in for a rank before any has taken a step."""
_LONGEST_PAUSE = 10
"""How long an evaluation or a checkpoint may take before stacks are printed, in multiples of the limit."""


class _Idleness:
    """For how long each rank's mark of progress, such as its count of steps, has stayed the same."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._marks: dict[Hashable, tuple[object, float]] = {}
        self.too_long = False

    def advance(self, marks: Mapping[Hashable, object], seconds: float) -> bool:
        """Says whether the limit has just been passed."""
        earlier, self._marks = self._marks, {}
        for key, mark in marks.items():
            is_same = key in earlier and earlier[key][0] == mark
            self._marks[key] = mark, earlier[key][1] + seconds if is_same else 0.0
        was, self.too_long = self.too_long, any(idle >= self._limit for _, idle in self._marks.values())
        return self.too_long and not was


class Stalls:
    """With `from_the_start`, the wait for a job's first step can be a stall too."""

    def __init__(self, registry: CollectionRegistry, limit: float, from_the_start: bool) -> None:
        self._limit, self._from_the_start = limit, from_the_start
        self._count = catalogue.RUN_STALLS.on(registry).get_cell()
        self.stalled = catalogue.RUN_STALLED.on(registry).get_cell()
        self._steps, self._progress = _Idleness(limit * _LONGEST_PAUSE), _Idleness(limit)

    def advance(self, merge: Merge, processes: Iterable[Process], seconds: float) -> float:
        """If stacks are due, gives the time that has passed without a step, and otherwise 0.

        An evaluation or a checkpoint counts as progress, and so is no stall. But only its stacks can tell
        whether one hangs, so those are due in the end all the same.
        """
        running = {rank for rank, _, value in merge.values(catalogue.TRAIN_RUNNING.name) if value}
        steps = _marks(merge, running, catalogue.TRAIN_STEPS.name)
        progress = _marks(merge, running, catalogue.TRAIN_LAST_PROGRESS.name)
        if self._from_the_start and not running:
            have_trained = [catalogue.TRAIN_RUNNING.name in process.cells for process in processes]
            if have_trained and not any(have_trained):
                steps = progress = {_STARTING: None}
        has_stalled, pause_is_long = (
            self._progress.advance(progress, seconds),
            self._steps.advance(steps, seconds),
        )
        self._count.increase_by(has_stalled)
        self.stalled.set(self._progress.too_long)
        if pause_is_long and not self._progress.too_long:
            return self._limit * _LONGEST_PAUSE
        return self._limit if has_stalled else 0


def _marks(merge: Merge, ranks: set[int | None], name: str) -> dict[Hashable, object]:
    values = defaultdict(list)
    for rank, _, value in merge.values(name):
        values[rank].append(value)
    return {rank: values[rank] for rank in ranks}
