"""Input pipelines: an epoch of shuffled batches from arrays in memory."""

from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..harness import Benchmark, Contender, Measure, timed

EXAMPLES = 20_000


def arrays(features: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    return random.random((EXAMPLES, features), np.float32), random.integers(10, size=EXAMPLES)


def time_for_each_batch(batches: Iterable[Any]) -> Measure:
    def epoch() -> int:
        return sum(1 for _ in batches)

    count, measure = epoch(), timed(epoch)
    return lambda: measure() / count


def dataset(library: str, features: int, batch_size: int) -> Measure:
    slices = import_module(library).data.Dataset.from_tensor_slices(arrays(features))
    return time_for_each_batch(slices.shuffle(EXAMPLES).batch(batch_size))


def loader(features: int, batch_size: int) -> Measure:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    examples = TensorDataset(*map(torch.from_numpy, arrays(features)))
    return time_for_each_batch(DataLoader(examples, batch_size, shuffle=True))


BENCHMARKS = [
    Benchmark(
        f"A shuffled batch of {batch_size} examples of {features} features",
        Contender("tw.data", partial(dataset, "tapewatch.runtime", features, batch_size)),
        [
            Contender("tf.data", partial(dataset, "tensorflow", features, batch_size)),
            Contender("PyTorch's DataLoader", partial(loader, features, batch_size)),
        ],
        at_most=0.5,
        rounds=5,
    )
    for features, batch_size in [(64, 32), (784, 128)]
]
