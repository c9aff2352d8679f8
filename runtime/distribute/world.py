"""The ranks of the job, and the handshake with which every collective begins.

In a handshake each rank says what it is about to do, that it has failed, or that it is exiting. Its duration is
measured as the wait for peers. It also turns what MPI would leave hanging into an error on every rank.
"""

import atexit
import os
import sys
import threading
import time
import zlib
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, NoReturn

from ...monitoring.ranks import mpi_size
from ..errors import AbortedError, InvalidArgumentError, UnavailableError
from . import launch
from .failure import Failure

_EXITING, _FAILED = -1.0, -2.0
"""Answers to a handshake. Any other is the checksum of what the rank is about to do."""
_SPIN_SECONDS, _MAX_SLEEP_SECONDS = 0.002, 0.001


class World:
    """`mpi` is mpi4py's module, or None in a process that is alone."""

    def __init__(self, mpi: Any = None) -> None:
        self.mpi = mpi
        self.rank, self.size, self.local_rank, self.local_size = 0, 1, 0, 1
        self.lock = threading.RLock()
        """Held for a whole collective, since an async executor runs them on a thread of its own."""
        self.broken_reason: str | None = None
        """Why no collective can work any more."""
        self.failures: list[Failure] | None = None
        """The failures that the latest handshake reported, until `together` has raised one."""
        self.is_isolated = False
        self._peer_exited = False
        self._pending_handshake: tuple[Any, array[float]] | None = None
        if mpi is not None:
            self.comm = mpi.COMM_WORLD.Dup()  # So that the user's own messages never meet ours.
            self.rank, self.size = self.comm.rank, self.comm.size
            self._pid, self._previous_hook = os.getpid(), sys.excepthook
            sys.excepthook = self._end_job
            atexit.register(self._announce_exit)
            host = self.comm.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
            self.local_rank, self.local_size = host.rank, host.size
            launch.divide_threads(host)
            host.Free()

    @property
    def has_peers(self) -> bool:
        return self.size > 1 and not self.is_isolated

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """A block in which collectives act as if this rank were alone, and so need no peer to run them too."""
        was_isolated, self.is_isolated = self.is_isolated, True
        try:
            yield
        finally:
            self.is_isolated = was_isolated

    def handshake(self, purpose: str, number: float = 0) -> Sequence[float]:
        """Waits until every rank has come for the same purpose, and gives each one's number."""
        if not self.has_peers:
            return [number]
        answer = float(zlib.crc32(purpose.encode()))
        answers, numbers = self._exchange(answer, number)
        if answers.count(answer) == self.size:
            return numbers
        if _FAILED in answers:
            first = self._gather_failures(None)[0]
            raise AbortedError(f"rank {first.rank} failed: {first.text}")
        purposes = self.gather(purpose)
        other = next(rank for rank, text in enumerate(purposes) if text != purposes[0])
        raise InvalidArgumentError(
            f"the ranks are out of step: rank 0 is at {purposes[0]}, but rank {other} is at {purposes[other]}"
        )

    def report(self, failure: Failure) -> None:
        """Answers the next handshake with a failure, and so frees the peers that wait in it."""
        with self.lock:
            self._exchange(_FAILED, 0)
            self._gather_failures(failure)

    def gather(self, value: object) -> list[Any]:
        """Every rank's value. Like all communication, it must follow a handshake."""
        if not self.has_peers:
            return [value]
        with self.communicating():
            return self.comm.allgather(value)

    @contextmanager
    def communicating(self) -> Iterator[None]:
        """Surrounds MPI calls. A rank that raises among them cannot tell its peers, so the job is marked as broken."""
        try:
            yield
        except BaseException as error:
            self.broken_reason = f"rank {self.rank} broke off a collective: {type(error).__name__}: {error}"
            if isinstance(error, self.mpi.Exception):
                raise UnavailableError(self.broken_reason) from error
            raise

    def _gather_failures(self, own: Failure | None) -> list[Failure]:
        self.failures = [failure for failure in self.gather(own) if failure is not None]
        return self.failures

    def _exchange(self, answer: float, number: float) -> tuple["array[float]", "array[float]"]:
        if self.broken_reason is not None:
            raise UnavailableError(self.broken_reason)
        if os.getpid() != self._pid:
            raise UnavailableError("a forked child is no rank of the job")
        self.failures = None
        replies = array("d", bytes(16 * self.size))
        with self.communicating():
            self._pending_handshake = self.comm.Iallgather(array("d", (answer, number)), replies), replies
            answers = self._await_answers()
        if self._peer_exited and answer != _EXITING:
            self.broken_reason = (
                f"rank {answers.index(_EXITING)} has exited, and the job cannot go on without it"
            )
            raise UnavailableError(self.broken_reason)
        return answers, replies[1::2]

    def _await_answers(self) -> "array[float]":
        """MPI's own wait would hold off signal handlers, and spin on a core that the straggler may need."""
        assert self._pending_handshake is not None
        (request, replies), start = self._pending_handshake, time.perf_counter()
        while not request.Test():
            if (waited := time.perf_counter() - start) < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 64, _MAX_SLEEP_SECONDS))
        self._pending_handshake, self._peer_exited = None, _EXITING in replies[::2]
        return replies[::2]

    def _announce_exit(self) -> None:
        """`sys.exit` does not reach the exception hook, and MPI would then wait for peers that wait for this rank."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        try:
            if self._pending_handshake is not None:
                # Ctrl-C ended the wait, and the peers may be exiting too.
                self._await_answers()
            elif self.broken_reason is None:
                self._exchange(_EXITING, 0)
        finally:
            if not self._peer_exited:
                self._abort(self.broken_reason or f"rank {self.rank} was interrupted while it exited", 1)

    def _end_job(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            self._previous_hook(kind, error, trace)
        finally:
            if os.getpid() == self._pid and not self.mpi.Is_finalized():
                text = f"rank {self.rank} of {self.size} raised {kind.__name__}: {error}".removesuffix(": ")
                self._abort(text, 130 if issubclass(kind, KeyboardInterrupt) else 1)

    def _abort(self, reason: str, status: int) -> NoReturn:
        launch.say_last_words(reason)
        self.mpi.COMM_WORLD.Abort(status)
        os._exit(status)


_world: World | None = None
_joining = threading.Lock()
launch.guard_the_start()


def world() -> World:
    """The first call joins the job, and waits for every other rank to do so."""
    global _world
    if _world is None:
        with _joining:
            if _world is None and mpi_size() == 1:
                launch.warn_of_another_launcher()
                _world = World()
            _world = _world or World(launch.join())
    return _world
