"""The processes that a test starts: taking in their metrics, or else noticing that they are left out."""

import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Any

from ..collected import CollectedMetrics
from ..descriptor import MetricDescriptor
from ..processes import protocol, reporting, sender
from ..processes.changes import Changes
from ..processes.imports import after_import
from ..processes.protocol import Snapshot
from ..processes.receiver import Process, Receiver
from ..registry import CollectionRegistry

_TIMEOUT = 10.0


class Children(Receiver):
    """A source that adds to a registry what is recorded in the children that start while it is open."""

    def __init__(self, registry: CollectionRegistry) -> None:
        super().__init__(reporting.__name__, label_ranks=False)
        self.registry, self.is_open = registry, True
        self.reported: set[int] = set()
        self.trouble = ""
        self._changes, self._parent = Changes(registry, inherited=False), Process(os.getpid(), 0, time.time())
        self._earlier_destination = reporting.direct_children(reporting.Destination(self.folder, registry))
        self._earlier_path = os.environ.get("PYTHONPATH")
        if registry is CollectionRegistry.default():  # A new interpreter has no other.
            os.environ["PYTHONPATH"] = self.python_path(os.environ)
        self._thread = threading.Thread(target=self._run, name="tapewatch-children", daemon=True)
        self._thread.start()

    def descriptors(self) -> dict[str, MetricDescriptor]:
        with self.lock:
            return self.registry.descriptors() | self.merge.descriptors()

    def collect_metrics(self, *, names: Iterable[str] | None = None) -> CollectedMetrics:
        self._catch_up()
        with self.lock:
            self.take_in_parent()
            collected = self.merge.collect(names)
        wanted = self.registry.descriptors()
        # A metric without a cell has sent no row, but a test may still ask whether it is at zero.
        empty = (wanted.keys() if names is None else wanted.keys() & names) - collected.point_set_map.keys()
        rest = self.registry.collect_metrics(names=empty)
        return CollectedMetrics(
            collected.metric_descriptor_map | rest.metric_descriptor_map,
            collected.point_set_map | rest.point_set_map,
        )

    def take_in_parent(self) -> None:
        """The parent is merged as any process is, so that a gauge has the value that was set last."""
        with self.lock:
            for declared, rows in self._changes.take(callbacks=True):
                self.apply(self._parent, Snapshot(0, None, False, 0.0, declared, rows, [], "", False, False))

    def stop(self) -> None:
        """What the children have sent can still be read."""
        if not self.is_open or self._parent.pid != os.getpid():
            return
        self._catch_up()
        self.is_open = False
        reporting.direct_children(self._earlier_destination)
        if os.environ.get("PYTHONPATH", "").startswith(self.folder):
            if self._earlier_path is None:
                del os.environ["PYTHONPATH"]
            else:
                os.environ["PYTHONPATH"] = self._earlier_path
        self._thread.join()
        self.close()

    def on_snapshot(self, process: Process, snapshot: Snapshot) -> None:
        self.reported.add(process.pid)

    def on_drop(self, reason: str, detail: str) -> None:
        self.trouble = f"Some metrics of a child process were dropped ({detail})"

    def _catch_up(self) -> None:
        if self.is_open:
            self.drain()
            if late := sender.ask(self.folder, list(self.processes), protocol.FLUSH, _TIMEOUT):
                self.trouble = f"Child process {late[0]} did not send its metrics within {_TIMEOUT:g} s"
            self.drain()

    def _run(self) -> None:
        while self.is_open:
            self.wait(0.05)
            self.drain()


class ChildStarts:
    """Notes the child processes that may record in a registry, from when it is made."""

    def __init__(self, registry: CollectionRegistry) -> None:
        self.children: Children | None = None
        self._is_default = registry is CollectionRegistry.default()
        self._included: list[int] = []
        # Such as a pool's workers, or a loader's persistent ones.
        alive = getattr(sys.modules.get("multiprocessing"), "active_children", list)
        self._older = [child.pid for child in alive()] if self._is_default else []
        self._any_left_out = False
        _install_hooks()
        _listeners.add(weakref.ref(self, _listeners.discard))

    def why_incomplete(self) -> str:
        """Why a reading may lack what a child has recorded, if it may."""
        children = self.children
        if children is None:
            return _LEFT_OUT if self._any_left_out or self._older else ""
        # One that is alive and has not reported may only be starting.
        silent = [pid for pid in self._included if pid not in children.reported and not _exists(pid)]
        if silent:
            return (
                f"Child process {silent[0]} sent no metrics. Has it tapewatch, and this process's PYTHONPATH?"
            )
        return children.trouble or (_LEFT_OUT if self._any_left_out or self._older_left_out(children) else "")

    def _older_left_out(self, children: Children) -> bool:
        return not children.reported.issuperset(self._older)

    def before_a_start(self) -> None:
        if self.children is not None and self.children.is_open:
            self.children.take_in_parent()

    def note(self, pid: int | None) -> None:
        """The pid of a fork is not known. Only a fork has the registries that are not the default."""
        if pid is None or self._is_default:
            if self.children is None or not self.children.is_open:
                self._any_left_out = True
            elif pid is not None:
                self._included.append(pid)


_LEFT_OUT = (
    "A child process ran while metrics were watched, and this reading leaves out what it recorded. "
    "Call metrics.include_children() before the process starts"
)
_listeners: set[weakref.ref[ChildStarts]] = set()
"""Unlike a WeakSet, it can be copied while another thread adds to it."""


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _before() -> None:
    for reference in _listeners.copy():
        if listener := reference():
            listener.before_a_start()


def _after(pid: int | None = None) -> None:
    for reference in _listeners.copy():
        if listener := reference():
            listener.note(pid)


@functools.cache
def _install_hooks() -> None:
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_listeners.clear)
    after_import("multiprocessing.process", lambda module: _announce(module.BaseProcess, "start"))
    after_import("subprocess", lambda module: _announce(module.Popen, "__init__"))


def _announce(owner: type, name: str) -> None:
    start = getattr(owner, name)

    @functools.wraps(start)
    def announced(process: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        _before()
        start(process, *args, **kwargs)
        if _listeners and _is_python(getattr(process, "args", None) if name == "__init__" else None):
            _after(process.pid)

    setattr(owner, name, announced)


def _is_python(command: Any) -> bool:
    """Python itself, or a script of this environment. multiprocessing's processes have no command."""
    if command is None:
        return True
    first = command[0] if isinstance(command, list | tuple) else command
    if not isinstance(first, str | bytes | os.PathLike):
        return False
    folder, program = os.path.split(os.fsdecode(first).partition(" ")[0])
    return program.startswith(("python", "torchrun")) or folder == os.path.dirname(sys.executable)
