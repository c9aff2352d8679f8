"""Keeps an endpoint up until its run's ending has been scraped. Otherwise the run would look like a lost host."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..exporters import PrometheusServer

LAST_SCRAPE_LIMIT = 75.0
"""How long an ending may wait to be scraped. Prometheus's default interval is a minute."""
_EXPLAIN_AFTER = 2.0
"""A wait of more seconds than this gets a line that says what it is for."""


def stay_for_scrapers(
    server: "PrometheusServer", linger: float, sleep: Callable[[float], bool], say: Callable[[str], None]
) -> None:
    """`sleep(seconds)` says whether a signal has cut it short."""
    began, is_cancelled, has_explained = time.monotonic(), False, False

    def cancelled() -> bool:
        nonlocal is_cancelled, has_explained
        if not has_explained and time.monotonic() - began > max(linger, _EXPLAIN_AFTER):
            has_explained = True
            say("Waiting for the ending to be scraped. Press Ctrl-C to stop.")
        is_cancelled = sleep(0)
        return is_cancelled

    if linger:
        say(f"Serving {server.url} for {linger:g} s more. Press Ctrl-C to stop.")
    server._wait_for_scrapers(LAST_SCRAPE_LIMIT, cancelled)
    if not is_cancelled:
        sleep(began + linger - time.monotonic())
