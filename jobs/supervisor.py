"""Runs a command to its end, and keeps the metrics that describe it."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from ..monitoring import catalogue, gpu
from ..monitoring.processes.receiver import Process
from ..monitoring.runs import restarts
from . import stacks
from .account import account
from .faults import Fault
from .oom import OomKills
from .outcome import Outcome, RunMetrics, State, stopped_by
from .record.recorder import Recorder
from .signals import STOPPING, Signals
from .stalls import Stalls
from .tree import Tree
from .watch import Watch

DEFAULT_STALL = 600.0

_TICK = 1.0
_SAMPLE_EVERY = 10.0
_TIME_TO_REPORT = 30.0
_TIME_TO_STOP = 60.0
"""A job that still takes steps this long after a signal has not taken it as a request to end."""


class Supervisor:
    """Enter it, give `watch` to the exporters, and call `run`. `say` prints lines for the user.

    A `stall` of None means the default, which leaves out the wait for the first step, and 0 means never.
    """

    def __init__(
        self,
        say: Callable[..., None],
        stall: float | None,
        faults: Mapping[str, Fault],
        record: Path | None = None,
    ) -> None:
        self._say, self._stall, self._faults, self._record = say, stall, faults, record
        self._stop: tuple[int, float] | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.signals = stack.enter_context(Signals())
            self.watch = Watch(self._say, self._faults.get("snapshot"))
            stack.callback(self.watch.close)
            self.watch.wake_on(self.signals.descriptor)
            self.state = RunMetrics(self.watch.registry)
            limit = DEFAULT_STALL if self._stall is None else self._stall or float("inf")
            self._stalls = Stalls(self.watch.registry, limit, from_the_start=self._stall is not None)
            marks = partial(restarts.load_marks, self.watch.folder)
            self.recorder = Recorder(self.watch, marks, self._record, self._say, self._faults.get("record"))
            stack.callback(self.recorder.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def run(self, command: Sequence[str]) -> Outcome:
        watch, began, oom_kills = self.watch, time.monotonic(), OomKills()
        if early := [number for number in self.signals.take() if number in STOPPING]:
            return self._end(stopped_by(early[0], 128 + early[0]))
        environment = {**os.environ, "PYTHONPATH": watch.python_path(os.environ)}
        try:
            tree = Tree(command, environment, outsider=self.signals.witness)
        except OSError as error:
            self._say(f"cannot run {command[0]}: {error.strerror}")
            status = 127 if isinstance(error, FileNotFoundError) else 126
            return self._end(Outcome(State.FAILED, status, type(error).__name__))
        watch.members = tree.members
        lost = self._faults.get("gpu")
        self._stack.enter_context(gpu.GpuWatch(watch.registry)._start(fault=lost.hits if lost else None))
        status = self._wait_for_the_end(tree, oom_kills)
        seconds = time.monotonic() - began
        with watch.lock:
            watch.drain()
            # Before the rest are ended, which would look like their own failure.
            stop = self._stop and self._stop[0]
            outcome = watch.attempts.judge(tree.root, status, stop, oom_kills.happened_lately())
        if left := tree.end(lambda seconds: self._take_in(tree, seconds)):
            self._say(f"ended {left} process{'es' * (left > 1)} that the job left running")
        self._take_in(tree, 0)
        self._explain_silence()
        self._end(outcome)
        if outcome.state is not State.SUCCEEDED:
            readings = watch.attempts.readings(outcome.rank)
            self._say(*account(outcome, seconds, watch.attempts.restarts, tree.peak_memory, readings))
        return outcome

    def _wait_for_the_end(self, tree: Tree, oom_kills: OomKills) -> int:
        began = ticked = time.monotonic()
        while True:
            self.watch.wait(max(ticked + _TICK - time.monotonic(), 0))
            for number in self.signals.pass_on(tree.root):
                if number in STOPPING:
                    self._stop = number, time.time()
            ended = self._drain(tree)
            if tree.root in ended:
                # Ctrl-C may have ended the job before its handler ran here.
                if late := [number for number in self.signals.take() if number in STOPPING]:
                    self._stop = late[-1], time.time()
                return ended[tree.root]
            now = time.monotonic()
            if now >= ticked + _TICK:
                # Time in which the supervisor was suspended, as by Ctrl-Z, was not the job's to use.
                self._tick(tree, min(now - ticked, 2 * _TICK))
                ticked = now
                oom_kills.happened_lately()
                if now - began > _TIME_TO_REPORT:
                    self._explain_silence()

    def _take_in(self, tree: Tree, seconds: float) -> None:
        self.signals.take()
        self.watch.wait(seconds)
        self._drain(tree)

    def _drain(self, tree: Tree) -> dict[int, int]:
        """Reaps first, so that all which those processes sent is read before their ends are judged."""
        ended = tree.reap()
        with self.watch.lock:
            self.watch.drain()
            for pid, status in ended.items():
                self.watch.attempts.note_status(pid, status)
        return ended

    def _tick(self, tree: Tree, seconds: float) -> None:
        watch = self.watch
        watch.sample(_SAMPLE_EVERY)
        with watch.lock:
            if self._stop is not None:
                moments = [moment for _, _, moment in watch.merge.values(catalogue.TRAIN_LAST_PROGRESS.name)]
                if max(moments, default=0) > self._stop[1] + _TIME_TO_STOP:
                    self._stop = None
            if idle := self._stalls.advance(watch.merge, watch.processes.values(), seconds):
                # A process in a container may report a pid that means another process here.
                ours = {member.pid for member in tree.members()}
                processes = [process for pid, process in watch.processes.items() if pid in ours]
                threading.Thread(target=self._show_stacks, args=(processes, idle), daemon=True).start()

    def _show_stacks(self, processes: Sequence[Process], idle: float) -> None:
        lines = list(stacks.describe(stacks.take(self.watch.folder, processes)))
        self.recorder.note_stall(idle, lines)
        self._say(f"no step for {idle:g} s. The job goes on, and these are its stacks:", *lines)

    def _explain_silence(self) -> None:
        if not self.watch.any_reported:
            self.watch.any_reported = True
            self._say(
                "no Python with tapewatch has started, so only the outcome and process metrics are known"
            )

    def _end(self, outcome: Outcome) -> Outcome:
        with self.watch.lock:  # So that no scrape sees half of the ending.
            self.watch.mark_not_running()
            self.watch.sample(0)
            self._stalls.stalled.set(False)
            self.state.end(outcome)
        self.recorder.end(outcome, stacks.of_the_crash(self.watch.folder, self.watch.attempts.culprit))
        return outcome
