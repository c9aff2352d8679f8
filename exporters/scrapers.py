"""Who scrapes the endpoint and how often, so that a job that has ended can wait until they have seen it."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

_MAX_SCRAPERS = 64
_POLL_SECONDS = 0.05
# A fast scraper on a busy machine can be late by far more than its own interval.
_SHORTEST_PATIENCE = 5.0


class _Visit(NamedTuple):
    began: float
    interval: float | None


class Scrapers:
    def __init__(self) -> None:
        self._latest: dict[Hashable, _Visit] = {}
        self._lock = threading.Lock()

    def answered(self, scraper: Hashable, began: float) -> None:
        """Notes that a scrape of all the metrics, begun at this monotonic time, was answered."""
        with self._lock:
            before = self._latest.pop(scraper, None)
            if before is not None and before.began > began:  # Its scrapes overlapped.
                self._latest[scraper] = before
            else:
                self._latest[scraper] = _Visit(began, before and began - before.began)
            if len(self._latest) > _MAX_SCRAPERS:
                del self._latest[next(iter(self._latest))]

    def wait(self, limit: float, cancelled: Callable[[], bool]) -> bool:
        """Waits until each scraper has come again, or is two of its intervals late. False if cut short.

        A scraper that came only once has no known interval, so it is waited for until the limit. It is taken
        for a passer-by if that one visit is further back than the limit.
        """
        start = time.monotonic()
        while True:
            with self._lock:
                now = time.monotonic()
                awaited = any(
                    visit.began <= start and now < _given_up_at(visit, start, limit)
                    for visit in self._latest.values()
                )
            if not awaited or now >= start + limit or cancelled():
                return not awaited
            time.sleep(_POLL_SECONDS)


def _given_up_at(visit: _Visit, start: float, limit: float) -> float:
    if visit.interval is None:
        return math.inf if start - visit.began < limit else start
    return visit.began + visit.interval + max(2 * visit.interval, _SHORTEST_PATIENCE)
