"""PromQL over the catalogue, so that no query spells out a metric's name."""

import functools
from typing import Any

from ..monitoring import CollectionRegistry, naming
from ..monitoring.builtin import Builtin

Metric = Builtin[Any]


@functools.cache
def name(metric: Metric) -> str:
    return naming.prometheus_name(metric.on(CollectionRegistry()).descriptor)


# The rest is for panels, and follows the dashboard's variables.

CHOSEN = 'job=~"$job", instance=~"$instance"'


def value(metric: Metric, suffix: str = "") -> str:
    return f"{name(metric)}{suffix}{{{CHOSEN}}}"


def narrowed(query: str, matcher: str) -> str:
    """With `matcher`, such as `rank!=""`, in each of its selectors."""
    return query.replace(CHOSEN, f"{CHOSEN}, {matcher}")


def total(metric: Metric, by: str) -> str:
    """A counter as it stands. Unlike a rate, this shows a series' first event."""
    return f"sum by ({by}) ({value(metric)})"


def rate(metric: Metric, by: str, suffix: str = "") -> str:
    return f"sum by ({by}) (rate({value(metric, suffix)}[$__rate_interval]))"


def busy(sampler: Metric, by: str) -> str:
    """The share of the time that a sampler's durations fill."""
    return rate(sampler, by, "_sum")


def quantile(rank: float, sampler: Metric, by: str) -> str:
    return f"histogram_quantile({rank}, {rate(sampler, f'le, {by}', '_bucket')})"


def overall_mean(sampler: Metric, by: str) -> str:
    """Since the process began: for events too rare to have a rate."""
    return f"sum by ({by}) ({value(sampler, '_sum')}) / sum by ({by}) ({value(sampler, '_count')})"


def age(moment: Metric) -> str:
    return f"time() - {value(moment)}"


def events_in_range(counter: Metric) -> str:
    """`increase()` misses the value with which a series appears, so a series born in the range counts whole."""
    series = value(counter)
    born = f"max_over_time({series}[$__range]) unless {series} offset $__range"
    return f"round(sum(({born}) or increase({series}[$__range])))"
