"""Reads a prometheus-client registry, or scrapes a URL."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from .. import naming
from ..descriptor import MetricDescriptor
from .samples import Samples
from .snapshot import Family, Labels, Reading, Snapshot

SCRAPE_TIMEOUT = 10.0
MAX_PAGE_BYTES = 256 * 2**20

_CUMULATIVE_TYPES = ("counter", "histogram", "summary")


class _PrometheusNames:
    def exported_name(self, descriptor: MetricDescriptor) -> str:
        return naming.prometheus_name(descriptor)

    def spellings(self, name: str) -> list[str]:
        return [naming.sanitize(name), f"{naming.sanitize(name)}_total"]


class PrometheusRegistrySource(_PrometheusNames):
    def __init__(self, registry: Any) -> None:
        self._registry = registry

    def read(self, name: str | None = None) -> Snapshot:
        snapshot = _convert(self._registry.collect())
        # No public call gives the labels of a metric without series. Lacking these, a query by label is
        # refused rather than left unchecked.
        collectors = getattr(self._registry, "_names_to_collectors", {})
        for family in snapshot.values():
            if not family.series:
                family.label_names = getattr(collectors.get(family.name), "_labelnames", None)
        return snapshot


class ScrapeSource(_PrometheusNames):
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"expected a URL such as http://127.0.0.1:9464/metrics, got {url!r}")
        self._url = url

    def read(self, name: str | None = None) -> Snapshot:
        # Every pytest run loads this module, and few of them scrape.
        from .. import http_client, text_format

        try:
            # Like Prometheus, follow redirects and ignore the environment's proxy.
            reply = http_client.request(
                "GET",
                self._url,
                text_format.ACCEPT,
                deadline=time.monotonic() + SCRAPE_TIMEOUT,
                max_bytes=MAX_PAGE_BYTES,
                use_proxy=False,
                redirects=10,
            )
        except http_client.RequestError as error:
            raise ConnectionError(f"cannot scrape {self._url}: {error}") from error
        if not 200 <= reply.status < 300:
            raise ConnectionError(f"cannot scrape {self._url}: HTTP {reply.status}")
        try:
            return _convert(text_format.parse(reply.body.decode()))
        except (ValueError, LookupError, OverflowError) as error:  # The last two: a malformed histogram.
            raise ValueError(
                f"{self._url} gave no usable page in the Prometheus text format: {error}"
            ) from error


def _convert(metrics: Iterable[Any]) -> Snapshot:
    metrics = list(metrics)
    # In the text format, creation times are gauges of their own. They are start times, not metrics.
    creations = {f"{metric.name}_created" for metric in metrics if metric.type in _CUMULATIVE_TYPES}
    starts = {
        (sample.name.removesuffix("_created"), frozenset(sample.labels.items())): sample.value
        for metric in metrics
        for sample in metric.samples
        if sample.name in creations
    }
    snapshot: Snapshot = {}
    for metric in metrics:
        if metric.name in creations:
            continue
        values: dict[Labels, Any]
        if metric.type in ("histogram", "summary"):
            family, values = Family(metric.name, "sampler"), _distributions(metric)
        else:
            suffix = {"counter": "_total", "info": "_info"}.get(metric.type, "")
            family = Family(metric.name + suffix, "counter" if metric.type == "counter" else "gauge")
            values = {frozenset(s.labels.items()): s.value for s in metric.samples if s.name not in creations}
        # The parser yields a family for each line that has no TYPE.
        series = snapshot.setdefault(family.name, family).series
        for labels, value in values.items():
            series[labels] = Reading(value, starts.get((metric.name, labels)))
    return snapshot


def _distributions(metric: Any) -> dict[Labels, Samples]:
    totals: defaultdict[Labels, dict[str, float]] = defaultdict(dict)
    buckets: defaultdict[Labels, dict[float, float]] = defaultdict(dict)
    for sample in metric.samples:
        part, labels = sample.name.removeprefix(metric.name), dict(sample.labels)
        if part == "_bucket":
            limit = float(labels.pop("le"))
            buckets[frozenset(labels.items())][limit] = sample.value
        elif part in ("_count", "_sum"):
            totals[frozenset(labels.items())][part] = sample.value
    found = {
        labels: Samples(int(parts.get("_count", 0)), parts.get("_sum", math.nan), math.nan)
        for labels, parts in totals.items()
    }
    for key, cumulative in buckets.items():
        steps = pairwise([(-math.inf, 0.0), *sorted(cumulative.items())])
        counts = {limit: int(count - below) for (_, below), (limit, count) in steps}
        found[key] = Samples._bucketed(counts, totals[key].get("_sum", math.nan))
    return found
