"""Ctrl-C, SIGTERM and a closed terminal, as requests to finish in good order."""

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
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` asks that the run go on.
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *exc_info: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def listen_again(self) -> None:
        """Forgets a signal that has been acted on, so that the next is a first one too."""
        self.received = None
        for number in self._previous:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._handle)

    def wait(self, seconds: float) -> bool:
        """Sleeps until the time is up or a signal comes, and says whether one has."""
        deadline = time.monotonic() + seconds
        while self.received is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))
        return self.received is not None

    def _handle(self, number: int, frame: object) -> None:
        self.received = signal.Signals(number)
        for each in self._previous:
            # A terminal that closes may send two hang-ups: the shell's and the kernel's.
            signal.signal(each, signal.SIG_IGN if each == signal.SIGHUP else signal.SIG_DFL)
        self._on_signal()
