"""Runs drills side by side, under one Prometheus."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from ...grafana.alerts import PREFIX
from .declaration import Drill
from .judge import Judge, Verdict
from .processes import DrillError, Prometheus, start_training

_TIME_TO_START = 300


class Rehearsal:
    """Without `program`, the path of Prometheus, only the metrics are checked.

    Each drill is a job of its own name, and `other_jobs` are scraped too. Everything runs until the block ends.
    """

    def __init__(
        self,
        drills: Sequence[Drill],
        program: str | None,
        timeout: float = 90,
        other_jobs: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.prometheus: Prometheus | None = None
        self._drills, self._program, self._timeout = drills, program, timeout
        self._other_jobs = other_jobs or {}
        self._cancelled = False

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tapewatch-drill-")))
        self._judges = [Judge(drill, self._folder / drill.name) for drill in self._drills]
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def cancel(self) -> None:
        """Makes `run` raise DrillError. For a signal handler."""
        self._cancelled = True

    def run(self) -> list[Verdict]:
        self._start_trainings()
        if self._program is not None and self._running():
            self._start_prometheus(self._program)
        self._read_alerts()
        for judge in self._running():
            judge.begin()
            self._keep_alive()
        self._wait(self._all_have_shown, self._timeout)
        return [judge.verdict() for judge in self._judges]

    def _start_trainings(self) -> None:
        for judge in self._judges:
            judge.folder.mkdir()
        self._keep_alive()
        for judge in self._running():
            for index in range(1 if judge.drill.launcher else judge.drill.targets):
                judge.processes.append(process := start_training(judge.drill, judge.folder, index))
                self._stack.callback(process.end)

        def late() -> list[Judge]:
            return [judge for judge in self._running() if len(judge.targets) < judge.drill.targets]

        self._wait(lambda: not late(), _TIME_TO_START)
        for judge in late():
            judge.fail(f"its training did not start in {_TIME_TO_START} s")

    def _start_prometheus(self, program: str) -> None:
        jobs = {judge.drill.name: judge.targets for judge in self._running()}
        self.prometheus = server = Prometheus(program, self._folder, {**jobs, **self._other_jobs})
        self._stack.callback(server.end)

        def has_seen_them_well() -> bool:
            scraped = {labels["instance"] for labels in server.labels("sum_over_time(up[1h]) >= 2")}
            return all(scraped.issuperset(judge.targets) for judge in self._running())

        if not self._wait(lambda: server.is_ready() and has_seen_them_well(), _TIME_TO_START):
            raise DrillError(f"Prometheus had not scraped every drill after {_TIME_TO_START} s")

    def _all_have_shown(self) -> bool:
        self._read_alerts()
        return all([judge.look() for judge in self._judges])  # noqa: C419 - each must look, so no short cut.

    def _read_alerts(self) -> None:
        if self.prometheus is not None:
            # Looking back, so that an alert counts even if it came and went between two looks.
            alerts = self.prometheus.labels('last_over_time(ALERTS{alertstate="firing"}[1d])')
            for judge in self._running():
                ours = (labels["alertname"] for labels in alerts if labels.get("job") == judge.drill.name)
                judge.fired = {name.removeprefix(PREFIX) for name in ours}

    def _running(self) -> list[Judge]:
        return [judge for judge in self._judges if judge.is_running]

    def _keep_alive(self) -> None:
        for judge in self._judges:
            (judge.folder / "alive").touch()

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._cancelled:
            self._keep_alive()
            if condition():
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.5)
        raise DrillError("interrupted")
