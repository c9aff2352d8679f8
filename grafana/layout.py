"""What a dashboard is declared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from . import promql
from .promql import Metric


@dataclass(frozen=True)
class Panel:
    title: str
    sentence: str
    unit: str
    """One of Grafana's, such as `s`, `bytes`, `ops` or `percentunit`."""
    queries: Mapping[str, str]
    """PromQL by legend, in which `{{op}}` stands for a label's value."""
    kind: Literal["series", "stat", "name", "heatmap"] = "series"
    """A `name` is a stat that shows only its legend."""
    red_from: float | None = None
    """The value from which a stat is red."""
    words: Sequence[str] = ()
    """What a stat says for 0, 1 and so on."""
    if_empty: str | None = None

    @property
    def is_stat(self) -> bool:
        return self.kind in ("stat", "name")


@dataclass(frozen=True)
class Dashboard:
    name: str
    """Names the file, and makes the uid."""
    title: str
    sentence: str
    rows: Mapping[str, Sequence[Panel]]
    """Panels by the title of their row, the most important row first."""


def legend(by: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in by.split(", "))


def gauge(title: str, sentence: str, unit: str, metric: Metric, by: str) -> Panel:
    return Panel(title, sentence, unit, {legend(by): promql.value(metric)})


def rate(title: str, sentence: str, counter: Metric, by: str, unit: str = "ops") -> Panel:
    return Panel(title, sentence, unit, {legend(by): promql.rate(counter, by)})


def totals(title: str, sentence: str, counter: Metric, by: str) -> Panel:
    """For rare events, each of which shows as a step up."""
    return Panel(title, sentence, "short", {legend(by): promql.total(counter, by)}, if_empty="None")


def latency(title: str, sentence: str, sampler: Metric, by: str) -> Panel:
    queries = {f"{legend(by)} p{rank}": promql.quantile(rank / 100, sampler, by) for rank in (50, 99)}
    return Panel(title, sentence, "s", queries)


def mean_time(title: str, sentence: str, sampler: Metric, by: str) -> Panel:
    return Panel(title, sentence, "s", {legend(by): promql.overall_mean(sampler, by)})


def age(title: str, sentence: str, moment: Metric, by: str) -> Panel:
    return Panel(title, sentence, "s", {legend(by): promql.age(moment)})


def incidents(title: str, sentence: str, counter: Metric) -> Panel:
    """One number for the dashboard's time range, red unless it is 0."""
    queries = {title: promql.events_in_range(counter)}
    return Panel(title, sentence, "short", queries, "stat", red_from=1, if_empty="0")
