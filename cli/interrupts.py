"""Ctrl-C and SIGTERM, as requests to finish in good order."""

import signal
import time
from collections.abc import Callable
from typing import Self


class Interrupts:
    """The first signal sets `received` and calls `on_signal`. A second ends the process at once."""

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.received: signal.Signals | None = None
        self._on_signal = on_signal

    def __enter__(self) -> Self:
        self._previous = {
            number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *exc_info: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def wait(self, seconds: float) -> None:
        """Sleeps until the time is up or a signal comes."""
        deadline = time.monotonic() + seconds
        while self.received is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))

    def _handle(self, number: int, frame: object) -> None:
        self.received = signal.Signals(number)
        for each in self._previous:
            signal.signal(each, signal.SIG_DFL)
        self._on_signal()
