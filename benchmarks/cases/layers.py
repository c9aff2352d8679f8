"""What following layers and sampling their health costs a training step.

The product has no switch for it, so the other arm replaces those parts with ones that do nothing. Both arms still
count FLOPs and bytes at every op, in compiled code; that cost is in the figure for `x + x`.
"""

import threading
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from statistics import median
from unittest.mock import patch

from ..architectures import drawn
from ..harness import Benchmark, Contender, Measure
from .models import SEED, in_tapewatch

STEPS = 101
"""So that each arm holds one sampled step of each kind."""


def _switched_off() -> ExitStack:
    from tapewatch.runtime.core import scopes
    from tapewatch.runtime.execution.layer_samples import LayerSamples

    block, stack = threading.RLock(), ExitStack()  # A lock is the cheapest `with` block that Python has.
    stack.enter_context(patch.object(scopes, "inside", lambda module, training=None: block))
    for method in ("before_update", "rectified", "saved"):
        stack.enter_context(patch.object(LayerSamples, method, lambda *arguments: None))
    return stack


def ratio_to_without(family: str, pairs: int, measured: bool) -> Measure:
    step = in_tapewatch(drawn(family, SEED)[0])

    def arm(is_on: bool) -> float:
        with nullcontext() if is_on else _switched_off():
            start = time.perf_counter()
            for _ in range(STEPS):
                step()
            return time.perf_counter() - start

    def ratio() -> float:
        first = arm(measured)  # In this order, a steady drift of the machine cancels.
        between = arm(False) + arm(False)
        return (first + arm(measured)) / between

    step()
    return lambda: median(ratio() for _ in range(pairs))


BENCHMARKS = [
    Benchmark(
        f"Metrics by layer: a step of the {family}, over one without",
        Contender("with them", partial(ratio_to_without, family, pairs, True)),
        [Contender("without", partial(ratio_to_without, family, pairs, False))],
        at_most=at_most,
        unit="times",
        rounds=rounds,
    )
    for family, pairs, rounds, at_most in [("small MLP", 15, 5, 1.05), ("GPT", 1, 3, 1.01)]
]
