"""A compiled GPT step on an XLA device, with metrics on, beside the same model under jax.jit.

BENCHMARK_DEVICE names the device, and is XLA_CPU:0 by default. Both sides multiply float32 in full precision.
"""

import os
from functools import partial

from ..architectures import Model
from ..harness import Contender
from ..workloads import Step
from .models import row, step_time

DEVICE = os.environ.get("BENCHMARK_DEVICE", "XLA_CPU:0")
_UNTIMED_STEPS = 10  # The last of them is profiled, which then happens at most once a minute.


def in_tapewatch(model: Model) -> Step:
    import tapewatch.runtime as tw

    from ..builders import in_tapewatch as builder

    with tw.device(DEVICE):
        step = builder.step(model, traced=True)

    def run() -> None:
        with tw.device(DEVICE):
            step()
        tw.experimental.sync_devices()

    for _ in range(_UNTIMED_STEPS):
        run()
    return run


def in_jax(model: Model) -> Step:
    import jax

    from ..builders import in_jax as builder

    kind, _, index = DEVICE.partition(":")
    device = jax.devices(kind.lower().removeprefix("xla_"))[int(index or 0)]
    with jax.default_device(device):
        step = builder.step(model)

    def run() -> None:
        with jax.default_device(device), jax.default_matmul_precision("highest"):
            step()

    return run


BENCHMARKS = [
    row(f"Compiled for {DEVICE}", "GPT")(
        Contender("tapewatch", partial(step_time, "GPT", in_tapewatch)),
        [Contender("jax.jit", partial(step_time, "GPT", in_jax))],
        at_most=1.1,
    )
]
