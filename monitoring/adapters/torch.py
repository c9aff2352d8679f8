"""Training metrics for a PyTorch loop, from the optimizer's step hooks.

The model gets no hook. One there would be traced by `torch.compile`, copied by `deepcopy` and pickled by
`torch.save`, and would turn off the fast path of the transformer layers.
"""

import time
import weakref
from typing import Any

from ..registry import CollectionRegistry
from .faults import Guard
from .handle import Handle
from .requirements import check_interval, importing

with importing("torch"):
    import torch

from .torch_gradients import GradientInspector
from .torch_ops import OpSampler

__all__ = ["TorchWatch", "watch"]

_watches: weakref.WeakValueDictionary[int, "TorchWatch"] = weakref.WeakValueDictionary()
"""By the id of the optimizer, which an open watch keeps alive."""


def watch(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    *,
    name: str = "default",
    sample_every: int = 10,
    ops_every: int | None = None,
    registry: CollectionRegistry | None = None,
) -> "TorchWatch":
    """Records each `optimizer.step()` as a training step, with `name` as the label `model`.

        with watch(model, optimizer) as run:
            for x, y in run.batches(loader):
                ...
                run.record_loss(loss)

    Gradients are inspected, and values on an accelerator read, in the first step and then once in `sample_every`.
    With `ops_every`, the ops of one step in that many are counted and timed.
    Watching an optimizer again closes its earlier watch, so that no step counts twice.
    """
    if not isinstance(model, torch.nn.Module) or not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            f"watch takes a Module and an Optimizer, got {type(model).__name__} and {type(optimizer).__name__}"
        )
    check_interval("sample_every", sample_every)
    if ops_every is not None:
        check_interval("ops_every", ops_every)
    if earlier := _watches.get(id(optimizer)):
        earlier.close()
    _watches[id(optimizer)] = run = TorchWatch(model, optimizer, name, sample_every, ops_every, registry)
    return run


class TorchWatch(Handle):
    """A step's time runs from the end of the step before, less the waits for data and the time between passes.

    Unlike a timer around the calls, that holds on an accelerator too: wherever the host waits for the device,
    the wait falls within some step.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        name: str,
        sample_every: int,
        ops_every: int | None,
        registry: CollectionRegistry | None,
    ) -> None:
        super().__init__("torch", name, registry)
        self._optimizer, self._sample_every = optimizer, sample_every
        self._gradients = GradientInspector(model, optimizer, self.monitor, registry)
        self._ops = OpSampler(name, ops_every, registry)
        self._gradients_guard = Guard("torch", "gradients", registry)
        self._rate_guard = Guard("torch", "learning_rate", registry)
        self._steps = 0
        self._inspected_step = -1
        self._in_optimizer = self._has_batch = False
        self._unread_loss: torch.Tensor | None = None
        self._rate: object = None
        self._began = time.perf_counter()
        self._idle_since: float | None = self._began
        # A compiled step must not trace the hooks: it would guard on their counters, and compile anew each time.
        self._hooks = [
            optimizer.register_step_pre_hook(torch.compiler.disable(self._before_step)),
            optimizer.register_step_post_hook(torch.compiler.disable(self._after_step)),
        ]

    def __exit__(self, *exc_info: object) -> None:
        if isinstance(exc_info[1], Exception) and not self.closed and (self._has_batch or self._in_optimizer):
            self.monitor.record_failed_step()
        self.close()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def record_loss(self, loss: Any) -> None:
        """Takes a number or a tensor of one element. One on an accelerator is read at the next sampled step."""
        if self.closed:
            return
        with self._loss_guard, self._ops.unseen():
            if not isinstance(loss, torch.Tensor):
                self.monitor.record_loss(loss)
            elif loss.is_cpu:
                self.monitor.record_loss(loss.item())
            else:
                self._unread_loss = loss.detach().clone()  # The loop may yet change or reuse the original.
                return
            self._unread_loss = None

    def _before_step(self, optimizer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._in_optimizer = True
        # Some optimizers overwrite the gradients, but with a closure there are none yet. args[0] is the optimizer.
        if self._steps % self._sample_every == 0 and not any(
            map(callable, (kwargs.get("closure"), *args[1:]))
        ):
            self._inspect_once()

    def _after_step(self, optimizer: object, args: object, kwargs: object) -> None:
        if not self._in_optimizer:  # A step() that calls its base class's runs the hooks twice.
            return
        self._in_optimizer = self._has_batch = False
        with self._step_guard:
            if sampled := self._steps % self._sample_every == 0:
                self._inspect_once()
                self._read_loss()
            groups = self._optimizer.param_groups
            rate = groups[0].get("lr") if groups else None
            # The step has emptied the CPU's caches, so even setting a gauge again has a cost that shows.
            if sampled or type(rate) is not float or rate is not self._rate:
                self._read_rate(rate, sampled)
            self._steps += 1
            now = time.perf_counter()
            began, self._began = self._began, now
            if self._idle_since is not None:  # As when what was left of an accumulation follows its pass.
                self._idle_since = now
            self.monitor.record_step(max(now - began, 0.0), self._take_examples())
            if self._ops.step_ended(self._steps):
                self._began = time.perf_counter()

    def _inspect_once(self) -> None:
        if self._inspected_step != self._steps:
            self._inspected_step = self._steps
            with self._gradients_guard, self._ops.unseen():
                self._gradients.inspect(self._steps + 1)

    def _read_rate(self, rate: Any, sampled: bool) -> None:
        self._rate = rate
        with self._rate_guard, self._ops.unseen():
            if rate is not None and (sampled or getattr(rate, "is_cpu", True)):
                self.monitor.record_learning_rate(rate)

    def _read_loss(self) -> None:
        loss, self._unread_loss = self._unread_loss, None
        if loss is not None:
            with self._loss_guard, self._ops.unseen():
                self.monitor.record_loss(loss.item())

    def _pass_began(self) -> None:
        self._ops.discard()  # Workers are forked now, and would inherit a profiler that nothing stops.
        if self._idle_since is not None:
            self._began += time.perf_counter() - self._idle_since
            self._idle_since = None

    def _delivering(self, waited: float) -> None:
        self._began += waited
        if not self._has_batch:
            self._has_batch = True
            self._ops.step_began(self._steps + 1)

    def _pass_ended(self, since: float) -> None:
        self._ops.discard()  # An evaluation may come next, and its ops are not the step's.
        self._idle_since = since

    def _detach(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._ops.discard()
        self._read_loss()
