"""All that is known of a job, as the one source that its exporters read."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import psutil

from ..monitoring import CollectedMetrics, CollectionRegistry, MetricDescriptor, catalogue
from ..monitoring.processes.merge import Refused
from ..monitoring.processes.protocol import Snapshot
from ..monitoring.processes.receiver import Process, Receiver
from .attempts import Attempts
from .faults import Fault
from .usage import Group, Usage

_SUPERVISORS_OWN = ("/tapewatch/run/", "/tapewatch/process/", "/tapewatch/export/", "/tapewatch/gpu/")
"""The job's own series of these names are left out, since they would mix with the supervisor's."""

_FRESH = 1.0
"""A scrape reuses the kernel's figures if they are younger than this many seconds."""


class Watch(Receiver):
    """`registry` holds the supervisor's own metrics, and `members` gives the job's live processes."""

    def __init__(self, say: Callable[[str], None], fault: Fault | None = None) -> None:
        super().__init__("tapewatch.jobs.startup", label_ranks=True)
        self.registry, self.attempts = CollectionRegistry(), Attempts()
        self.members: Callable[[], Mapping[psutil.Process, int]] = dict
        self.any_reported, self._scratch = False, CollectionRegistry()
        self._say, self._fault, self._usage = say, fault, Usage(self.merge)
        self._sampled_at = self._drained_at = -math.inf
        self._builtins = {builtin.name: builtin for builtin in catalogue.BUILTINS}
        self._snapshots = catalogue.RUN_SNAPSHOTS.on(self.registry).get_cell()
        self._restarts = catalogue.RUN_RESTARTS.on(self.registry).get_cell()
        dropped = catalogue.RUN_DROPPED_SNAPSHOTS
        self._dropped = {
            why: dropped.on(self.registry).get_cell(why) for why in sorted(dropped.label_values["reason"])
        }
        if fault is not None:
            self._injected = catalogue.FAULTS_INJECTED.on(self.registry).get_cell("snapshot", "error")
        for name in self._builtins:
            if name.startswith(_SUPERVISORS_OWN):
                with suppress(Refused):  # Those that Usage has declared.
                    self.merge.reserve(self._definition(name))

    def descriptors(self) -> dict[str, MetricDescriptor]:
        with self.lock:
            return dict(sorted((self.registry.descriptors() | self.merge.descriptors()).items()))

    def collect_metrics(self, *, names: Iterable[str] | None = None) -> CollectedMetrics:
        wanted = None if names is None else set(names)
        with self.lock:
            self.sample(_FRESH)
            with suppress(Refused):
                self._usage.show_heartbeats(self.processes)
            own, job = self.registry.collect_metrics(names=wanted), self.merge.collect(wanted)
        for name, points in own.point_set_map.items():
            if name not in job.point_set_map:
                job.point_set_map[name] = points
                job.metric_descriptor_map[name] = own.metric_descriptor_map[name]
            else:  # Such as /tapewatch/faults/injected, whose series on either side have other labels.
                theirs = job.point_set_map[name].points
                taken = [point.labels for point in theirs]
                theirs += [point for point in points.points if point.labels not in taken]
        return CollectedMetrics(
            dict(sorted(job.metric_descriptor_map.items())), dict(sorted(job.point_set_map.items()))
        )

    def sample(self, unless_newer_than: float) -> None:
        """Asks the kernel about each process."""
        with self.lock, suppress(Refused):
            if time.monotonic() - self._sampled_at >= unless_newer_than:
                self._sampled_at = time.monotonic()
                self._usage.sample(self.members(), self.processes)

    def drain(self) -> None:
        with self.lock:
            self._drained_at = time.monotonic()  # What is read together may have happened in any order.
            super().drain()
            self._restarts.increase_by(self.attempts.restarts - self._restarts.value())

    def on_line(self, line: bytes) -> bytes:
        self.any_reported = True
        if self._fault is not None and self._fault.hits():
            self._injected.increase_by(1)
            return line[: len(line) // 2]
        return line

    def on_declaration(self, descriptor: MetricDescriptor) -> bool:
        if descriptor.name.startswith(_SUPERVISORS_OWN):
            return False
        builtin = self._definition(descriptor.name) if descriptor.name in self._builtins else descriptor
        # The supervisor reads some of these, and relies on their types.
        if (builtin.kind_name, builtin.label_names) != (descriptor.kind_name, descriptor.label_names):
            raise Refused("conflict")
        return True

    def on_snapshot(self, process: Process, snapshot: Snapshot) -> None:
        self._snapshots.increase_by(1)
        self.attempts.note_snapshot(process, snapshot, self._drained_at)
        with suppress(Refused):
            self._usage.count_cpu(process.pid, Group.of(process), snapshot.cpu_time)

    def on_drop(self, reason: str, detail: str) -> None:
        if not self._dropped[reason].value():
            self._say(
                f"a snapshot of metrics was dropped ({reason}: {detail}). Others like it are only counted."
            )
        self._dropped[reason].increase_by(1)

    def on_exit(self, process: Process) -> None:
        self.attempts.note_exit(process, self._drained_at)
        self.mark_not_running(process)

    def _definition(self, name: str) -> MetricDescriptor:
        descriptor: MetricDescriptor = self._builtins[name].on(self._scratch).descriptor
        return descriptor

    def mark_not_running(self, process: Process | None = None) -> None:
        """For the runs of this process, or of all. One that was killed could not say so itself."""
        name = catalogue.TRAIN_RUNNING.name
        for rank, labels, _ in list(self.merge.values(name)):
            if process is None or self.merge.writer(name, rank, labels) is process:
                self.merge.set(name, rank, labels, False)
