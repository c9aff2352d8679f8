"""What the PyTorch adapter adds to a training step.

Two processes differ by more than the adapter costs. So each contender alternates two arms within one process,
on the same model, and its figure is the ratio of their times. The peer runs bare in both arms, and shows the noise.
"""

import time
from functools import partial
from itertools import pairwise
from statistics import median

from ..harness import Benchmark, Contender, Measure
from ..workloads import batch_of

SIZES, BATCH = (784, 256, 128, 10), 128
STEPS, PAIRS = 20, 15
"""An arm's steps are a multiple of the default sampling interval, so each holds its share of sampled steps."""


def ratio_to_bare(watched: bool) -> Measure:
    import torch

    from tapewatch.monitoring.adapters.torch import watch

    torch.set_flush_denormal(True)  # Training for long on one batch leaves subnormal moments.
    layers = [layer for pair in pairwise(SIZES) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU(True))]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loader = [tuple(map(torch.from_numpy, batch_of((BATCH, SIZES[0]), SIZES[-1])))] * STEPS

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def bare() -> float:
        start = time.perf_counter()
        for x, y in loader:
            step(x, y)
        return time.perf_counter() - start

    def with_adapter() -> float:
        with watch(model, optimizer) as run:
            start = time.perf_counter()
            for x, y in run.batches(loader):
                run.record_loss(step(x, y))
            return time.perf_counter() - start

    arm = with_adapter if watched else bare

    def ratio() -> float:
        first = arm()  # In this order, a steady drift of the machine cancels.
        between = bare() + bare()
        return (first + arm()) / between

    ratio()
    return lambda: median(ratio() for _ in range(PAIRS))


BENCHMARKS = [
    Benchmark(
        "PyTorch step of the MLP 784-256-128-10, batch 128, over a bare step",
        Contender("with the adapter, its loader and its loss", partial(ratio_to_bare, True)),
        [Contender("without", partial(ratio_to_bare, False))],
        at_most=1.03,
        unit="times",
        rounds=5,
    )
]
