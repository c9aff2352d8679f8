"""What the PyTorch adapter adds to a training step, with its phases, gradient checks and FLOPs.

Two processes differ by more than the adapter costs. So each contender alternates two arms within one process,
on the same model, and its figure is the ratio of their times. The peer runs bare in both arms, and shows the noise.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

from ..harness import Benchmark, Contender, Measure
from ..workloads import batch_of

SIZES, BATCH = (784, 256, 128, 10), 128
VOCABULARY, WIDTH, BLOCKS, CONTEXT, SEQUENCES = 256, 128, 2, 64, 8
STEPS = 100
"""In an arm. It holds its share of sampled steps, and of those whose FLOPs are counted, as a long run does."""

Workload = Callable[[], tuple[Any, Any, Any]]
"""Gives a model, a batch and its labels."""


def mlp() -> tuple[Any, Any, Any]:
    import torch

    layers = [layer for pair in pairwise(SIZES) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU(True))]
    x, y = map(torch.from_numpy, batch_of((BATCH, SIZES[0]), SIZES[-1]))
    return torch.nn.Sequential(*layers[:-1]), x, y


def gpt() -> tuple[Any, Any, Any]:
    import torch
    from torch import nn

    class Gpt(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
            block = nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            self.blocks = nn.TransformerEncoder(
                block, BLOCKS, nn.LayerNorm(WIDTH), enable_nested_tensor=False
            )
            self.head, self.mask = (
                nn.Linear(WIDTH, VOCABULARY),
                nn.Transformer.generate_square_subsequent_mask(CONTEXT),
            )

        def forward(self, ids: Any) -> Any:
            hidden = self.blocks(self.tokens(ids) + self.positions.weight, self.mask, is_causal=True)
            return self.head(hidden).flatten(0, 1)

    text = torch.randint(VOCABULARY, (SEQUENCES, CONTEXT + 1), generator=torch.Generator().manual_seed(0))
    return Gpt(), text[:, :-1], text[:, 1:].flatten()


def ratio_to_bare(workload: Workload, pairs: int, watched: bool) -> Measure:
    import torch

    from tapewatch.monitoring.adapters.torch import watch

    torch.set_flush_denormal(True)  # Training for long on one batch leaves subnormal moments.
    model, *batch = workload()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loader = [tuple(batch)] * STEPS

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

    arm()
    return lambda: median(ratio() for _ in range(pairs))


def over_bare(name: str, workload: Workload, pairs: int, at_most: float) -> Benchmark:
    return Benchmark(
        f"PyTorch step of {name}, over a bare step",
        Contender("with the adapter, its loader and its loss", partial(ratio_to_bare, workload, pairs, True)),
        [Contender("without", partial(ratio_to_bare, workload, pairs, False))],
        at_most=at_most,
        unit="times",
        rounds=5,
    )


BENCHMARKS = [
    over_bare("the MLP 784-256-128-10, batch 128", mlp, 7, 1.03),
    over_bare(f"a GPT of {BLOCKS} blocks, width {WIDTH}, {SEQUENCES * CONTEXT} tokens", gpt, 1, 1.01),
]
