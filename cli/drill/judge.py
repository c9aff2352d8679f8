"""Follows one drill, and says whether it did what it promised."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlencode

from ...grafana.promql import name
from ..scrape import Endpoint, Page, ScrapeError
from .declaration import Drill
from .processes import Process


@dataclass(frozen=True)
class Verdict:
    drill: str
    fault: str
    moved: Sequence[str]
    alert: str | None
    alert_state: Literal["fired", "silent", "not checked"] | None
    result: Literal["pass", "FAIL", "skip"]
    problem: str | None


class Judge:
    """`fired` holds the alerts that have fired for the drill, or is None if no Prometheus is watching."""

    def __init__(self, drill: Drill, folder: Path) -> None:
        self.drill, self.folder = drill, folder
        self.processes: list[Process] = []
        self.fired: set[str] | None = None
        self._missing = drill.missing()
        self._problem = f"needs {' and '.join(self._missing)}" if self._missing else None
        self._before: dict[Endpoint, Page] = {}
        self._seen: dict[int, str] = {}

    @property
    def is_running(self) -> bool:
        may_be_gone = self.drill.vanishes and (self.folder / "go").exists()
        for words in filter(None, (process.last_words() for process in self.processes if not may_be_gone)):
            self.fail(f"its training {words}")
        return self._problem is None

    @property
    def targets(self) -> list[str]:
        return [path.read_text() for path in sorted(self.folder.glob("*.target"))]

    def fail(self, problem: str) -> None:
        self._problem = self._problem or problem

    def begin(self) -> None:
        """Notes how things stand, and lets the fault loose."""
        if self.drill.alert in (self.fired or ()):
            self.fail("its alert fired before its fault")
        try:
            self._before = {endpoint: endpoint.read(30) for endpoint in map(self._endpoint, self.targets)}
        except ScrapeError as error:
            self.fail(f"its endpoint failed: {error}")
        (self.folder / "go").touch()

    def look(self) -> bool:
        """Reads the metrics that have yet to move, and says whether there is nothing more to wait for."""
        if not self.is_running:
            return True
        for endpoint, before in self._before.items() if self._unmoved() else ():
            with suppress(ScrapeError):  # The next look may do better, and the deadline is the judge of that.
                now = endpoint.read()
                for at, sign in enumerate(self.drill.signs):
                    if at not in self._seen and (change := sign.seen(before, now)):
                        self._seen[at] = f"{sign.metric.name}: {change}"
        if self._unmoved() or self._awaits_alert():
            return False
        (self.folder / "shown").touch()
        return True

    def verdict(self) -> Verdict:
        drill, fired = self.drill, self.fired
        if self.is_running and self._unmoved():
            self.fail(f"{', '.join(self._unmoved())} did not move as expected")
        if self._awaits_alert():
            self.fail("its alert did not fire")
        if drill.silent and fired:
            self.fail(f"{', '.join(sorted(fired))} fired")
        raised = fired if drill.silent else drill.alert in (fired or ())
        has_alert = drill.alert or drill.silent
        return Verdict(
            drill.name,
            drill.fault,
            [self._seen[at] for at in sorted(self._seen)],
            "every alert" if drill.silent else drill.alert,
            None if not has_alert else "not checked" if fired is None else "fired" if raised else "silent",
            "skip" if self._missing else "FAIL" if self._problem else "pass",
            self._problem,
        )

    def _endpoint(self, target: str) -> Endpoint:
        """It asks only for the signs' metrics, since reading whole pages so often would take half a core."""
        names = [
            name(sign.metric) + suffix for sign in self.drill.signs for suffix in ("", "_count", "_bucket")
        ]
        return Endpoint(f"{target}/metrics?{urlencode({'name[]': names}, doseq=True)}")

    def _unmoved(self) -> list[str]:
        return [sign.metric.name for at, sign in enumerate(self.drill.signs) if at not in self._seen]

    def _awaits_alert(self) -> bool:
        return self.fired is not None and self.drill.alert is not None and self.drill.alert not in self.fired
