"""How an exporter measures itself."""

import logging
import math
import time
from collections.abc import Iterable

from ..monitoring import catalogue
from ..monitoring.source import Source, own_registry
from .errors import Failure, Reason

log = logging.getLogger("tapewatch.exporters")


class Health:
    """Records exports under /tapewatch/export/. Logs the start and the end of an outage, and nothing between."""

    def __init__(
        self,
        source: Source,
        exporter: str,
        activity: str,
        reasons: Iterable[Reason],
        warn_every: float = 0,
    ) -> None:
        self.exporter, self._activity = exporter, activity
        registry = own_registry(source)
        self._attempts = catalogue.EXPORT_ATTEMPTS.on(registry).get_cell(exporter)
        self._duration = catalogue.EXPORT_DURATION.on(registry).get_cell(exporter)
        self._unconfirmed = catalogue.EXPORT_UNCONFIRMED.on(registry).get_cell(exporter)
        self._rejected = catalogue.EXPORT_REJECTED_POINTS.on(registry).get_cell(exporter)
        self._last_success = catalogue.EXPORT_LAST_SUCCESS.on(registry)
        self._failures = catalogue.EXPORT_FAILURES.on(registry)
        # PromQL's increase() is blind to a series' first value, so each has to be seen at 0 first.
        for reason in {*reasons, Reason.INTERNAL}:
            self._failures.get_cell(exporter, reason.value)
        self._failures_in_a_row, self._outage_reported = 0, False
        self._warn_every, self._quiet_until = warn_every, -math.inf

    def begin(self) -> float:
        """Counts an attempt, and returns the moment to pass to `end`."""
        self._attempts.increase_by(1)
        return time.monotonic()

    def end(self, began: float, failure: Failure | None) -> None:
        self._duration.add(time.monotonic() - began)
        if failure is not None:
            self.fail(failure)
            return
        self._last_success.get_cell(self.exporter).set(time.time())
        failures, self._failures_in_a_row = self._failures_in_a_row, 0
        reported, self._outage_reported = self._outage_reported, False
        if reported:
            log.info("%s works again, after %d failure(s)", self._activity, failures)

    def fail(self, failure: Failure, *, always_log: bool = False) -> None:
        self._unconfirmed.increase_by(failure.unconfirmed)
        self._rejected.increase_by(failure.rejected_points)
        self._failures.get_cell(self.exporter, failure.reason.value).increase_by(1)
        self._failures_in_a_row += 1
        if always_log or (not self._outage_reported and time.monotonic() >= self._quiet_until):
            self._outage_reported, self._quiet_until = True, time.monotonic() + self._warn_every
            log.warning(
                "%s failed: %s. Until it works again, failures are only counted.",
                self._activity,
                failure.detail,
            )
