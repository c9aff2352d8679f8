"""How far a run has come, and how fast it goes."""

from typing import NamedTuple

_WINDOW = 300.0
"""The pace is that of the latest one to two of these spans, in seconds."""

StepEnd = tuple[int, float, float]
"""At the end of a step: the steps completed so far, the moment, and the time spent in pauses so far."""


class Pace(NamedTuple):
    """Seconds from the end of one step to the end of the next."""

    overall: float
    without_pauses: float


class Progress:
    """One monitor's steps and plan. A step only stores `latest`; the rest is worked out for a collection."""

    def __init__(self) -> None:
        self.latest: StepEnd = (0, 0.0, 0.0)
        self.offset = 0
        """The run's current step, less the steps that this monitor has seen."""
        self.furthest = 0
        """Steps up to this one were done before, by an attempt whose work was lost."""
        self.planned: int | None = None
        self.step_flops: float | None = None
        self.peak_flops: float | None = None
        self.forget_pace()

    @property
    def step(self) -> int:
        return self.offset + self.latest[0]

    def forget_pace(self) -> None:
        """The next step is the first to measure from. Its own time, with any warm-up in it, is left out."""
        self.baselines: tuple[StepEnd, StepEnd] | None = None

    def pace(self) -> Pace | None:
        if (baselines := self.baselines) is None:
            return None
        latest, (older, newer) = self.latest, baselines
        if latest[1] - newer[1] > _WINDOW:
            self.baselines = older, newer = newer, latest
        steps, seconds, paused = (now - then for now, then in zip(latest, older, strict=True))
        return Pace(seconds / steps, (seconds - paused) / steps) if steps > 0 else None

    def share_done(self) -> float | None:
        return min(self.step / self.planned, 1.0) if self.planned else None

    def time_left(self) -> float | None:
        if self.planned is None:
            return None
        if self.step >= self.planned:
            return 0.0
        pace = self.pace()
        return None if pace is None else (self.planned - self.step) * pace.overall

    def flop_utilization(self) -> float | None:
        pace = self.pace()
        if self.step_flops is None or self.peak_flops is None or pace is None or pace.without_pauses <= 0:
            return None
        return self.step_flops / pace.without_pauses / self.peak_flops
