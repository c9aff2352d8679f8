"""Waiting until those who scrape have seen how a job ended."""

from types import SimpleNamespace

import pytest

from support.programs import eventually
from support.prometheus import fetch
from tapewatch import exporters
from tapewatch.exporters import scrapers


@pytest.mark.parametrize(
    ("visits", "ends_at", "seen"),
    [
        ({}, 1000, True),
        ({"prometheus": [980, 995, 1010]}, 1010, True),
        ({"prometheus": [980, 995, 1010], "top": [998, 999, 1001]}, 1010, True),
        ({"gone": [980, 995]}, 1040, True),
        ({"gone long ago": [500, 515], "passer-by": [900]}, 1000, True),
        ({"new": [990, 1050]}, 1050, True),
        ({"new": [990]}, 1075, False),
    ],
)
def test_the_wait_ends_when_each_scraper_has_come_or_is_overdue(monkeypatch, visits, ends_at, seen):
    known, clock = scrapers.Scrapers(), SimpleNamespace(now=0)

    def tick(_):
        clock.now += 1
        for scraper, moments in visits.items():
            if clock.now in moments:
                known.answered(scraper, clock.now)

    monkeypatch.setattr(scrapers, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=tick))
    while clock.now < 1000:
        tick(1)
    assert (known.wait(75, cancelled=bool), clock.now) == (seen, ends_at)


def test_only_a_whole_page_counts_as_a_visit(registry):
    with exporters.serve_prometheus(0, registry=registry) as server:
        fetch(f"{server.url}?name[]=target_info")
        fetch(server.url.replace("metrics", "healthz"))
        assert server._wait_for_scrapers(600, cancelled=lambda: True)
        fetch(server.url)
        eventually(lambda: not server._wait_for_scrapers(600, cancelled=lambda: True), lambda: "no visit", 60)
