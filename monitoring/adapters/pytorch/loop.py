"""Finds the steps, batches and evaluations of a plain PyTorch loop."""

import time
import weakref
from collections.abc import Sequence
from threading import get_ident
from typing import Any

import torch

from ...phase_names import PAUSES
from ...training import TrainingMonitor
from ..handle import first_length
from .clock import Totals
from .events import EXHAUSTED, NOTHING
from .flops import nodes_of
from .gradients import OptimizerState
from .passes import Measure, Pass, Passes, count_tokens
from .recorder import Recorder


class LoopRecorder(Recorder):
    """A step ends when an optimizer has stepped. Others that follow it on the same batch join that step.

    An evaluation is inferred from `eval()` on a model that trains, from a fetch without gradients, or from several
    batches that no backward pass follows. The last shows only late, so that time is then booked anew.
    """

    def __init__(
        self,
        monitor: TrainingMonitor,
        model: Any,
        sample_every: int,
        ops_every: int | None = None,
        optimizers: dict[int, Any] | None = None,
        layers_every: int | None = None,
    ) -> None:
        self._passes = Passes()
        self._size: Measure | None = None
        self._count_tokens: Measure = count_tokens
        self._is_told_batches = False
        """Whether the loop says which batches it trains on, so that none need be claimed."""
        self._has_batch = False
        self._open_step: int | None = None
        """The step that further optimizers may still join."""
        self._fetches = 0
        """Fetches under way. Those of a loader within a loader are not the loop's."""
        self._asked = 0.0
        self._fetching: Pass | None = None
        self._before_pass: Totals | None = None
        """The phases' totals before the latest batches, while those may yet turn out to be an evaluation's."""
        self._resumes: str | None = None
        """The phase to go back to. It is set during an evaluation that was inferred."""
        self._evaluated: weakref.ref[Any] | None = None
        """The module that is in evaluation mode."""
        self._trained_in_evaluation_mode: weakref.WeakSet[Any] = weakref.WeakSet()
        super().__init__("torch", monitor, model, sample_every, ops_every, optimizers, layers_every)

    def _is_paused_by_script(self) -> bool:
        return self._host_clock.phase in PAUSES and self._resumes is None

    def _begin_evaluation(self) -> None:
        if self._resumes is None:
            self._ops.discard()
            previous = self._clock.enter("evaluation")
            self._resumes = "forward" if previous == "forward" and self._passes.fresh else "other"

    def _end_evaluation(self, phase: str | None = None) -> None:
        resumes, self._resumes, self._evaluated = self._resumes, None, None
        self._clock.enter(phase or resumes or "other")

    def _mode_changed(self, module: Any, training: bool) -> None:
        if get_ident() != self._thread or self._fetches or self._is_paused_by_script():
            return
        if training:
            if self._evaluated is not None and self._evaluated() is module:
                self._end_evaluation()
        elif (
            self._evaluated is None
            and self._host_clock.phase in ("startup", "forward", "other", "evaluation")
            and module not in self._trained_in_evaluation_mode
            and any(parameter.requires_grad for parameter in module.parameters())
        ):
            self._begin_evaluation()
            self._evaluated = weakref.ref(module)

    def _pass_opening(self, loader: Any) -> None:
        if get_ident() != self._thread or (self._script_monitors and self._give_way()):
            return
        self._fetches += 1
        if self._fetches == 1 and not self._is_paused_by_script():
            self._clock.leave_out_idle_time()
            self._before_pass, self._asked = self._clock.totals(), time.perf_counter()
            if self._evaluated is None:
                self._end_evaluation("data")

    def _pass_opened(self, loader: Any, iterator: Any) -> None:
        if get_ident() != self._thread or not self._fetches:
            return
        self._fetches -= 1
        if self._fetches == 0 and not self._is_paused_by_script():
            if self._resumes is None:
                self._clock.enter("other")
            if iterator is not None:
                self._fetching = self._passes.begin(iterator, loader)
                self._fetching.opening = time.perf_counter() - self._asked

    def _fetch_began(self, iterator: Any) -> None:
        if get_ident() != self._thread:
            return
        self._fetches += 1
        if self._fetches > 1:
            return
        if self._host_clock.phase in PAUSES and self._resumes is None:
            self._fetching = None
            return
        source = self._fetching
        if source is None or source.iterator() is not iterator:
            source = self._passes.of(iterator)
        if source.is_trained_on and self._resumes is None and torch.is_grad_enabled():
            source.seems_evaluation = False
            self._clock.enter("data")
        else:
            self._begin_unusual_fetch(source)
        self._fetching, self._asked = source, self._host_clock.since

    def _begin_unusual_fetch(self, source: Pass) -> None:
        if source is not self._fetching or self._before_pass is None or source.is_trained_on:
            self._before_pass = self._clock.totals()
        in_evaluation_mode = self._evaluated is not None and not source.is_trained_on
        source.seems_evaluation = in_evaluation_mode or not torch.is_grad_enabled()
        if source.seems_evaluation or source.has_run_ahead:
            self._book_as_evaluation(source)
            self._begin_evaluation()
            self._clock.enter("evaluation")
        else:
            self._end_evaluation("data")

    def _book_as_evaluation(self, source: Pass) -> None:
        source.was_rebooked = True
        if self._before_pass is not None and self._resumes is None:
            self._clock.rebook(self._before_pass, "evaluation")

    def _fetch_ended(self, iterator: Any, batch: Any) -> None:
        if get_ident() != self._thread or not self._fetches:
            return
        self._fetches -= 1
        if self._fetches or (source := self._fetching) is None:
            return
        if batch is EXHAUSTED or batch is NOTHING:
            self._end_pass(source, batch is EXHAUSTED)
            return
        self._clock.enter("forward" if self._resumes is None else "evaluation")
        waited, source.opening = time.perf_counter() - self._asked + source.opening, 0.0
        examples = tokens = 0
        if not self._is_told_batches:
            try:
                known = None if self._size else source.next_size()
                examples = max(int((self._size or first_length)(batch)), 0) if known is None else known
                tokens = max(int(self._count_tokens(batch)), 0)
            except Exception as error:
                self._examples_guard.count(error)
        self._passes.add(source, (examples, tokens, waited))

    def _end_pass(self, source: Pass, is_complete: bool) -> None:
        if is_complete and not source.is_over:
            self._passes.end(source)
            if not source.is_trained_on:
                self._book_as_evaluation(source)
            elif not self._is_told_batches and not (self._script_monitors and self._give_way()):
                self.monitor.record_epoch()
        if self._evaluated is None and not self.closed:
            self._end_evaluation("other")

    def _backward_began(self, roots: Sequence[Any]) -> None:
        if self._script_monitors and self._give_way():
            return
        if get_ident() != self._thread and not self._trains_our_weights(roots):
            return
        if self._resumes is not None:  # It was no evaluation after all, or is over.
            if self._evaluated is not None and (module := self._evaluated()) is not None:
                self._trained_in_evaluation_mode.add(module)
            self._resumes = self._evaluated = None
            self._clock.enter("forward", "forward")
        passes = self._passes
        if passes.fresh or passes.spare:
            self._before_pass = None
            for source in passes.claim():
                self._take_batch(source)
        Recorder._backward_began(self, roots)

    def _trains_our_weights(self, roots: Sequence[Any]) -> bool:
        """Tells a loop that has moved to another thread from another model's, which trains beside it."""
        if self._optimizers is None:
            return True
        groups = [group for each in self._optimizers.values() for group in getattr(each, "param_groups", ())]
        ours = {id(parameter) for group in groups for parameter in group["params"]}
        return any(id(getattr(node, "variable", None)) in ours for node in nodes_of(roots))

    def _take_batch(self, source: Pass) -> None:
        if source.was_rebooked:
            source.was_rebooked = False
            self._host_clock.move(sum(waited for *_, waited in source.unclaimed), "evaluation", "data")
        examples, tokens, waited = source.unclaimed.pop()
        if not self._is_told_batches:
            self._examples += examples
            self._tokens += tokens
            self._has_batch = True
            self._record_wait(waited)

    def _optimizer_made(self, optimizer: Any) -> None:
        super()._optimizer_made(optimizer)
        self._open_step = None

    def _add_optimizer(self, optimizer: Any) -> OptimizerState:
        """An optimizer that was loaded from a checkpoint may know how many steps came before."""
        state = super()._add_optimizer(optimizer)
        if self._steps == self.monitor._progress.step == 0:
            with self._step_guard, self._ops.unseen():
                slots = next(iter(optimizer.state.values()), None)
                if isinstance(slots, dict) and "step" in slots and not self._queue.is_capturing():
                    self._queue.read(
                        [self._queue.keep(slots["step"])], lambda found: self.monitor.set_step(int(found[0]))
                    )
        return state

    def _updated(self, state: OptimizerState) -> None:
        # Without a backward pass, the gradients came from autograd.grad or torch.func.
        if self._passes.fresh and not self._loss.backwards:
            for source in self._passes.claim():
                self._take_batch(source)
        if self._has_batch or self._open_step is None or state.last_step == self._open_step:
            self._has_batch, self._open_step = False, self._steps
            if self._passes.spare:
                self._passes.step_ended()
            self._end_step()
            if self._ops.every and self._ops.step_ended(self._steps):
                self._clock.leave_out_idle_time()
        else:
            self._clock.enter("other")
        state.last_step = self._open_step
        if self._resumes is not None:
            self._resumes = self._evaluated = None
