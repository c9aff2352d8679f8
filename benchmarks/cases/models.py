"""Training steps of real models beside eager PyTorch: their time, their memory, and their time on busy cores.

Each row is the worst of three shapes, which BENCHMARK_SEED draws.
"""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

from ..architectures import Model, drawn
from ..harness import Benchmark, Contender, Measure, afresh, resident
from ..workloads import Step, torch_at_its_best

SEED = int(os.environ.get("BENCHMARK_SEED", "0"))
TARGETS = {  # Over eager PyTorch: eager, and traced.
    "GPT": (1.0, 0.85),
    "ResNet-18": (1.0, 0.9),
    "CNN with random channels": (0.9, 0.8),
    "depthwise-separable CNN": (1.2, 1.0),
    "LSTM": (1.2, 1.0),
    "small MLP": (0.4, 0.25),
}
TURNS, TURN_SECONDS = 3, 0.2
Build = Callable[[Model], Step]


def in_tapewatch(model: Model, traced: bool = False) -> Step:
    from ..builders import in_tapewatch as builder

    return (builder.trainer_step if model.layers[0].kind == "dense" else builder.step)(model, traced)


def in_torch(model: Model, compiled: bool = False) -> Step:
    from ..builders import in_torch as builder

    return builder.step(model, compiled)


def median_time(step: Step, seconds: float = TURN_SECONDS) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def warmed_steps(family: str, build: Build) -> "itertools.cycle[Step]":
    steps = [build(model) for model in drawn(family, SEED)]
    for step in steps:
        median_time(step, 0)
    return itertools.cycle(steps)


def step_time(family: str, build: Build) -> Measure:
    steps = warmed_steps(family, build)
    return lambda: median_time(next(steps))


def floor(family: str) -> Measure:
    """The multiplications of a step's products, forward and twice backward, at the speed of one large product."""
    import tapewatch.runtime as tw

    side, models = 1536, itertools.cycle(drawn(family, SEED))
    x = tw.ones([side, side])
    return lambda: median_time(lambda: x @ x, 0.1) * 3 * next(models).multiplications / side**3


def busy_time(family: str) -> Measure:
    """The mean, since it is a few long waits that would ruin it."""
    steps = warmed_steps(family, in_tapewatch)

    def measure() -> float:
        step, spin = next(steps), [sys.executable, "-S", "-c", "print(flush=True)\nwhile True: pass"]
        others = [subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in range(os.cpu_count() or 1)]
        try:
            for other in others:
                assert other.stdout is not None
                other.stdout.readline()
            began, count = time.perf_counter(), 0
            while time.perf_counter() < began + 3 * TURN_SECONDS:
                step()
                count += 1
            return (time.perf_counter() - began) / count
        finally:
            for other in others:
                other.kill()
                other.communicate()

    return measure


def growth(build: Build, model: Model, imports: tuple[str, ...]) -> float:
    for module in imports:
        import_module(module)
    baseline, step = resident("VmRSS"), build(model)
    for _ in range(4):
        step()
    return resident("VmHWM") - baseline


def peak_memory(family: str, build: Build, *imports: str) -> Measure:
    measures = itertools.cycle([afresh(growth, build, model, imports) for model in drawn(family, SEED)])
    return lambda: next(measures)()


def row(title: str, family: str, turns: int = TURNS) -> "partial[Benchmark]":
    shapes = [model.name for model in drawn(family, SEED)]
    return partial(Benchmark, f"{title}: {family}", shapes=shapes, rounds=turns * len(shapes))


def ours(family: str, traced: bool) -> Contender:
    name = "tapewatch, traced" if traced else "tapewatch, eager"
    return Contender(name, partial(step_time, family, partial(in_tapewatch, traced=traced)))


def speed(family: str) -> Benchmark:
    peers = torch_at_its_best("PyTorch, eager", partial(step_time, family, in_torch))
    return row("Training speed", family)(
        ours(family, traced=False),
        peers if family in ("LSTM", "small MLP") else peers[:1],  # The others always gain from threads.
        at_most=TARGETS[family][0],
        beside=[
            ours(family, traced=True),
            Contender("the floor: its products alone", partial(floor, family)),
        ],
        other_targets={"tapewatch, traced": TARGETS[family][1]},
    )


def memory(family: str) -> Benchmark:
    return row("Training memory, less the imports", family, turns=1)(
        Contender("tapewatch, eager", partial(peak_memory, family, in_tapewatch, "tapewatch.runtime")),
        # PyTorch's optimizers import its compiler, which is no memory of the model's.
        [Contender("PyTorch, eager", partial(peak_memory, family, in_torch, "torch", "torch._dynamo"))],
        at_most=1,
        unit="B",
    )


def on_busy_cores(family: str) -> Benchmark:
    return row("Training on busy cores", family, turns=2)(
        Contender("the default threads", partial(busy_time, family)),
        [Contender("one thread", partial(busy_time, family), {"OPENBLAS_NUM_THREADS": "1"})],
        at_most=2,
    )


BENCHMARKS = [
    *map(speed, TARGETS),
    *map(memory, TARGETS),
    *map(on_busy_cores, ["GPT", "CNN with random channels"]),
]
