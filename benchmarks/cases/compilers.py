"""The traced steps of models.py beside torch.compile and jax.jit. Compiling takes minutes, so each is a case apart."""

from functools import partial

from ..architectures import Model
from ..harness import Contender
from ..workloads import Step
from .models import TARGETS, in_torch, ours, row, step_time


def in_jax(model: Model) -> Step:
    from ..builders import in_jax as builder

    return builder.step(model)


BENCHMARKS = [
    row(f"Beside {name}", family)(
        ours(family, traced=True), [Contender(name, partial(step_time, family, build))]
    )
    for name, build in [("jax.jit", in_jax), ("torch.compile", partial(in_torch, compiled=True))]
    for family in TARGETS
]
