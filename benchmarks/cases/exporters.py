"""The time of a scrape, and what being scraped and pushing take from training."""

import math
import select
import statistics
import subprocess
import sys
import threading
import time
from functools import partial

from ..backend import scrape
from ..harness import Benchmark, Contender, Measure, timed
from ..workloads import Step, tapewatch_mlp_step
from .monitoring import LIMITS, SAMPLE

WINDOW, SHORT_WINDOW = 5, 0.2


def our_scrape(count: int) -> Measure:
    from tapewatch import exporters, monitoring

    latency = monitoring.Sampler("/bench/latency", monitoring.ExplicitBuckets(LIMITS), "Latency.", "user")
    for user in range(count):
        latency.get_cell(f"user-{user}").add(SAMPLE)
    return timed(partial(scrape, exporters.serve_prometheus(0).url))


def prometheus_scrape(count: int) -> Measure:
    from prometheus_client import Histogram, start_http_server

    latency = Histogram("bench_latency", "Latency.", ["user"], buckets=LIMITS)
    for user in range(count):
        latency.labels(f"user-{user}").observe(SAMPLE)
    server, _ = start_http_server(0, "127.0.0.1")
    return timed(partial(scrape, f"http://127.0.0.1:{server.server_port}/metrics"))


def scrape_per_series(count: int) -> Measure:
    measure = our_scrape(count)
    return lambda: measure() / count


def monitored_step() -> Step:
    """A small model, whose step is mostly Python and so suffers most from another thread's hold on the GIL."""
    from tapewatch import monitoring

    step, monitor = tapewatch_mlp_step((64, 64, 10), 32), monitoring.TrainingMonitor()

    def run() -> None:
        with monitor.step(examples=32):
            step()

    return run


def mean_time(step: Step, seconds: float) -> float:
    began, steps = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < seconds:
        step()
        steps += 1
    return took / steps


def training_alone(period: float) -> Measure:
    step = monitored_step()

    def measure() -> float:
        mean_time(step, period / 2)
        return mean_time(step, WINDOW)

    return measure


def start_backend() -> tuple[subprocess.Popen[str], str]:
    command = [sys.executable, "-m", "benchmarks.backend"]
    backend = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return backend, backend.stdout.readline().strip()


def training_exported(period: float) -> Measure:
    from tapewatch import exporters

    step, count = monitored_step(), round(WINDOW / period)
    backend, endpoint = start_backend()

    def measure() -> float:
        # They run only for this turn, so as not to slow the other contender's.
        with exporters.serve_prometheus(0) as server, exporters.push_otlp(endpoint, interval=period):
            mean_time(step, period / 2)  # Keeps the pushes away from the window's edges.
            print(server.url, count, period, file=backend.stdin, flush=True)
            figure = mean_time(step, WINDOW)
            pushes = int(backend.stdout.readline())
        if pushes < 0.8 * count:
            raise RuntimeError(f"the window held {pushes} pushes, not {count}")
        return figure

    return measure


def training(period: float, at_most: float | None) -> Benchmark:
    return Benchmark(
        f"Training step, with a scrape and a push every {period} s",
        Contender("tapewatch, exporting", partial(training_exported, period)),
        [Contender("tapewatch, no exporter", partial(training_alone, period))],
        at_most,
        rounds=7,
    )


def slowdown(period: float, exporting: bool) -> Measure:
    """From the steps lost in short windows that hold one scrape and one push, against the windows between them.

    A machine's speed drifts by more than 2% within seconds, but little from one such window to the next.
    """
    from tapewatch import exporters

    step, (backend, endpoint) = monitored_step(), start_backend()
    server, pusher = exporters.serve_prometheus(0), exporters.push_otlp(endpoint, interval=math.inf)

    def lost_seconds() -> float:
        before = mean_time(step, SHORT_WINDOW / 2)
        print(server.url, int(exporting), SHORT_WINDOW, file=backend.stdin, flush=True)
        push = threading.Timer(SHORT_WINDOW / 10, pusher.flush if exporting else lambda: None)
        push.start()
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < SHORT_WINDOW or push.is_alive() or not answered(backend):
            step()
            steps += 1
        took = time.perf_counter() - began
        backend.stdout.readline()
        return took - steps * (before + mean_time(step, SHORT_WINDOW / 2)) / 2

    lost_seconds()
    return lambda: 1 + statistics.mean(lost_seconds() for _ in range(10)) / period


def answered(backend: subprocess.Popen[str]) -> bool:
    return bool(select.select([backend.stdout], [], [], 0)[0])


def paired(period: float, at_most: float | None) -> Benchmark:
    return Benchmark(
        f"Training with a scrape and a push every {period} s, from paired windows",
        Contender("exporting", partial(slowdown, period, True)),
        [Contender("the same windows with neither", partial(slowdown, period, False))],
        at_most,
        unit="times",
        rounds=7,
    )


BENCHMARKS = [
    Benchmark(
        "Scrape of 10,000 histogram series, as gzipped OpenMetrics",
        Contender("tapewatch", partial(our_scrape, 10_000)),
        [Contender("prometheus-client", partial(prometheus_scrape, 10_000))],
        at_most=1.2,
        rounds=5,
    ),
    # Linear is a ratio of 1 and quadratic one of 10.
    Benchmark(
        "Scrape time for each histogram series",
        Contender("tapewatch, 10,000 series", partial(scrape_per_series, 10_000)),
        [Contender("tapewatch, 1,000 series", partial(scrape_per_series, 1_000))],
        at_most=1.5,
        rounds=5,
    ),
    training(5, at_most=1.02),
    training(1, at_most=None),
    paired(5, at_most=1.02),
    paired(1, at_most=None),
]
