"""Divides a run's time among its phases."""

import time

from ..phase_names import PAUSES, PHASES
from ._stopwatch import Stopwatch


class PhaseClock(Stopwatch):
    """The loop writes and a collection reads, without a lock."""

    def __init__(self) -> None:
        super().__init__(PHASES, PAUSES)

    def reset(self) -> None:
        super().reset()
        self.reported = dict.fromkeys(PHASES, 0.0)

    def closed_time(self) -> float:
        """The seconds in all phases, without the stay in the open one."""
        return self.time_in(PHASES)

    def take_report(self) -> dict[str, float]:
        """The seconds to add to each phase's counter. Together they are the time since the last report.

        A counter cannot give back time that was moved after it was reported. Such a phase gets nothing until
        it has caught up, and meanwhile the others share the time that does pass.
        """
        (phase, since), totals = self.open, self.totals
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
