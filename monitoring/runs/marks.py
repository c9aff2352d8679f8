"""When a run's steps ended. Metrics are read about once a second, which says too little about a short run."""

import time
from collections.abc import Iterable
from typing import NamedTuple

MAX_MARKS = 512


class Mark(NamedTuple):
    """The end of a step."""

    steps: int
    seconds: float
    paused: float
    """The time in evaluations and checkpoints so far."""
    loss: float | None


class StepMarks:
    """Keeps a mark for every `stride`-th step, and doubles the stride whenever it has too many."""

    def __init__(self) -> None:
        self.stride = 1
        self.marks: list[Mark] = []
        self.origin = time.time() - time.perf_counter()
        """The Unix time at which a mark's seconds were 0."""

    def add(self, mark: Mark) -> None:
        self.marks.append(mark)
        if len(self.marks) > MAX_MARKS:
            self.stride *= 2
            self.marks = [mark for mark in self.marks if not mark.steps % self.stride]


def in_unix_time(origin: float, marks: Iterable[Mark]) -> list[Mark]:
    return [Mark(steps, origin + seconds, paused, loss) for steps, seconds, paused, loss in marks]
