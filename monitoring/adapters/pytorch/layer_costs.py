"""The time, FLOPs and saved activations of each module, in an occasional PyTorch step.

For that step only, calls of modules are wrapped, to note when each begins and ends. Autograd numbers its nodes in the
order of their making, which tells whose each node is. Hooks on modules would be traced by `torch.compile`.
"""

import functools
import sys
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from threading import get_ident
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ... import catalogue
from ...registry import CollectionRegistry
from ..faults import Guard
from .device import DeviceQueue, local_part
from .flops import flops_by_phase, nodes_of
from .layer_names import NO_LAYER, Labels, LayerNames
from .patches import Function, Patches, is_autograd_compiled, uncompiled

Series = tuple[str, str, str]
"""A root, a layer and a phase."""

_MOST_MARKS = 1_000_000

_patches = Patches()
_samples: list["_Sample"] = []


def _call_module(original: Function) -> Function:
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        entered = _enter(self)
        try:
            return original(self, *args, **kwargs)
        finally:
            _leave(entered)

    return __call__


@uncompiled
def _enter(module: Any) -> list["_Sample"]:
    entered = []
    for sample in tuple(_samples):
        with sample.guard:
            if sample.enter(module):
                entered.append(sample)
    return entered


@uncompiled
def _leave(entered: list["_Sample"]) -> None:
    for sample in entered:
        with sample.guard:
            sample.leave()


def _compiling(*details: object) -> None:
    """The compiler must not see the wrapper, and its time is no layer's."""
    for sample in tuple(_samples):
        sample.stop()


class _Sample:
    def __init__(
        self, labels: dict[int, Labels], queue: DeviceQueue, is_paused: Callable[[], bool], guard: Guard
    ) -> None:
        self._labels, self._queue, self._is_paused, self.guard = labels, queue, is_paused, guard
        self._thread, self._in_backward = get_ident(), False
        self._open: list[Labels] = []
        self._first_nodes: list[int] = [torch.autograd._get_sequence_nr()]
        self._owners: list[Labels] = [NO_LAYER]
        """The layer that made the nodes from each of `_first_nodes` on."""
        self.marks: list[tuple[Any, Series | None]] = []
        """Host times or CUDA events, each with whose time begins there."""
        self.flops: Counter[Series] = Counter()
        self.saved: Counter[Labels] = Counter()
        _samples.append(self)
        _patches.wrap(torch.nn.Module, "__call__", _call_module)

    def stop(self) -> bool:
        """Whether it had been running until now."""
        if self not in _samples:
            return False
        _samples.remove(self)
        if not _samples:
            _patches.undo()
        return True

    def _mark(self, series: Series | None) -> None:
        if len(self.marks) > _MOST_MARKS or self._queue.is_capturing():
            self.stop()
        elif not self.marks or self.marks[-1][1] != series:
            self.marks.append(
                (time.perf_counter() if self._queue.gpu is None else self._queue.mark(), series)
            )

    def enter(self, module: Any) -> bool:
        # What a checkpointed block computes again is part of the backward pass.
        if self._in_backward or get_ident() != self._thread or self._is_paused():
            return False
        if (labels := self._labels.get(id(module))) is None:
            return False
        self._open.append(labels)
        self._switch()
        return True

    def leave(self) -> None:
        self._open.pop()
        self._switch()

    def _switch(self) -> None:
        self._first_nodes.append(torch.autograd._get_sequence_nr())
        self._owners.append(self._open[-1] if self._open else NO_LAYER)
        self._mark((*self._open[-1], "forward") if self._open else None)

    def backward_began(self, roots: Sequence[Any]) -> None:
        self._in_backward = True
        # Nodes that outlive a step, such as those that accumulate gradients, get no hook.
        made = range(self._first_nodes[0], torch.autograd._get_sequence_nr())
        everything = list(nodes_of(roots))
        seen = {_storage(node.variable)[0] for node in everything if _is_weight(node)}
        saved: Counter[Labels] = Counter()
        for node in sorted(
            (n for n in everything if n._sequence_nr() in made), key=lambda n: n._sequence_nr()
        ):
            labels = self._owners[bisect_right(self._first_nodes, node._sequence_nr()) - 1]
            for phase, flops in zip(("forward", "backward"), flops_by_phase(node), strict=True):
                self.flops[*labels, phase] += flops
            for tensor in _saved_by(node):
                key, size = _storage(tensor)
                if key not in seen and not {id(tensor), id(tensor._base)} & self._labels.keys():
                    seen.add(key)
                    saved[labels] += size
            if not is_autograd_compiled():
                node.register_prehook(functools.partial(self._node_began, (*labels, "backward")))
        self.saved |= saved  # Each backward pass frees its own, so the largest counts.

    @uncompiled
    def _node_began(self, series: Series, gradients: object) -> None:
        if self._in_backward:
            with self.guard:
                self._mark(series)

    def backward_ended(self) -> None:
        self._in_backward = False
        self._mark(None)


