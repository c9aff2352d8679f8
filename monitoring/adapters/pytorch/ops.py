"""Counts and times the ops of an occasional PyTorch step.

It uses the profiler that lives in one thread. A dispatch mode would change which kernels run, and so the results.
The Kineto profiler belongs to the whole process, and a second session crashes one that is warming up.
"""

import re
import warnings
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from typing import Any

import torch

from ... import catalogue
from ...registry import CollectionRegistry
from ..faults import Guard

_OP = re.compile(r"\w+::\w+")  # The profiler also reports annotations and the nodes of the backward graph.
_OUR_SCOPE = "tapewatch"
_NOT_THE_STEP = (_OUR_SCOPE, "enumerate(DataLoader)")
_NO_SCOPE = nullcontext()


class OpSampler:
    """Steps are numbered from 1. With `every` None, nothing is sampled."""

    def __init__(self, name: str, every: int | None, registry: CollectionRegistry | None) -> None:
        self._name, self.every, self._registry = name, every, registry
        self._guard = Guard("torch", "ops", registry)
        self.profiler: Any = None
        self._thread = 0
        """The profiler's. No other can stop it, and one that tried would leave it running for good."""
        self._saw_batches = False

    def unseen(self) -> AbstractContextManager[object]:
        """A block whose ops are the adapter's, and not the step's."""
        return _NO_SCOPE if self.profiler is None else torch.profiler.record_function(_OUR_SCOPE)

    def step_began(self, step: int) -> None:
        self._saw_batches = True
        self.discard()  # If the step before ended in another thread.
        if self.every and step % self.every == 0 and self.profiler is None:
            with self._guard, warnings.catch_warnings(action="ignore"):
                from torch.autograd.profiler_legacy import profile

                self.profiler, self._thread = profile().__enter__(), get_ident()

    def step_ended(self, step: int) -> bool:
        """Whether the step was sampled."""
        if self.profiler is None:
            if self.every and step % self.every == 0 and not self._saw_batches:
                with self._guard:
                    raise RuntimeError("ops_every needs batches(), which tells where a step begins")
            return False
        if get_ident() != self._thread:
            return False
        with self._guard:
            events = self._stop()
            durations = catalogue.TORCH_SAMPLED_OP_DURATION.on(self._registry)
            for event in filter(_is_op_of_the_step, events):
                durations.get_cell(self._name, event.name).add(max(event.self_cpu_time_total, 0) / 1e6)
            catalogue.TORCH_SAMPLED_STEPS.on(self._registry).get_cell(self._name).increase_by(1)
        return True

    def discard(self) -> None:
        """Gives up on a sampled step that is under way, since part of one would skew the ops per step."""
        if self.profiler is not None and get_ident() == self._thread:
            with self._guard:
                self._stop()

    def _stop(self) -> Any:
        profiler, self.profiler = self.profiler, None
        profiler.__exit__(None, None, None)
        return profiler.function_events


def _is_op_of_the_step(event: Any) -> bool:
    if not _OP.fullmatch(event.name):
        return False
    while (event := event.cpu_parent) is not None:
        if event.name.startswith(_NOT_THE_STEP):
            return False
    return True
