"""Traced functions: a step, and the cost of tracing."""

import time
from functools import partial

from ..harness import Benchmark, Contender, Measure
from ..workloads import tapewatch_mlp_step, tensorflow_mlp_step, torch_at_its_best, torch_mlp_step
from .eager import SMALL, step_time


def time_for_each_node(nodes: int) -> Measure:
    """Of a first call: the trace, the passes, and the one run."""
    import tapewatch.runtime as tw

    def body(x: tw.Tensor) -> tw.Tensor:
        y = x
        for _ in range(
            nodes // 5
        ):  # Something for simplification and merging to find, and something to keep.
            y = tw.tanh(y * x) + tw.identity(y * x)
        return y

    def measure() -> float:
        x, repeats = tw.ones([4]), 10_000 // nodes
        start = time.perf_counter()
        for _ in range(repeats):
            tw.function(body)(x)
        return (time.perf_counter() - start) / (nodes * repeats)

    measure()
    return measure


BENCHMARKS = [
    Benchmark(
        "Traced step of MLP 64-64-10, batch 32",
        Contender("tapewatch", partial(step_time, tapewatch_mlp_step, *SMALL, True)),
        [
            Contender("tf.function", partial(step_time, tensorflow_mlp_step, *SMALL)),
            Contender("tf.function with XLA", partial(step_time, tensorflow_mlp_step, *SMALL, True)),
            *torch_at_its_best("PyTorch, fused Adam", partial(step_time, torch_mlp_step, *SMALL)),
        ],
        at_most=0.35,
    ),
    # Linear is a ratio of 1 and quadratic one of 10.
    Benchmark(
        "Tracing and optimizing, for each node",
        Contender("10,000 nodes", partial(time_for_each_node, 10_000)),
        [Contender("1,000 nodes", partial(time_for_each_node, 1000))],
        at_most=1.5,
        rounds=5,
    ),
]
