"""Passes signals on to the job, but only those that have not reached it already.

The job shares the supervisor's process group, so that the terminal and job control work as they would without
it. Ctrl-C and `kill -- -GROUP` therefore reach both, and the kernel does not say which kind a signal was. A
witness tells: a small process in the same group, which gets only the signals that were sent to all.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import Self

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
STOPPING = PASSED_ON[:4]

_SPREAD = 0.05
"""Schedulers and `timeout` signal a job's processes one after another, within about this many seconds."""

_AT_ONCE = 10
"""The most signals that one call handles, so that a flood of them cannot hold up the supervisor."""

_WITNESS = """
import posix, _signal as signal
while posix.read(0, 1):
    posix.write(1, bytes([0, *(signal.sigwait([number]) for number in signal.sigpending())]))
"""


class Signals:
    """While open, signals only make `descriptor` readable. A child that ends does so too."""

    def __enter__(self) -> Self:
        self.descriptor, self._wakeup = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._wakeup, False)
        self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        # What `nohup` has the supervisor ignore, the job must inherit as ignored.
        caught = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
        self._earlier = {
            number: signal.signal(number, lambda *_: None) for number in (*caught, signal.SIGCHLD)
        }
        (questions, self._ask), (self._answers, answers) = os.pipe(), os.pipe()
        self.witness = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, questions, 0), (os.POSIX_SPAWN_DUP2, answers, 1)],
            setsigmask=PASSED_ON,
        )
        os.close(questions)
        os.close(answers)
        return self

    def __exit__(self, *exc_info: object) -> None:
        with suppress(ChildProcessError):
            if not os.waitpid(self.witness, os.WNOHANG)[0]:
                os.kill(self.witness, signal.SIGKILL)
                os.waitpid(self.witness, 0)
        signal.set_wakeup_fd(self._earlier_wakeup)
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        for descriptor in (self.descriptor, self._wakeup, self._ask, self._answers):
            os.close(descriptor)

    def take(self) -> list[int]:
        """The signals that have come since the last call."""
        try:
            return [number for number in os.read(self.descriptor, 4096) if number in PASSED_ON]
        except BlockingIOError:
            return []

    def pass_on(self, job: int) -> list[int]:
        """Takes the signals that have come, and sees that the job, which must not have been reaped, has each."""
        received: list[int] = []
        witnessed = b""
        # The witness reports each signal only once, so one that comes during the wait is handled in this call.
        while len(received) < _AT_ONCE and (more := self.take()):
            received += more
            time.sleep(_SPREAD)
            witnessed += self._witnessed()
        if received:
            with suppress(ProcessLookupError, PermissionError):
                in_our_group = os.getpgid(job) == os.getpgrp()
                for number in received:
                    if not (in_our_group and number in witnessed):
                        os.kill(job, number)
        return received

    def wait(self, seconds: float) -> bool:
        """Sleeps, unless a signal asks to stop. Says whether one did."""
        deadline = time.monotonic() + seconds
        while not any(number in STOPPING for number in self.take()):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            _readable(self.descriptor, min(left, 3600))
        return True

    def _witnessed(self) -> bytes:
        with suppress(OSError):
            os.write(self._ask, b"?")
            if _readable(self._answers, 10):
                return os.read(self._answers, 4096)
        return b""  # Without a witness, a signal had better come twice than never.


def _readable(descriptor: int, timeout: float) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    return bool(waiting.poll(timeout * 1000))
