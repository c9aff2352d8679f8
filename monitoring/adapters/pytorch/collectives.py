"""Times a rank's waits for its peers, and adds no communication.

A communication hook would change how DDP divides the gradients, and so their last bits. Instead: the autograd
engine runs its final callbacks in order, and DDP waits for its all-reduces in one that it queues last. So the time
from a callback that was queued first to the end of `backward` is the wait.
"""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ... import catalogue
from ...registry import CollectionRegistry
from ..faults import Guard
from . import hooks
from .device import DeviceQueue
from .events import Listener
from .patches import Function, Patches, is_autograd_compiled, is_compiling, uncompiled

_COLLECTIVES = ("all_reduce", "all_gather", "broadcast", "barrier")

_users: Counter[CollectionRegistry] = Counter()
_patches = Patches()
_timer: "_WaitTimer | None" = None


def start_timing(registry: CollectionRegistry) -> None:
    """However often it is called for a registry, a wait counts there once."""
    _users[registry] += 1
    if torch.distributed.is_available():
        _patches.wrap(torch.nn.parallel.DistributedDataParallel, "_pre_forward", _before_forward)
        _patches.wrap(torch.distributed.Work, "wait", _wait)


def stop_timing(registry: CollectionRegistry) -> None:
    global _timer
    if _timer is not None:
        _timer.queue.drain()
    _users[registry] -= 1
    if _users[registry] <= 0:
        del _users[registry]
    if not _users:
        _patches.undo()
        if _timer is not None:
            hooks.stop_listening(_timer)
            _timer = None


@uncompiled
def _record(collective: str, seconds: float) -> None:
    for registry in list(_users):
        catalogue.COLLECTIVE_WAIT.on(registry).get_cell(collective).add(seconds)


class _WaitTimer(Listener):
    """It listens only from DDP's first forward pass, so that a lone process pays nothing for it."""

    def __init__(self) -> None:
        self._step_guard = Guard("torch", "collectives", next(iter(_users)))
        self.queue = DeviceQueue(self._step_guard)
        self.will_reduce = False
        self._hook: Any = None
        self._computed: Any = None

    def now(self) -> Any:
        """NCCL makes the stream wait and not the host, so on a GPU this is an event."""
        if self.queue.gpu is None:
            return time.perf_counter()
        return None if self.queue.is_capturing() else self.queue.mark()

    def record_since(self, start: Any, collective: str) -> None:
        if start is None or (end := self.now()) is None:
            return
        if isinstance(start, float):
            _record(collective, time.perf_counter() - start)
        else:
            self.queue.after(end, partial(_record_between, start, end, collective))
            self.queue.poll()

    def _backward_began(self, roots: Sequence[Any]) -> None:
        if self.will_reduce and (node := getattr(roots[0], "grad_fn", None)) is not None:
            self._hook = node.register_prehook(self._queue_callback)

    @uncompiled
    def _queue_callback(self, gradients: object) -> None:
        with self._step_guard:
            torch.autograd.Variable._execution_engine.queue_callback(self._note_computed)

    @uncompiled
    def _note_computed(self) -> None:
        with self._step_guard:
            self._computed = self.now()

    def _backward_ended(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            computed, self._computed, self._hook, self.will_reduce = self._computed, None, None, False
            self.record_since(computed, "all_reduce")


def _record_between(start: Any, end: Any, collective: str, happened: bool) -> None:
    if happened:
        _record(collective, start.elapsed_time(end) / 1000)


@uncompiled
def _forward_began(model: Any) -> Any:
    """The start of a wait, if DDP is about to broadcast its buffers, or the order of its buckets."""
    global _timer
    if _timer is None:
        _timer = _WaitTimer()
        hooks.listen(_timer)
    with _timer._step_guard:
        if model.device_type == "cuda":
            _timer.queue.gpu = model.device
        trains = torch.is_grad_enabled()
        _timer.will_reduce |= trains and model.require_backward_grad_sync and not is_autograd_compiled()
        if model.will_sync_module_buffers() or (trains and not model._has_rebuilt_buckets):
            return _timer.now()
    return None


@uncompiled
def _forward_ready(began: Any) -> None:
    if _timer is not None:
        with _timer._step_guard:
            _timer.record_since(began, "broadcast")


def _before_forward(original: Function) -> Function:
    def pre_forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not _users:
            return original(self, *args, **kwargs)
        began = _forward_began(self)
        result = original(self, *args, **kwargs)
        if began is not None:
            _forward_ready(began)
        return result

    return pre_forward


def _wait(original: Function) -> Function:
    """A trainer gathers counts and flags between steps, and a late rank is waited for there, before DDP's turn.

    The compiler knows the collectives by identity, so they cannot be wrapped. Each ends in this call.
    """

    def wait(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        caller, began = sys._getframe(1).f_code.co_name, time.perf_counter()
        result = original(*args, **kwargs)
        _record_wait(caller, time.perf_counter() - began)
        return result

    return wait


@uncompiled
def _record_wait(caller: str, seconds: float) -> None:
    _record(next((name for name in _COLLECTIVES if caller.startswith(name)), "other"), seconds)
