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

    The optimizer may be a wrapper, such as Accelerate's. The hooks are on PyTorch's own functions, and none is on
    your objects, which can be copied and saved as ever. A copy of the watch is the watch itself, and it cannot be
    pickled. The figures are these:

    - **A step** is a call of `optimizer.step()`. With gradient accumulation it has the examples and the time of
      all its batches. One that `GradScaler` skips counts in `steps` and in `skipped_steps`, and its gradients are
      ignored.
    - **The loss** is the mean of those recorded in the step, so record each batch's before you divide it.
    - **Step time** runs from the end of the step before, less the waits for data, evaluations, checkpoints,
      compilations and the time between passes over the data.
    - **The gradient norm** is that before `clip_grad_norm_`, at every step, and without `GradScaler`'s factor. A
      loop that does not clip by norm has it taken in sampled steps: the first, and then one in `sample_every`
      (10). Of sharded parameters it covers this rank's part.
    - **Tokens** are the elements of a batch's `input_ids`, or of its first tensor if that is a matrix of
      integers. Padding counts. `batches(loader, tokens=lambda batch: …)` counts them otherwise.
    - **FLOPs** are those of the matrix products, convolutions and attention in the autograd graph, in every tenth
      sampled step. A frozen start of the model, and a custom autograd function, are not seen. With
      `torch.compile`, reentrant checkpointing or a fused RNN there is no count, so give one with
      `run.monitor.set_step_flops`.
    - **Checkpoints** are saves to a file by `torch.save`, `safetensors.torch.save_file` and
      `torch.distributed.checkpoint.save`. They count under `/tapewatch/checkpoint/`.
    - **Waits for peers** are those in DDP's all-reduce, from a rank's last gradient on, and in its broadcast of
      buffers. With gloo they include other collectives. The time of the last transfer is part of them.
    - **Gradients that are not finite** count by parameter group, under its `"name"` or else its index.
    - **Compilations** of `torch.compile` count from the first watch until the process ends. `watch_compilations`
      gives those alone.

    `torch.compile` compiles the same graphs as without a watch. Call `record_loss` outside compiled code, where
    it would break the graph. Clipping within compiled code is not seen.

    On CUDA the adapter does not wait for the device until it closes. Steps, phases and waits for data are timed
    by CUDA events, and values are copied without blocking, so each is recorded when the device has come that far.
    Nothing is measured during the capture of a CUDA graph, and a replay is not seen. Other accelerators are timed
    by the host, and waited for in sampled steps. Sampled steps also read the allocator into
    `/tapewatch/torch/memory_allocated`, `memory_peak`, `memory_reserved`, `allocation_retries` and
    `out_of_memory_errors`.

    The norms, update ratios and dead units of layers are taken in the first step, and then once in `sample_every`
    sampled steps, from the gradients before clipping. `layer` is the module's name with slashes, such as
    `transformer/h/3/mlp`. The wrappers of DDP, FSDP and `torch.compile` add nothing to it. `root` is the watch's
    `name` or else the model's class in lower case, and a second model of one class is `sequential_2`.
    `tapewatch run` finds the model from the optimizer's parameters, unless `gc.freeze()` has hidden it. After the
    first four optimizers it spends at most 1% of the time on that, so a short-lived one may go unsampled. A ReLU's
    dead units count for the nearest layer with weights before it, and are not seen in compiled or checkpointed
    code.

    `layers_every` begins at the second step, and passes over a step in which something compiles. It sets the
    gauges `layer/sampled_time`, `sampled_flops` and `saved_activations`, which leave out a module's children. The
    time includes Python's, and on CUDA it is the device's. Compiled code is timed as a whole, under the module
    that was compiled or that calls it, and has no FLOPs.

    `ops_every` needs `batches`, and makes the sampled steps slower. Divide by `sampled_steps` for calls or time
    in a step. The figures are not scaled up, and are not under `/tapewatch/op/`, which counts every op. An op
    that another calls counts too, and its time counts only once. Times are the host's, so on an accelerator they
    are those of the launches. A kernel that the compiler generated is no op.

    A thread can have one profiler. While yours is recording, the sample is skipped and counted as a fault.
    Starting yours between a sampled step's first batch and its `optimizer.step()` raises PyTorch's "Profiler is
    already enabled", so leave `ops_every` off when you profile.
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
    optimizers = _with_wrapped(optimizer)
    for key in optimizers:
        if earlier := _watches.get(key):
            earlier.close()
    run = TorchWatch(model, optimizer, name, sample_every, ops_every, registry, layers_every)
    _watches.update(dict.fromkeys(optimizers, run))
    return run


def _with_wrapped(optimizer: Any) -> dict[int, Any]:
    """An optimizer and those that it wraps, by id. A wrapper such as Accelerate's runs no hooks of its own."""
    optimizers, unseen = {}, [optimizer]
    while unseen:
        if id(each := unseen.pop()) not in optimizers:
            optimizers[id(each)] = each
            for value in vars(each).values():
                parts = value if isinstance(value, (list, tuple)) else (value,)
                unseen += [part for part in parts if isinstance(part, torch.optim.Optimizer)]
    if not any("_optimizer_step_pre_hooks" in vars(each) for each in optimizers.values()):
        raise TypeError(
            f"the steps of this {type(optimizer).__name__} cannot be seen: it has not called "
            "Optimizer.__init__, and holds no optimizer that has. Pass the optimizer that it steps"
        )
    return optimizers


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
        optimizers, self._last_tokens, self._is_asking = _with_wrapped(optimizer), 0, False
        super().__init__(
            TrainingMonitor(name, registry), model, sample_every, ops_every, optimizers, layers_every
        )
        with self._gradients_guard:
            self._gradients.open_series(optimizer)

    def __exit__(self, *exc_info: object) -> None:
        in_step = (
            self._has_batch or self._updating or (self._passes.fresh and self._host_clock.phase == "forward")
        )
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
                elif self._host_clock.phase not in PAUSES:
                    self._clock.enter("data")
            except Exception as error:
                self._step_guard.count(error)

    def _delivering(self, waited: float) -> None:
        if get_ident() != self._thread:
            return
        self._fetches, self._is_asking = 0, False
        try:
            if self._host_clock.phase == "data":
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
                if self._host_clock.phase == ("data" if was_asking else "forward"):
                    self._clock.enter("other")
