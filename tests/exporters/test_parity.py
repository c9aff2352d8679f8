"""Arbitrary metrics arrive by every route with the values that were recorded.

The oracle is the list of updates, not the registry's reading of it. Names are checked by applying OpenTelemetry's
rules for Prometheus, written out again here, to what arrived over OTLP.
"""

import math
import random
import re
from contextlib import suppress
from itertools import accumulate

import pytest
from prometheus_client.openmetrics import parser as openmetrics_parser
from prometheus_client.parser import text_string_to_metric_families

from support.otlp import HttpReceiver, Rotel, attributes_of, data_of, metrics_of, number_of
from support.programs import eventually
from support.prometheus import Prometheus, Pushgateway, fetch
from tapewatch import exporters, monitoring

# The random names are awkward on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.* reaches Prometheus with")

UNITS = {"": "", "s": "seconds", "By": "bytes", "m/s": "meters_per_second", "{job}": "", "%": "percent"}
WORDS = ["a", "Load", "x-y", "v1.2", "b__c", "total", "seconds", "info", "count", "sum", "created"]
LABELS = ["op", "dev.name", "two words", "A-1"]
TEXTS = ["plain", "back\\slash", 'a "quote"', "new\nline", "\\n", "наука 科学 🙂", "a,b=c}", " "]
NUMBERS = [0.0, 0.1, 1.0, 2.5, 1e-9, 1e7, 123456789.125, 1e300]
QUANTILES = {0: "0.0", 50: "0.5", 99.9: "0.999", 100: "1.0"}
GAUGE_VALUES = {
    "IntGauge": [0, -5, 2**63 - 1, -(2**63)],
    "DoubleGauge": [*NUMBERS, -1.5, math.nan, math.inf, -math.inf],
    "BoolGauge": [True, False],
    "StringGauge": TEXTS,
}


def declare(chance, registry):
    """Declares one metric and updates it. Returns it, and (suffix, labels, value) for each series."""
    kind = chance.choice(["Counter", "Sampler", "PercentileSampler", *GAUGE_VALUES])
    name = "/p/" + "/".join(chance.choices(WORDS, k=chance.randint(1, 3)))
    unit = "" if kind == "StringGauge" else chance.choice(list(UNITS))
    if name in registry.descriptors():
        raise monitoring.DuplicateMetricError(name)
    labels = chance.sample(LABELS, chance.randint(0, 3))
    limits = sorted(chance.sample([-1.0, *NUMBERS], chance.randint(1, 4)))
    first = [monitoring.ExplicitBuckets(limits)] if kind == "Sampler" else []
    options = {"percentiles": list(QUANTILES)} if kind == "PercentileSampler" else {}
    metric = getattr(monitoring, kind)(
        name, *first, chance.choice(TEXTS), *labels, unit=unit, registry=registry, **options
    )
    cells = dict.fromkeys(tuple(chance.choices(TEXTS, k=len(labels))) for _ in range(chance.randint(0, 3)))
    return metric, [
        (suffix, dict(zip(labels, values, strict=True)) | extra, number)
        for values in cells
        for suffix, extra, number in update(chance, kind, metric.get_cell(*values), limits)
    ]


def update(chance, kind, cell, limits):
    if kind == "Counter":
        cell.increase_by(count := chance.choice([0, 1, 12345678, 2**63 - 1]))
        return [("", {}, count)]
    if kind in GAUGE_VALUES:
        cell.set(value := chance.choice(GAUGE_VALUES[kind]))
        return [("", {"value": value}, 1) if kind == "StringGauge" else ("", {}, value)]
    samples, total = chance.choices([-1.0, *NUMBERS], k=chance.randint(0, 6)), 0.0
    for sample in samples:
        cell.add(sample)
        total += sample
    if kind == "PercentileSampler":
        ranks = {text: min(int(p * len(samples) / 100), len(samples) - 1) for p, text in QUANTILES.items()}
        return [("", {"quantile": text}, sorted(samples)[rank]) for text, rank in ranks.items() if samples]
    rows = [("_bucket", {"le": limit}, sum(x <= limit for x in samples)) for limit in [*limits, math.inf]]
    return rows + [("_count", {}, len(samples))] + [("_sum", {}, total)] * (min(samples, default=0) >= 0)


def by_the_rules(name, unit, is_counter):
    name = re.sub(r"[^A-Za-z0-9]+", "_", name)
    name = name.removesuffix("_total") if is_counter else name
    if UNITS[unit] and not name.endswith(f"_{UNITS[unit]}"):
        name += f"_{UNITS[unit]}"
    return name + "_total" * is_counter


def key(name, labels):
    """A series' identity in Prometheus. Programs differ in how they spell a bucket's limit."""
    pairs = {re.sub(r"[^A-Za-z0-9]+", "_", k): float(v) if k == "le" else v for k, v in labels.items()}
    return name, frozenset(pairs.items())


