"""CPU time, memory, open files and heartbeats, for each rank's main process and for its workers."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from ..monitoring import CollectionRegistry, catalogue, ranks
from ..monitoring.processes.merge import Merge
from ..monitoring.processes.receiver import Process

_SAMPLED = catalogue.PROCESS_COUNT, catalogue.PROCESS_RESIDENT_MEMORY, catalogue.PROCESS_OPEN_FILES


class Group(NamedTuple):
    rank: int | None
    role: str

    @classmethod
    def of(cls, process: Process) -> "Group":
        return cls(process.rank, "worker" if process.worker else "main")


class Usage:
    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        scratch = CollectionRegistry()
        for builtin in (*_SAMPLED, catalogue.PROCESS_CPU_TIME, catalogue.PROCESS_HEARTBEAT):
            merge.declare(builtin.on(scratch).descriptor)
        self._cpu_counted: dict[int, float] = {}
        self._missing: set[int] = set()

    def count_cpu(self, pid: int, group: Group, total: float) -> None:
        """Snapshots and the kernel both give `total`. The first cover a process's end, and the second a hang."""
        counted = self._cpu_counted.get(pid, 0.0)
        if total > counted:
            self._cpu_counted[pid] = total
            self._merge.add(catalogue.PROCESS_CPU_TIME.name, group.rank, (group.role,), total, counted)

    def sample(self, members: Mapping[psutil.Process, int], reporting: Mapping[int, Process]) -> None:
        """`members` has each live process with its parent's pid, parents first."""
        counts, memory, files = Counter[Group](), Counter[Group](), Counter[Group]()
        ancestors: dict[int, Group | None] = {}
        for process, parent in members.items():
            above = ancestors[process.pid] = ancestors.get(parent)
            if process.pid in reporting:
                group = ancestors[process.pid] = Group.of(reporting[process.pid])
            else:
                group = _group_by_environment(process, above)
            counts[group] += 1
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                self.count_cpu(process.pid, group, times.user + times.system)
                memory[group] += process.memory_info().rss
                files[group] += process.num_fds()
        for builtin, values in zip(_SAMPLED, (counts, memory, files), strict=True):
            self._replace(builtin.name, values)
        # One that has just ended may have a last snapshot on its way, so it is forgotten only a sample later.
        missing = self._cpu_counted.keys() - ancestors.keys() - reporting.keys()
        for pid in missing & self._missing:
            del self._cpu_counted[pid]
        self._missing = missing

    def show_heartbeats(self, reporting: Mapping[int, Process]) -> None:
        oldest: dict[Group, float] = {}
        for process in reporting.values():
            group = Group.of(process)
            oldest[group] = min(process.heard_at, oldest.get(group, process.heard_at))
        self._replace(catalogue.PROCESS_HEARTBEAT.name, oldest)

    def _replace(self, name: str, values: Mapping[Group, float]) -> None:
        for rank, labels, _ in list(self._merge.values(name)):
            if Group(rank, *labels) not in values:
                self._merge.remove(name, rank, labels)
        for group, value in values.items():
            self._merge.set(name, group.rank, (group.role,), value)


def _group_by_environment(process: psutil.Process, reporting_ancestor: Group | None) -> Group:
    """For a process that does not report: a shell, another language, or a Python without tapewatch."""
    rank = None
    with suppress(psutil.Error):
        rank = ranks.rank(process.environ())
    if reporting_ancestor is not None and rank in (None, reporting_ancestor.rank):
        return Group(reporting_ancestor.rank, "worker")
    return Group(rank, "main")
