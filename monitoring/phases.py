"""Divides a run's time among its phases."""

import time

STEP_PARTS = ("forward", "backward", "optimizer")
WORK = (*STEP_PARTS, "step")
"""`step` is a training step whose parts are not told apart."""
PAUSES = frozenset({"evaluation", "checkpoint"})
"""Phases in which no step is expected."""
PHASES = ("startup", "data", *WORK, "compile", "evaluation", "checkpoint", "other")


class PhaseClock:
    """At each moment one phase is open, or None while the clock is stopped.

    The loop writes and a collection reads, without a lock. Each change is one statement that calls nothing, so
    neither another thread nor Ctrl-C can come between its stores.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.open: tuple[str | None, float] = (None, time.perf_counter())
        """The open phase, and when it was entered."""
        self.pause_ended: float | None = None
        self._totals: dict[str | None, float] = dict.fromkeys((None, *PHASES), 0.0)
        self.reported = dict.fromkeys(PHASES, 0.0)

    def enter(self, phase: str | None) -> str | None:
        """Returns the phase that was open."""
        now, totals = time.perf_counter(), self._totals
        previous, since = self.open
        self.open, totals[previous] = (phase, now), totals[previous] + (now - since)
        if previous in PAUSES:
            self.pause_ended = now
        return previous

    def move(self, seconds: float, source: str | None, target: str) -> None:
        """Books time to another phase than was open. From None, it adds time that passed before the start."""
        if source != target:
            totals = self._totals
            totals[source], totals[target] = totals[source] - seconds, totals[target] + seconds

    def closed_time(self) -> float:
        """The seconds in all phases, without the stay in the open one."""
        return sum(self._totals[name] for name in PHASES)

    def paused_time(self) -> float:
        totals, (phase, since) = self._totals, self.open
        closed = totals["evaluation"] + totals["checkpoint"]
        return closed + (time.perf_counter() - since) if phase in PAUSES else closed

    def take_report(self) -> dict[str, float]:
        """The seconds to add to each phase's counter. Together they are the time since the last report.

        A counter cannot give back time that was moved after it was reported. Such a phase gets nothing until
        it has caught up, and meanwhile the others share the time that does pass.
        """
        (phase, since), totals = self.open, {**self._totals}
        totals[phase] += time.perf_counter() - since
        owed = {name: totals[name] - self.reported[name] for name in PHASES}
        due = {name: seconds for name, seconds in owed.items() if seconds > 0}
        if (elapsed := sum(owed.values())) <= 0:
            return {}
        share = elapsed / sum(due.values())
        report = {name: seconds * share for name, seconds in due.items()}
        for name, seconds in report.items():
            self.reported[name] += seconds
        return report