class LayerCosts:
    """Samples the second step, as the first warms up, and then one in `every`."""

    def __init__(
        self,
        names: LayerNames,
        queue: DeviceQueue,
        every: int,
        is_paused: Callable[[], bool],
        guard: Guard,
        registry: CollectionRegistry,
    ) -> None:
        self._names, self._queue, self._every = names, queue, every
        self._is_paused, self._guard = is_paused, guard
        self._time = catalogue.LAYER_SAMPLED_TIME.on(registry)
        self._flops = catalogue.LAYER_SAMPLED_FLOPS.on(registry)
        self._saved = catalogue.LAYER_SAVED_ACTIVATIONS.on(registry)
        self._written: dict[str, set[tuple[str, ...]]] = {}
        self._sample: _Sample | None = None
        self._next = 1

    def backward_began(self, roots: Sequence[Any]) -> None:
        if self._sample is not None and self._sample in _samples:
            with self._guard:
                self._sample.backward_began(roots)

    def backward_ended(self) -> None:
        if self._sample is not None:
            with self._guard:
                self._sample.backward_ended()

    def step_ended(self, steps: int) -> None:
        if self._sample is None and steps < self._next:
            return
        with self._guard:
            if (sample := self._sample) is not None and self.discard():
                self._next = steps + self._every - 1
                self._finish(sample)
            if steps >= self._next:  # Also after a sample that was given up.
                dynamo = sys.modules.get("torch._dynamo")
                if dynamo is not None and _compiling not in dynamo.callback_handler.start_callbacks:
                    dynamo.on_compile_start(_compiling)
                self._sample = _Sample(self._names.survey(), self._queue, self._is_paused, self._guard)

    def discard(self) -> bool:
        """Whether a sample had been running."""
        sample, self._sample = self._sample, None
        return sample is not None and sample.stop()

    def _finish(self, sample: _Sample) -> None:
        self._write("flops", self._flops, +sample.flops)
        self._write("saved", self._saved, sample.saved)
        if sample.marks and not isinstance(sample.marks[-1][0], float):
            self._queue.after(sample.marks[-1][0], functools.partial(self._record_time, sample.marks))
        else:
            self._record_time(sample.marks, True)

    def _record_time(self, marks: list[tuple[Any, Series | None]], happened: bool) -> None:
        if not happened:
            return
        seconds: dict[Series, float] = {}
        for (start, series), (end, _) in pairwise(marks):
            if series is not None and type(start) is type(end):
                taken = end - start if isinstance(start, float) else start.elapsed_time(end) / 1000
                seconds[series] = seconds.get(series, 0.0) + taken
        self._write("time", self._time, seconds)

    def _write(self, key: str, gauge: Any, values: dict[Any, Any]) -> None:
        """A layer that took no part in this step goes back to 0."""
        for labels in self._written.get(key, set()) | values.keys():
            gauge.get_cell(*labels).set(values.get(labels, 0))
        self._written[key] = set(values)


def _is_weight(node: Any) -> bool:
    return isinstance(getattr(node, "variable", None), torch.nn.Parameter)


def _storage(tensor: Any) -> tuple[object, int]:
    """What tells a tensor's buffer from others, and its size."""
    tensor = local_part(tensor)
    if tensor.layout is not torch.strided:
        return None, 0
    storage = tensor.untyped_storage()
    return storage._cdata, storage.nbytes()


@functools.lru_cache(1024)
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _saved_by(node: Any) -> Iterator[Any]:
    """Nothing is unpacked, so what a hook has offloaded, or dropped to compute it again, does not count."""
    kind: type = type(node)
    for name in _saved_names(kind):
        kept = getattr(node, name)
        for each in kept if isinstance(kept, tuple) else (kept,):
            if each is not None and each.unpack_hook is None and isinstance(each.data, torch.Tensor):
                yield each.data
