"""The cost of updating, keeping, collecting and importing metrics."""

import gc
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ..harness import Benchmark, Contender, Measure, import_time, timed

# Every sampler has these 24 limits, and takes a sample from the middle of them.
LIMITS = [1e-6 * 2**power for power in range(24)]
SAMPLE = 0.003


def cells(module: str, statement: str) -> Measure:
    """tapewatch and TensorFlow, which share an API."""
    monitoring = import_module(module)
    counter = monitoring.Counter("/bench/requests", "Requests.", "route")
    buckets = monitoring.ExponentialBuckets(LIMITS[0], 2, len(LIMITS))
    sampler = monitoring.Sampler("/bench/latency", buckets, "Latency.", "route")
    held = {"count": counter.get_cell("/home"), "sample": sampler.get_cell("/home")}
    # TensorFlow frees a metric's cells with the metric, so the sampler has to be kept too.
    return timed(statement, counter=counter, sampler=sampler, **held)


def prometheus(statement: str) -> Measure:
    from prometheus_client import Counter, Histogram

    counter = Counter("requests", "Requests.", ["route"])
    histogram = Histogram("latency", "Latency.", ["route"], buckets=LIMITS)
    return timed(statement, counter=counter, count=counter.labels("/home"), sample=histogram.labels("/home"))


def opentelemetry(statement: str) -> Measure:
    from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    provider = MeterProvider([InMemoryMetricReader()], exemplar_filter=AlwaysOffExemplarFilter())
    meter = provider.get_meter("bench")
    histogram = meter.create_histogram("latency", explicit_bucket_boundaries_advisory=LIMITS)
    return timed(
        statement, counter=meter.create_counter("requests"), histogram=histogram, home={"route": "/home"}
    )


def update(name: str, on_cells: str, on_prometheus: str, on_opentelemetry: str) -> Benchmark:
    peers = [
        Contender("TensorFlow", partial(cells, "tensorflow.python.eager.monitoring", on_cells)),
        Contender("prometheus-client", partial(prometheus, on_prometheus)),
        Contender("OpenTelemetry SDK", partial(opentelemetry, on_opentelemetry)),
    ]
    ours = Contender("tapewatch", partial(cells, "tapewatch.monitoring", on_cells))
    return Benchmark(name, ours, peers, at_most=1 / 8)


def our_series(count: int) -> Any:
    from tapewatch import monitoring

    registry = monitoring.CollectionRegistry()
    counter = monitoring.Counter("/bench/requests", "Requests.", "user", max_cells=count, registry=registry)
    for user in range(count):
        counter.get_cell(f"user-{user}").increase_by(1)
    return registry


def prometheus_series(count: int) -> Any:
    from prometheus_client import Counter

    counter = Counter("requests", "Requests.", ["user"], registry=None)
    for user in range(count):
        counter.labels(f"user-{user}").inc()
    return counter


def bytes_per_series(build: Callable[[int], object], count: int = 10_000) -> Measure:
    """All that Python's allocators hold for a series: its cell, its label's text and its share of the table."""
    build(1)  # Leaves the imports out of the figure.

    def measure() -> float:
        gc.collect()
        tracemalloc.start()
        kept = build(count)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del kept
        return held / count

    return measure


def collection_per_series(count: int) -> Measure:
    measure = timed(our_series(count).collect_metrics, seconds=0.5)
    return lambda: measure() / count


BENCHMARKS = [
    update("Counter increment", "count.increase_by(1)", "count.inc(1)", "counter.add(1, home)"),
    update(
        "Sampler add",
        f"sample.add({SAMPLE})",
        f"sample.observe({SAMPLE})",
        f"histogram.record({SAMPLE}, home)",
    ),
    update(
        "Labelled increment, with the lookup",
        "counter.get_cell('/home').increase_by(1)",
        "counter.labels('/home').inc(1)",
        "counter.add(1, home)",
    ),
    Benchmark(
        "Memory of a counter's series",
        Contender("tapewatch", partial(bytes_per_series, our_series)),
        [Contender("prometheus-client", partial(bytes_per_series, prometheus_series))],
        at_most=1 / 2,
        unit="B",
        rounds=3,
    ),
    # Linear is a ratio of 1 and quadratic one of 10. The margin is for a table that outgrows the CPU's caches.
    Benchmark(
        "Collection time for each series",
        Contender("tapewatch, 100,000 series", partial(collection_per_series, 100_000)),
        [Contender("tapewatch, 10,000 series", partial(collection_per_series, 10_000))],
        at_most=1.5,
    ),
    Benchmark(
        "Import",
        Contender("tapewatch.monitoring", partial(import_time, "tapewatch.monitoring")),
        [Contender("prometheus_client", partial(import_time, "prometheus_client"))],
        at_most=1,
    ),
]
