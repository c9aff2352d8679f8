"""Training metrics for a PyTorch loop."""

import weakref
from collections.abc import Callable, Iterable
from threading import get_ident
from typing import Any, TypeVar

from ..phase_names import PAUSES
from ..registry import CollectionRegistry
from ..training import TrainingMonitor
from .handle import Batches, first_length
from .requirements import check_interval, importing

with importing("torch"):
    import torch

from .pytorch.compilations import watch_compilations
from .pytorch.loaders import watched_loader
from .pytorch.loop import LoopRecorder
from .pytorch.passes import count_tokens
from .pytorch.patches import uncompiled

__all__ = ["TorchWatch", "watch", "watch_compilations"]

T = TypeVar("T")

_watches: weakref.WeakValueDictionary[int, "TorchWatch"] = weakref.WeakValueDictionary()
"""By the id of an optimizer, which an open watch keeps alive."""


def watch(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    *,
    name: str = "default",
    sample_every: int = 10,
    ops_every: int | None = None,
    layers_every: int | None = None,
    registry: CollectionRegistry | None = None,
) -> "TorchWatch":
    """Records each `optimizer.step()` as a training step, with `name` as the label `model`.

        with watch(model, optimizer) as run:
            for x, y in run.batches(loader):
                ...
                run.record_loss(loss)

    Gradients are inspected in the first step and then once in `sample_every`.
    With `ops_every`, the ops of one step in that many are counted and timed.
    With `layers_every`, so are the modules of one step in that many, with their FLOPs and saved activations.
    Watching an optimizer again closes its earlier watch, so that no step counts twice.
    """
    if not isinstance(model, torch.nn.Module) or not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            f"watch takes a Module and an Optimizer, got {type(model).__name__} and {type(optimizer).__name__}"
        )
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {type(name).__name__}")
    check_interval("sample_every", sample_every)
    if ops_every is not None:
        check_interval("ops_every", ops_every)
    if layers_every is not None:
        check_interval("layers_every", layers_every)
    family = _family(optimizer)
    for key in family:
        if earlier := _watches.get(key):
            earlier.close()
    run = TorchWatch(model, optimizer, name, sample_every, ops_every, registry, layers_every)
    _watches.update(dict.fromkeys(family, run))
    return run


def _family(optimizer: Any) -> dict[int, Any]:
    """An optimizer and those that it wraps, by id. A wrapper such as Accelerate's runs no hooks of its own."""
    family, unseen = {}, [optimizer]
    while unseen:
        if id(each := unseen.pop()) not in family:
            family[id(each)] = each
            for value in vars(each).values():
                parts = value if isinstance(value, (list, tuple)) else (value,)
                unseen += [part for part in parts if isinstance(part, torch.optim.Optimizer)]
    if not any("_optimizer_step_pre_hooks" in vars(each) for each in family.values()):
        raise TypeError(
            f"the steps of this {type(optimizer).__name__} cannot be seen: it has not called "
            "Optimizer.__init__, and holds no optimizer that has. Pass the optimizer that it steps"
        )
    return family


class TorchWatch(LoopRecorder):
    """The watch of one optimizer. Its loop may say which batches it trains on, and what its loss is."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        name: str,
        sample_every: int,
        ops_every: int | None,
        registry: CollectionRegistry | None,
        layers_every: int | None = None,
    ) -> None:
        family, self._last_tokens, self._is_asking = _family(optimizer), 0, False
        super().__init__(
            TrainingMonitor(name, registry), model, sample_every, ops_every, family, layers_every
        )
        with self._gradients_guard:
            self._gradients.open_series(optimizer)

    def __exit__(self, *exc_info: object) -> None:
        in_step = self._has_batch or self._updating or (self._passes.fresh and self._host.phase == "forward")
        if isinstance(exc_info[1], Exception) and not self.closed and in_step:
            self.monitor.record_failed_step()
        self.close()

    def batches(
        self,
        loader: Iterable[T],
        size: Callable[[T], int] | None = None,
        *,
        tokens: Callable[[T], int] | None = None,
    ) -> Any:
        """Wraps the training data, for examples, tokens, data wait and epochs. A DataLoader stays one.

        `size(batch)` gives the number of examples. By default it is the length of the batch's first array.
        `tokens(batch)` gives the number of tokens. By default it is the size of `input_ids`.
        """
        # Accelerate builds a new loader from this one's parts, whose batches are then claimed.
        self._size, self._count_tokens = size, tokens or count_tokens
        count_examples, count, is_usual = size or first_length, self._count_tokens, not (size or tokens)

        def measure(batch: Any) -> int:
            self._last_tokens = 0
            if is_usual and type(batch) in (list, tuple) and batch:  # The short way for the commonest batch.
                first = batch[0]
                if type(first) is torch.Tensor and first.dtype is torch.float32 and (shape := first.shape):
                    return shape[0]  # type: ignore[no-any-return]
            examples = count_examples(batch)
            self._last_tokens = max(int(count(batch)), 0)
            self._tokens += self._last_tokens
            return examples

        if isinstance(loader, torch.utils.data.DataLoader):
            return watched_loader(loader, lambda batches: Batches(self, batches, measure))
        return Batches(self, loader, measure)

    @uncompiled
    def record_loss(self, loss: Any) -> None:
        """Takes a batch's loss, as a number or a tensor of one element. A step's is the mean of its batches'."""
        if self.closed:
            return
        if type(loss) is torch.Tensor and loss.is_cpu and not loss.ndim and self._ops.profiler is None:
            try:
                self._loss.give(float(loss.item()))
            except Exception as error:
                self._loss_guard.count(error)
        else:
            self._give_loss(loss)

    def _optimizer_made(self, optimizer: Any) -> None:
        pass

    def _pass_began(self) -> None:
        self._ops.discard()  # Workers are forked now, and would inherit a profiler that nothing stops.
        if not self.closed:
            self._is_told_batches = True
            if self._abandoned:
                self._tokens = max(self._tokens - self._last_tokens, 0)
            with self._step_guard:
                self._clock.leave_out_idle_time()

    def _asking(self) -> None:
        if not self.closed and get_ident() == self._thread:
            self._fetches, self._is_asking = 1, True
            try:
                if self._resumes is not None:
                    self._end_evaluation("data")
                elif self._host.phase not in PAUSES:
                    self._clock.enter("data")
            except Exception as error:
                self._step_guard.count(error)

    def _delivering(self, waited: float) -> None:
        if get_ident() != self._thread:
            return
        self._fetches, self._is_asking = 0, False
        try:
            if self._host.phase == "data":
                self._clock.enter("forward")
            if not self._has_batch:
                self._loss.batch_began()
                self._has_batch = True
                if self._ops.every:
                    self._ops.step_began(self._steps + 1)
        except Exception as error:
            self._step_guard.count(error)

    def _pass_ended(self, since: float) -> None:
        self._ops.discard()  # An evaluation may come next, and its ops are not the step's.
        if not self.closed and get_ident() == self._thread:
            was_asking, self._is_asking = self._is_asking, False
            if was_asking:  # If not, the pass was abandoned, and another loader may be at work.
                self._fetches = 0
            with self._step_guard:
                if self._host.phase == ("data" if was_asking else "forward"):
                    self._clock.enter("other")
