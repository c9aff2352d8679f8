"""The phases of a loop that only dispatches its steps, and so may be ahead of the device."""

import threading

from ..phase_names import PAUSES
from ..training import TrainingMonitor


class DispatchPhases:
    """The run is in `step` for as long as any is unfinished. So `data` is only the wait that no step hides.

    The loop's thread tells of what begins, and other threads of what has ended.
    """

    def __init__(self, monitor: TrainingMonitor) -> None:
        self._timeline = monitor._timeline
        self._lock = threading.RLock()
        self._steps = self._compilations = 0
        self._waits_for_data = False
        self._timeline.follow_device = self._phase
        for name in ("step", "data"):  # So that the monitor does not book the durations a second time.
            monitor._note_phase(name)

    def change(self, steps: int = 0, compilations: int = 0) -> None:
        with self._lock:
            self._steps = max(self._steps + steps, 0)
            self._compilations = max(self._compilations + compilations, 0)
            self._update()

    def wait_for_data(self, is_waiting: bool) -> None:
        with self._lock:
            self._waits_for_data = is_waiting
            self._update()

    def _phase(self) -> str | None:
        if self._compilations:
            return "compile"
        return "step" if self._steps else "data" if self._waits_for_data else None

    def _update(self) -> None:
        timeline = self._timeline
        if timeline.idle_phase is not None:
            phase, current = self._phase() or timeline.idle_phase, timeline.clock.phase
            if current != phase and current not in PAUSES:
                timeline.clock.enter(phase)
