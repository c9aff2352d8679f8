"""Eager ops and steps, with our metrics on, beside peers that have none."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..harness import Benchmark, Contender, Measure, afresh, import_time, resident, timed
from ..workloads import (
    Step,
    matrix_products,
    tapewatch_mlp_step,
    tensorflow_mlp_step,
    torch_at_its_best,
    torch_mlp_step,
)

SMALL, LARGE = ((64, 64, 10), 32), ((784, 256, 128, 10), 128)
FLOATS = np.linspace(0, 1, 16, dtype=np.float32)
ROUNDS_OF_FOUR_OPS = 50
FASHION = "/usr/share/datasets/fashion-mnist"


def add(library: str) -> Measure:
    x: Any = FLOATS
    if library == "torch":
        import torch

        torch.inference_mode().__enter__()  # For the life of the process: its cheapest way through dispatch.
        x = torch.tensor(FLOATS)
    elif library != "numpy":
        __import__(library)
        x = sys.modules[library].constant(FLOATS)
    return timed("x + x", x=x)


def chain(x: Any, a: Any, b: Any, tanh: Callable[[Any], Any]) -> Any:
    for _ in range(ROUNDS_OF_FOUR_OPS):
        x = tanh(x * a + b) - b
    return x


def taped_chain(library: str) -> Measure:
    __import__(library)
    tf = sys.modules[library]
    x, a, b = (tf.constant(FLOATS) for _ in range(3))

    def work() -> object:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = chain(x, a, b, tf.tanh)
        return tape.gradient(y, x)

    return timed(work)


def torch_chain() -> Measure:
    import torch

    x, a, b, ones = (
        torch.tensor(FLOATS, requires_grad=True),
        torch.tensor(FLOATS),
        torch.tensor(FLOATS),
        torch.ones(16),
    )
    return timed(lambda: torch.autograd.grad(chain(x, a, b, torch.tanh), x, ones))


def numpy_chain() -> Measure:
    def work() -> object:
        x, g, saved = FLOATS, np.ones_like(FLOATS), []
        for _ in range(ROUNDS_OF_FOUR_OPS):
            saved.append(np.tanh(x * FLOATS + FLOATS))
            x = saved[-1] - FLOATS
        for y in reversed(saved):
            g = g * (1 - y * y) * FLOATS
        return g

    return timed(work)


def step_time(build: Callable[..., Step], *arguments: Any) -> Measure:
    return timed(build(*arguments), seconds=0.4)


def mlp(sizes: Sequence[int], batch: int, at_most: float) -> Benchmark:
    return Benchmark(
        f"Step of MLP {'-'.join(map(str, sizes))}, batch {batch}",
        Contender("tapewatch", partial(step_time, tapewatch_mlp_step, sizes, batch)),
        torch_at_its_best("PyTorch, fused Adam", partial(step_time, torch_mlp_step, sizes, batch)),
        at_most,
        beside=[
            Contender("TensorFlow, traced", partial(step_time, tensorflow_mlp_step, sizes, batch)),
            Contender(
                "its matrix products alone, in NumPy", partial(step_time, matrix_products, sizes, batch)
            ),
        ],
    )


def watched_step(sizes: Sequence[int], batch: int) -> Step:
    import tapewatch.runtime as tw

    step = tapewatch_mlp_step(sizes, batch)
    tw.debugging.NumericsWatch(raise_error=True).__enter__()  # For the life of the process.
    return step


def watch(sizes: Sequence[int], batch: int) -> Benchmark:
    return Benchmark(
        f"Numerics watch on a step of MLP {'-'.join(map(str, sizes))}",
        Contender("with the watch", partial(step_time, watched_step, sizes, batch)),
        [Contender("without", partial(step_time, tapewatch_mlp_step, sizes, batch))],
        at_most=2,
    )


def tapewatch_fashion_peak() -> float:
    from contextlib import redirect_stderr, redirect_stdout
    from io import StringIO

    from tapewatch.cli import app

    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        status = app(["train", "--data", FASHION, "--epochs", "1", "--port", "0"], standalone_mode=False)
    assert not status
    return resident("VmHWM")


def torch_fashion_peak() -> float:
    """As frugal as ours: the images stay bytes until a batch needs them, and there is no DataLoader."""
    import gzip

    import torch
    from torch import nn

    def read(name: str, header: int) -> Any:
        with gzip.open(f"{FASHION}/{name}-ubyte.gz") as file:
            file.read(header)
            data = bytearray()
            while chunk := file.read(2**20):
                data += chunk
        return torch.frombuffer(data, dtype=torch.uint8)

    x, y = read("train-images-idx3", 16).view(-1, 784), read("train-labels-idx1", 8)
    test = read("t10k-images-idx3", 16).view(-1, 784)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for rows in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows] / 255), y[rows].long()).backward()
        optimizer.step()
    with torch.inference_mode():
        for batch in test.split(256):
            model(batch / 255)
    return resident("VmHWM")


def resident_after(steps: int) -> float:
    import tapewatch.runtime as tw

    data = tw.training.load_digits()
    trainer = tw.training.Trainer(tw.training.mlp(data, hidden=[64]), tw.optimizers.Adam())
    trainer.fit(data, steps, 32, on_step=lambda loss: trainer.stop() if trainer.steps == steps else None)
    return resident("VmRSS")


BENCHMARKS = [
    Benchmark(
        "x + x on 16 floats",
        Contender("tapewatch", partial(add, "tapewatch.runtime")),
        [Contender("PyTorch, inference mode", partial(add, "torch"))],
        at_most=0.45,
        beside=[
            Contender("TensorFlow", partial(add, "tensorflow")),
            Contender("NumPy", partial(add, "numpy")),
        ],
    ),
    Benchmark(
        "200 small ops, forward and backward",
        Contender("tapewatch", partial(taped_chain, "tapewatch.runtime")),
        torch_at_its_best("PyTorch", torch_chain),
        at_most=0.6,
        beside=[
            Contender("TensorFlow", partial(taped_chain, "tensorflow")),
            Contender("NumPy, gradients by hand", numpy_chain),
        ],
    ),
    mlp(*SMALL, at_most=0.4),
    mlp(*LARGE, at_most=0.8),
    watch(*SMALL),
    watch(*LARGE),
    Benchmark(
        "Import of the runtime",
        Contender("tapewatch.runtime", partial(import_time, "tapewatch.runtime")),
        [Contender("torch", partial(import_time, "torch"))],
        at_most=0.15,
        beside=[Contender("numpy", partial(import_time, "numpy"))],
        rounds=5,
    ),
    Benchmark(
        "Peak memory of an epoch of Fashion-MNIST",
        Contender("tapewatch train", partial(afresh, tapewatch_fashion_peak)),
        [Contender("PyTorch", partial(afresh, torch_fashion_peak))],
        at_most=0.6,
        unit="B",
        rounds=3,
    ),
    Benchmark(
        "Resident memory of a long run",
        Contender("after 100,000 steps", partial(afresh, resident_after, 100_000)),
        [Contender("after 1,000 steps", partial(afresh, resident_after, 1000))],
        at_most=1.02,
        unit="B",
        rounds=1,
    ),
]
