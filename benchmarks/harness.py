"""Runs contenders in turns, each in a process of its own, and compares their figures."""

import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

Measure = Callable[[], float]
"""Takes one measurement. Lower is better."""


@dataclass(frozen=True)
class Contender:
    """`setup` runs once, in a fresh process. It must be picklable: a module's function, or a partial of one."""

    name: str
    setup: Callable[[], Measure]
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Benchmark:
    """Our figure over the best peer's must be `at_most` this. `beside` are shown, but not compared.

    `other_targets` gives some of those, by name, a target too. With `shapes`, each contender measures them in turn, one
    in a round, and the worst counts.
    """

    name: str
    ours: Contender
    peers: Sequence[Contender]
    at_most: float | None = None
    beside: Sequence[Contender] = ()
    unit: str = "s"
    rounds: int = 9
    shapes: Sequence[str] = ()
    other_targets: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    benchmark: Benchmark
    figures: Mapping[str, Sequence[float]]

    def median(self, contender: Contender) -> float:
        return statistics.median(self.figures[contender.name])

    @property
    def best_peer(self) -> Contender:
        return min(self.benchmark.peers, key=self.median)

    def by_shape(self) -> list["Result"]:
        count = len(self.benchmark.shapes) or 1
        return [
            Result(self.benchmark, {name: figures[at::count] for name, figures in self.figures.items()})
            for at in range(count)
        ]

    def ratio_of(self, name: str) -> float:
        """A contender's figure over the best peer's, for the shape where that is worst."""
        return max(
            statistics.median(each.figures[name]) / each.median(each.best_peer) for each in self.by_shape()
        )

    @property
    def ratio(self) -> float:
        return self.ratio_of(self.benchmark.ours.name)

    @property
    def targets(self) -> dict[str, float | None]:
        return {self.benchmark.ours.name: self.benchmark.at_most, **self.benchmark.other_targets}

    @property
    def met(self) -> bool:
        return all(most is None or self.ratio_of(name) <= most for name, most in self.targets.items())


def timed(work: str | Callable[[], object], seconds: float = 0.2, **names: Any) -> Measure:
    """Measures seconds per run of a function, or of a statement that uses `names`, with the collector on."""
    # Setting the names up as locals keeps dictionary lookups out of a figure of a few nanoseconds.
    setup = "import gc; gc.enable()" + "".join(f"; {name} = names[{name!r}]" for name in names)
    timer = timeit.Timer(work, setup, globals={"names": names})
    timer.timeit(2)
    runs, took = timer.autorange()
    number = max(1, round(runs * seconds / took))
    return lambda: timer.timeit(number) / number


def resident(field: str) -> int:
    """Bytes, on Linux. Unlike these figures, getrusage's peak is inherited from the parent process."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def afresh(function: Callable[..., float], *arguments: Any) -> Measure:
    """Takes each measurement in a new process, since a peak of memory never falls."""

    def measure() -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()

    return measure


def import_time(module: str) -> Measure:
    script = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"

    def measure() -> float:
        # An installed package has its bytecode, and a checkout gets it only if Python may write it.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    measure()  # Writes the bytecode.
    return measure


def run(benchmark: Benchmark) -> Result:
    contenders = [benchmark.ours, *benchmark.peers, *benchmark.beside]
    figures: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    with ExitStack() as stack:
        workers = {contender.name: stack.enter_context(_Worker(contender)) for contender in contenders}
        for _ in range(benchmark.rounds):
            for name, worker in workers.items():
                time.sleep(0.15)  # The last contender's thread pool spins for a while before it sleeps.
                figures[name].append(worker.measure())
    return Result(benchmark, figures)


class _Worker:
    def __init__(self, contender: Contender) -> None:
        self._contender = contender

    def __enter__(self) -> Self:
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(self._contender.setup, theirs))
        saved = dict(os.environ)
        os.environ.update({"TF_CPP_MIN_LOG_LEVEL": "3", **self._contender.env})
        try:
            self._process.start()
        finally:
            os.environ.clear()
            os.environ.update(saved)
        theirs.close()
        self._pipe.recv()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._pipe.close()
        self._process.join(10)
        self._process.kill()

    def measure(self) -> float:
        self._pipe.send(None)
        return float(self._pipe.recv())


def _serve(setup: Callable[[], Measure], pipe: Connection) -> None:
    measure = setup()
    pipe.send(None)
    try:
        while True:
            pipe.recv()
            pipe.send(measure())
    except EOFError:
        pass
