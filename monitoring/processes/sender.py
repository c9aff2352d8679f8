"""The thread that sends one process's metrics. Whatever the receiver does, the process never waits long for it."""

import _thread
import faulthandler
import os
import re
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..registry import CollectionRegistry
from . import protocol
from .changes import Changes
from .protocol import Hello, Snapshot

INTERVAL = 0.8
"""Seconds between snapshots. With the time to take one, a killed process loses less than its last second."""
_LONGEST_INTERVAL = 5.0
_HEARTBEAT = 1.0
_SHARE_OF_A_CORE = 0.02
_TIMEOUT = 2.0
"""How long a process that is ending waits for a receiver that has let the socket's buffer fill."""

_PEER_LOST = re.compile(r"Connection (closed|reset) by peer|remote process exited|Broken pipe")


class Sender:
    """Connects and starts its thread, or raises OSError.

    A `helper` was forked or spawned by another process of the job. It is that process's worker for as long as
    its rank stays the one that it began with.
    """

    def __init__(
        self,
        folder: str,
        registry: CollectionRegistry,
        rank: Callable[[], int | None],
        *,
        helper: bool,
        forked: bool,
    ) -> None:
        self.pid, self._folder = os.getpid(), folder
        self.reaped: list[tuple[int, int]] = []
        self.exception: BaseException | None = None
        self._rank, self._first_rank, self._helper = rank, rank(), helper
        self._changes = Changes(registry, inherited=forked)
        self._inherited_error = getattr(sys, "last_value", None)
        self._lock = _thread.allocate_lock()
        self._unsent, self._sent_at, self._closed = bytearray(), 0.0, False
        self._thread = 0
        self._files: dict[int, tuple[int, int]] = {}
        try:
            self._open(folder)
            # The thread inherits this mask, and so takes no signal that is meant for the program.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {protocol.STACK_SIGNAL})
            try:
                # Unlike a threading.Thread, this one shows in no list of the program's threads.
                _thread.start_new_thread(self._run, ())
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        except BaseException:
            self.close()
            raise

    def flush(self) -> None:
        self._send(_TIMEOUT)

    def finish(self) -> None:
        """Sends the last snapshot. The connection stays open, so that its end tells when the process has gone."""
        self._send(_TIMEOUT, ending=True)

    def close(self) -> None:
        self._closed = True
        if self._files:
            faulthandler.unregister(protocol.STACK_SIGNAL)
        while self._files:
            number, identity = self._files.popitem()
            if _identity(number) == identity:
                os.close(number)

    def _open(self, folder: str) -> None:
        """Keeps bare descriptors, which no finalizer closes early, or warns about."""
        with socket.socket(socket.AF_UNIX) as connection, socket.socket(socket.AF_UNIX) as requests:
            connection.setblocking(False)
            connection.connect(protocol.receiver_path(folder))
            with suppress(FileNotFoundError):  # Left by the program that this process was before an exec.
                os.unlink(protocol.request_path(folder, self.pid))
            requests.setblocking(False)
            requests.bind(protocol.request_path(folder, self.pid))
            requests.listen()
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._stacks = os.open(protocol.stacks_path(folder, self.pid), flags, 0o600)
            self._connection, self._requests = connection.detach(), requests.detach()
        for number in (self._stacks, self._connection, self._requests):
            self._files[number] = _identity(number)
        faulthandler.register(protocol.STACK_SIGNAL, self._stacks)
        self._unsent += protocol.encode(Hello(protocol.VERSION, self.pid, os.getppid()))
        # The program may take the GIL for good before the thread has run, and should be known by its rank.
        first = Snapshot(0, self._first_rank, self._helper, 0.0, [], {}, [], "", False, False)
        self._unsent += protocol.encode(first)
        self._deliver(0)

    def _run(self) -> None:
        self._thread = _thread.get_native_id()
        costs = [0.0] * 3  # One slow snapshot says little, since the garbage collector may have run in it.
        while not self._closed:
            began = time.thread_time()
            self._send(0)
            costs = [*costs[1:], time.thread_time() - began]
            pause = min(costs) / _SHARE_OF_A_CORE
            due = time.monotonic() + min(max(INTERVAL, pause), _LONGEST_INTERVAL)
            while not self._closed and (left := due - time.monotonic()) > 0:
                self._wait(left)

    def _wait(self, seconds: float) -> None:
        events = select.poll()
        events.register(self._requests, select.POLLIN)
        if self._unsent:
            events.register(self._connection, select.POLLOUT)
        for number, _ in events.poll(seconds * 1000):
            if number == self._requests and self._owns_its_files():
                try:
                    self._answer()
                except OSError:  # Perhaps no descriptor is left, and then the request stays readable.
                    time.sleep(min(seconds, 0.1))
            else:
                self._send(0, snapshot=False)

    def _answer(self) -> None:
        with _Borrowed(self._requests) as requests, requests.accept()[0] as asker:
            asker.settimeout(_TIMEOUT)
            if asker.recv(1) == protocol.STACKS:
                faulthandler.dump_traceback(self._stacks)
            else:
                self.flush()

    def _owns_its_files(self) -> bool:
        """A program may close every descriptor. Their numbers then go to files of its own."""
        return not self._closed and all(_identity(number) == was for number, was in self._files.items())

    def _send(self, timeout: float, *, ending: bool = False, snapshot: bool = True) -> None:
        if not self._lock.acquire(timeout=_TIMEOUT):
            return
        try:
            if not self._owns_its_files():
                self.close()
            # While the receiver lags, changes gather in the cells, which takes no memory.
            elif (self._deliver(0) and snapshot) or timeout:
                self._queue_snapshots(ending)
                self._deliver(timeout)
        except OSError:  # The receiver has gone, and the program goes on without it.
            self.close()
        except Exception:  # Such as a MemoryError. What was half done is done again next time.
            self._changes.forget()
        finally:
            self._lock.release()

    def _queue_snapshots(self, ending: bool) -> None:
        with suppress(BlockingIOError):
            if os.read(self._connection, 4096):
                self._changes.forget()
        rank, reaped = self._rank(), [self.reaped.pop(0) for _ in range(len(self.reaped))]
        worker = self._helper and rank == self._first_rank
        # The interpreter keeps the exception that it printed here, whichever hook did the printing.
        error = self.exception or getattr(sys, "last_value", None)
        exception = "" if error is None or error is self._inherited_error else type(error).__name__[:200]
        peer_lost = bool(exception) and _tells_of_a_lost_peer(error)
        if ending and exception and error is not None and not worker:
            path = protocol.traceback_path(self._folder, self.pid)
            with suppress(OSError), open(path, "w", encoding="utf-8", errors="replace") as file:
                file.write("\n".join(protocol.frames_of(error)))
        # A worker's callbacks would speak for its rank, and after a fork they may wait on a lock for ever.
        for declared, rows in self._changes.take(callbacks=not worker):
            if rows or reaped or ending or time.monotonic() - self._sent_at >= _HEARTBEAT:
                self._sent_at = time.monotonic()
                self._unsent += protocol.encode(
                    Snapshot(
                        self._thread, rank, worker, time.process_time(), declared, rows, reaped, exception,
                        peer_lost, ending,
                    )
                )  # fmt: skip

    def _deliver(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self._unsent:
            try:
                with _Borrowed(self._connection) as connection:
                    # The program may have given SIGPIPE its default action back.
                    del self._unsent[: connection.send(self._unsent, getattr(socket, "MSG_NOSIGNAL", 0))]
            except BlockingIOError:
                room = select.poll()
                room.register(self._connection, select.POLLOUT)
                if not room.poll(max(deadline - time.monotonic(), 0) * 1000):
                    return False
        return True


class _Borrowed(socket.socket):
    """A socket on a descriptor that outlives it."""

    def __init__(self, number: int) -> None:
        super().__init__(socket.AF_UNIX, socket.SOCK_STREAM, 0, number)
        self.setblocking(False)  # Whatever socket.setdefaulttimeout says.

    def close(self) -> None:
        self.detach()


def _identity(number: int) -> tuple[int, int]:
    try:
        status = os.fstat(number)
    except OSError:
        return 0, 0
    return status.st_dev, status.st_ino


def _tells_of_a_lost_peer(error: BaseException | None) -> bool:
    texts = (part for part in getattr(error, "args", ()) if type(part) is str)
    return any(map(_PEER_LOST.search, texts))


def ask(folder: str, pids: Iterable[int], request: bytes, timeout: float) -> list[int]:
    """Has each process's sender do something. Gives those that were asked, but had not done it in time."""
    deadline = time.monotonic() + timeout
    asked: dict[int, socket.socket] = {}
    late = []
    for pid in pids:
        asked[pid] = connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)
            connection.connect(protocol.request_path(folder, pid))
            connection.send(request, getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError as error:
            if isinstance(error, BlockingIOError):  # Earlier requests still wait for it.
                late.append(pid)
            asked.pop(pid).close()
    for pid, connection in asked.items():
        with connection, suppress(ConnectionError):
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                connection.recv(1)
            except TimeoutError:
                late.append(pid)
    return late