class World:
    """Arbitrary metrics. `expected` maps series to values, and `openmetrics` is the part that format allows."""

    def __init__(self, seed, size):
        chance, self.registry = random.Random(seed), monitoring.CollectionRegistry()
        self.expected, self.openmetrics = {}, {}
        while len(self.registry.descriptors()) < size:
            with suppress(monitoring.DuplicateMetricError):
                self._add(*declare(chance, self.registry))

    def _add(self, metric, rows):
        descriptor = metric.descriptor
        name = by_the_rules(descriptor.name[1:], descriptor.unit, isinstance(metric, monitoring.Counter))
        if isinstance(metric, monitoring.StringGauge):
            name = name.removesuffix("_info") + "_info"
        summed = [labels for suffix, labels, _ in rows if suffix == "_sum"]
        for suffix, labels, value in rows:
            self.expected[key(name + suffix, labels)] = value
            if suffix not in ("_sum", "_count") or (labels in summed and descriptor.bucket_limits[0] >= 0):
                self.openmetrics[key(name + suffix, labels)] = value


def from_otlp(requests):
    found = {}
    for metric in (
        metric for request in requests for metric in metrics_of(request) if metric.name[:2] == "p."
    ):
        kind = metric.WhichOneof("data")
        name = by_the_rules(metric.name, metric.unit, kind == "sum")
        for point in data_of(metric).data_points:
            labels = attributes_of(point)
            if kind != "histogram":
                found[key(name, labels)] = number_of(point)
                continue
            for limit, count in zip(
                [*point.explicit_bounds, math.inf], accumulate(point.bucket_counts), strict=True
            ):
                found[key(f"{name}_bucket", labels | {"le": limit})] = count
            found[key(f"{name}_count", labels)] = point.count
            if point.HasField("sum"):
                found[key(f"{name}_sum", labels)] = point.sum
    return found


def from_prometheus(samples):
    """Leaves out the labels that name the target."""
    return {
        key(name, {k: v for k, v in labels.items() if k not in ("job", "instance", "__name__")}): value
        for name, labels, value in samples
        if name.startswith("p_")
    }


def from_text(page):
    return from_prometheus(
        sample[:3] for family in text_string_to_metric_families(page) for sample in family.samples
    )


def exactly(series, convert=lambda value: value):
    """Makes NaN equal to itself."""
    return {name: "NaN" if value != value else convert(value) for name, value in series.items()}


@pytest.mark.parametrize("seed", range(25))
def test_both_routes_agree_with_what_was_recorded(seed, http):
    world = World(seed, size=25)
    with exporters.serve_prometheus(0, registry=world.registry) as server:
        text, strict = fetch(server.url), fetch(server.url, {"Accept": "application/openmetrics-text"})
    exporters.push_otlp(
        http.url, registry=world.registry, temporality=["cumulative", "delta"][seed % 2]
    ).close()
    assert exactly(from_otlp(http.requests)) == exactly(world.expected)
    assert exactly(from_text(text)) == exactly(world.expected, float)
    families = openmetrics_parser.text_string_to_metric_families(strict)
    samples = [s[:3] for family in families for s in family.samples if s.name != f"{family.name}_created"]
    assert exactly(from_prometheus(samples)) == exactly(world.openmetrics, float)


def test_a_real_prometheus_reads_them_over_tls_with_a_token(tmp_path, certificate):
    world, (certfile, keyfile) = World(100, size=120), certificate
    job = {
        "scheme": "https",
        "tls_config": {"ca_file": str(certfile)},
        "authorization": {"credentials": "t0ken"},
    }
    with (
        exporters.serve_prometheus(
            0, registry=world.registry, certfile=certfile, keyfile=keyfile, token="t0ken"
        ) as server,
        Prometheus(tmp_path, [f"127.0.0.1:{server.port}"], scrape_interval="1s", **job) as prometheus,
    ):
        result = prometheus.wait_for('{__name__=~"p_.*"}')
    found = from_prometheus((labels["__name__"], labels, value) for labels, value in result)
    start_times = {
        series for series in found.keys() - world.openmetrics.keys() if series[0].endswith("_created")
    }
    assert exactly({series: found[series] for series in found.keys() - start_times}) == exactly(
        world.openmetrics, float
    )


def test_a_real_pushgateway_holds_them(tmp_path):
    world = World(101, size=120)
    with (
        Pushgateway(tmp_path) as gateway,
        exporters.push_gateway(gateway.url, registry=world.registry) as pusher,
    ):
        assert pusher.flush()
        found = from_text(fetch(f"{gateway.url}/metrics"))
    unknown_sums = {
        series for series, value in found.items() if series not in world.expected and math.isnan(value)
    }
    assert exactly({series: found[series] for series in found.keys() - unknown_sums}) == exactly(
        world.expected, float
    )


@pytest.mark.parametrize(
    ("protocol", "compression"), [("http/protobuf", "none"), ("http/protobuf", "gzip"), ("grpc", "gzip")]
)
def test_rotel_passes_them_on(tmp_path, protocol, compression):
    world = World(102, size=120)
    with HttpReceiver() as sink, Rotel(tmp_path, sink) as rotel:
        options = {"protocol": protocol, "compression": compression, "registry": world.registry}
        with exporters.push_otlp(rotel.endpoints[protocol], **options) as pusher:
            assert pusher.flush()
        eventually(lambda: sink.requests, rotel.log)
    assert exactly(from_otlp(sink.requests)) == exactly(world.expected)
