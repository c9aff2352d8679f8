"""Listens in a private folder, and merges what the processes of a job send there."""

import os
import selectors
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..descriptor import MetricDescriptor, MetricKind
from . import protocol
from .merge import Merge, Refused
from .protocol import Labels, Row, Snapshot

_LONGEST_FOLDER = 80
"""A socket's path has at most about 104 bytes."""
_READ_SIZE = 2**18
_READS_IN_A_TURN = 16


@dataclass(eq=False)
class Process:
    """A process that reports, as its latest snapshot describes it."""

    pid: int
    parent: int
    heard_at: float
    """Unix time."""
    thread: int = 0
    rank: int | None = None
    worker: bool = False
    ending: bool = False
    declared: dict[str, MetricDescriptor] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    cells: dict[str, dict[Labels, tuple[Any, int]]] = field(default_factory=dict)
    """Each cell's value and start, as last sent."""


@dataclass
class _Connection:
    process: Process | None = None
    partial: bytearray = field(default_factory=bytearray)
    oversized: bool = False


class Receiver:
    """`entry` names the module whose `start(folder)` each Python runs first.

    `drain` holds `lock`, and so must whoever reads `merge` or `processes` from another thread. A subclass
    learns what happens through the methods that begin with `on_`.
    """

    def __init__(self, entry: str, label_ranks: bool) -> None:
        self.merge = Merge(label_ranks)
        self.processes: dict[int, Process] = {}
        self.lock = threading.RLock()
        short = len(os.fsencode(tempfile.gettempdir())) + 20 <= _LONGEST_FOLDER
        self.folder = tempfile.mkdtemp(prefix="tapewatch-", dir=None if short else "/tmp")
        self._selector = selectors.DefaultSelector()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            code = Path(__file__).with_name("sitecustomize.py").read_text()
            Path(self.folder, "sitecustomize.py").write_text(f"{code}\n\n_customize({entry!r})\n")
            self._listener.bind(protocol.receiver_path(self.folder))
            self._listener.listen(socket.SOMAXCONN)
            self._listener.setblocking(False)
            self._selector.register(self._listener, selectors.EVENT_READ)
        except BaseException:
            self.close()
            raise

    def python_path(self, environment: Mapping[str, str]) -> str:
        """The PYTHONPATH under which a process reports here."""
        return os.pathsep.join(filter(None, [self.folder, environment.get("PYTHONPATH")]))

    def wake_on(self, descriptor: int) -> None:
        """Has `wait` return whenever this can be read."""
        self._selector.register(descriptor, selectors.EVENT_READ)

    def wait(self, timeout: float | None) -> None:
        self._selector.select(timeout)

    def drain(self) -> None:
        """Takes in what has arrived, without waiting for more."""
        with self.lock:
            ready = [key for key, _ in self._selector.select(0)]
            # A process's end is read before the start of the one that takes its place.
            for key in sorted(ready, key=lambda key: key.fileobj is self._listener):
                if key.fileobj is self._listener:
                    self._accept()
                elif isinstance(key.fileobj, socket.socket):
                    self._read(key.fileobj, key.data)

    def close(self) -> None:
        with self.lock:
            for key in list((self._selector.get_map() or {}).values()):
                if isinstance(key.fileobj, socket.socket):
                    key.fileobj.close()
            self._listener.close()
            self._selector.close()
            shutil.rmtree(self.folder, ignore_errors=True)

    def on_line(self, line: bytes) -> bytes:
        """A snapshot has arrived, and is about to be decoded."""
        return line

    def on_declaration(self, descriptor: MetricDescriptor) -> bool:
        """Says whether the metric is wanted."""
        return True

    def on_snapshot(self, process: Process, snapshot: Snapshot) -> None:
        """The snapshot has been merged."""

    def on_drop(self, reason: str, detail: str) -> None:
        """A snapshot, or a part of one, could not be merged."""

    def on_exit(self, process: Process) -> None:
        """The process has closed its connection, which it does only by ending or by an exec."""

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            except OSError:  # No descriptor is left. The listener stays readable, so this must not spin.
                time.sleep(0.05)
                return
            connection.setblocking(False)
            self._read(
                connection, self._selector.register(connection, selectors.EVENT_READ, _Connection()).data
            )

    def _read(self, connection: socket.socket, state: _Connection) -> None:
        for _ in range(_READS_IN_A_TURN):
            try:
                data = connection.recv(_READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self._disconnect(connection, state)
                return
            *ends, rest = data.split(b"\n")
            for end in ends:
                self._append(state, end)
                if not state.oversized:
                    self._take(connection, state, bytes(state.partial))
                state.partial, state.oversized = bytearray(), False
            self._append(state, rest)

    def _append(self, state: _Connection, data: bytes) -> None:
        if not state.oversized:
            state.partial += data
            if len(state.partial) > protocol.MAX_LINE_BYTES:
                state.partial, state.oversized = bytearray(), True
                self.on_drop("too_large", f"it has more than {protocol.MAX_LINE_BYTES:,} bytes")

    def _take(self, connection: socket.socket, state: _Connection, line: bytes) -> None:
        try:
            if state.process is None:
                hello = protocol.decode_hello(line)
                state.process = self.processes[hello.pid] = Process(hello.pid, hello.parent, time.time())
                return
            state.process.heard_at = time.time()
            snapshot = protocol.decode_snapshot(self.on_line(line), state.process.declared)
        except protocol.MALFORMED as error:
            self.on_drop("malformed", f"{type(error).__name__}: {str(error)[:200]}")
            with suppress(OSError):
                connection.send(protocol.RESEND)
        else:
            self.apply(state.process, snapshot)

    def apply(self, process: Process, snapshot: Snapshot) -> None:
        process.thread, process.ending = snapshot.thread, process.ending or snapshot.ending
        self._place(process, snapshot)
        problems: dict[str, str] = {}
        for descriptor in snapshot.declared:
            process.declared[descriptor.name] = descriptor
            process.refused.add(descriptor.name)
            try:
                if self.on_declaration(descriptor):
                    self.merge.declare(descriptor)
                    process.refused.discard(descriptor.name)
            except Refused as refusal:
                problems[refusal.args[0]] = descriptor.name
        for name, rows in snapshot.rows.items():
            for row in () if name in process.refused else rows:
                try:
                    self._merge_row(process, name, row)
                except Refused as refusal:
                    problems[refusal.args[0]] = name
        for reason, name in problems.items():
            why = "has no room" if reason == "limit" else "does not agree with what was sent before"
            self.on_drop(reason, f"{name} {why}")
        self.on_snapshot(process, snapshot)

    def _place(self, process: Process, snapshot: Snapshot) -> None:
        """A rank can be learned late, as when a script sets RANK itself."""
        parent = self.processes.get(process.parent)
        parents_rank = parent.rank if parent else None
        rank = snapshot.rank
        if rank is None:
            rank = parents_rank if snapshot.worker and process.rank is None else process.rank
        process.worker = snapshot.worker or (rank is not None and rank == parents_rank)
        if rank == process.rank:
            return
        earlier, process.rank = process.rank, rank
        for name, cells in process.cells.items():
            for labels, (value, start) in list(cells.items()) if name not in process.refused else ():
                if process.declared[name].metric_kind is MetricKind.GAUGE:
                    self.merge.remove(name, earlier, labels, process)
                with suppress(Refused):
                    self._merge_row(process, name, (labels, value, start))

    def _merge_row(self, process: Process, name: str, row: Row) -> None:
        labels, value, start = row
        cells = process.cells.setdefault(name, {})
        is_gauge = process.declared[name].metric_kind is MetricKind.GAUGE
        if value is None:
            cells.pop(labels, None)
            if is_gauge:
                self.merge.remove(name, process.rank, labels, process)
            return
        if is_gauge:
            self.merge.set(name, process.rank, labels, value, process)
        else:
            before, began = cells.get(labels, (None, start))
            self.merge.add(name, process.rank, labels, value, before if began == start else None)
        cells[labels] = value, start

    def _disconnect(self, connection: socket.socket, state: _Connection) -> None:
        self._selector.unregister(connection)
        connection.close()
        if (process := state.process) is None:
            return
        if self.processes.get(process.pid) is process:
            del self.processes[process.pid]
            for path in (protocol.request_path, protocol.stacks_path):
                with suppress(OSError):
                    os.unlink(path(self.folder, process.pid))
        self.on_exit(process)
        process.cells, process.declared = {}, {}
