"""What `tapewatch run` costs a job, and what it takes itself. A peer named "allowed" is a limit, not a measurement."""

import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from ..harness import Benchmark, Contender, Measure

RUN = [str(Path(sys.executable).with_name("tapewatch")), "run", "--port", "0", "--"]
STEPS, JOBS = 500, 3
SCRAPE_INTERVAL = 5.0

TRAINS = """
import sys, time, torch
torch.set_flush_denormal(True)
nn = torch.nn
model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(True), nn.Linear(256, 128), nn.ReLU(True), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters(), fused=True)
batch = torch.randn(128, 784), torch.randint(10, (128,))
for line in sys.stdin:
    loader = torch.utils.data.DataLoader([batch] * int(line), batch_size=None)
    began = time.perf_counter()
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    print((time.perf_counter() - began) / int(line), flush=True)
"""

SIMULATES_RANKS = """
import os, select, sys
from tapewatch.monitoring import TrainingMonitor
for rank in range(int(sys.argv[1])):
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        monitor = TrainingMonitor()
        os.write(1, b"ready\\n")
        while not select.select([0], [], [], 0.1)[0]:
            monitor.record_data_wait(0.01)
            monitor.record_step(0.09, 128)
            for record in monitor.record_loss, monitor.record_gradient_norm:
                record(os.times().elapsed)
        sys.exit()
sys.stdin.read()
"""

_jobs = ExitStack()
"""These end with the contender's process, which closes their input."""


def _start(command: list[str]) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def step_time(prefix: list[str], steps: int = STEPS) -> Measure:
    """Two processes differ by more than the watching costs, so a figure is the median of several."""
    jobs = [_jobs.enter_context(_start([*prefix, sys.executable, "-c", TRAINS])) for _ in range(JOBS)]

    def train(job: subprocess.Popen[str]) -> float:
        print(steps, file=job.stdin, flush=True)
        return float(job.stdout.readline())

    def measure() -> float:
        return median(map(train, jobs))

    measure()
    return measure


def added_at_start() -> Measure:
    """Until the script's first line. An installed package has its bytecode, so Python may write it here."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def start_up(prefix: list[str]) -> float:
        command, began = [*prefix, sys.executable, "-c", "import time; print(time.time())"], time.time()
        return float(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)) - began

    start_up(RUN)
    return lambda: start_up(RUN) - start_up([])


@contextmanager
def _supervising(ranks: int) -> Iterator[tuple[list[psutil.Process], str]]:
    """Gives the supervisor with its helper, and its address."""
    with _start([*RUN, sys.executable, "-c", SIMULATES_RANKS, str(ranks)]) as job:
        url = job.stderr.readline().split()[-1]
        for _ in range(ranks):
            job.stdout.readline()
        time.sleep(2)
        supervisor = psutil.Process(job.pid)
        helpers = [child for child in supervisor.children() if SIMULATES_RANKS not in child.cmdline()]
        try:
            yield [supervisor, *helpers], url
        finally:
            job.stdin.close()
            while job.poll() is None:  # Once the job has ended, Ctrl-C stops the wait for another scrape.
                time.sleep(1)
                job.send_signal(signal.SIGINT)


def _scrape(url: str) -> bytes:
    return urllib.request.urlopen(urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})).read()


def _watch(ranks: int, scrapes: int) -> tuple[float, int]:
    """The supervisor's share of a core, and its resident bytes."""
    with _supervising(ranks) as (processes, url):
        _scrape(url)
        began, before = time.perf_counter(), sum(sum(each.cpu_times()[:2]) for each in processes)
        for _ in range(scrapes):
            time.sleep(SCRAPE_INTERVAL)
            _scrape(url)
        used = sum(sum(each.cpu_times()[:2]) for each in processes) - before
        return used / (time.perf_counter() - began), sum(each.memory_info().rss for each in processes)


def percent_of_a_core(ranks: int, per: int = 1) -> Measure:
    return lambda: 100 * _watch(ranks, scrapes=3)[0] / per


def memory(ranks: int) -> Measure:
    return lambda: _watch(ranks, scrapes=1)[1]


def limit(figure: float) -> Measure:
    return lambda: figure


def _within(name: str, setup: partial[Measure], allowed: float, unit: str, rounds: int) -> Benchmark:
    peers = [Contender("allowed", partial(limit, allowed))]
    return Benchmark(name, Contender("tapewatch run", setup), peers, at_most=1, unit=unit, rounds=rounds)


BENCHMARKS = [
    Benchmark(
        "Unedited PyTorch step of the MLP 784-256-128-10, batch 128",
        Contender("under tapewatch run", partial(step_time, RUN)),
        [Contender("bare", partial(step_time, []))],
        at_most=1.03,
    ),
    _within("Time that the supervisor adds to a job's start", partial(added_at_start), 0.3, "s", 9),
    _within("Supervisor's resident memory with 8 ranks", partial(memory, 8), 60e6, "B", 3),
    _within(
        "Supervisor's CPU with 8 ranks, scraped every 5 s", partial(percent_of_a_core, 8), 2, "% of a core", 3
    ),
    Benchmark(
        "Supervisor's CPU for each rank, scraped every 5 s",
        Contender("of 64", partial(percent_of_a_core, 64, per=64)),
        [Contender("of 8", partial(percent_of_a_core, 8, per=8))],
        at_most=1,
        unit="% of a core",
        rounds=3,
    ),
]
