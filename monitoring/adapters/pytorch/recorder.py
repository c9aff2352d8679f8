"""What is recorded of a PyTorch step, whether a plain loop or a trainer says where steps and batches begin."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from typing import Any

import torch
from torch import Tensor

from ...layers import EVERY_VARIABLE
from ...phase_names import PAUSES
from ...runs.peaks import known_peak
from ...training import SCRIPT_MONITORS, AutomaticMonitor, TrainingMonitor
from ..checkpoints import record_save
from ..faults import Guard
from ..handle import Handle
from . import collectives, hooks
from .clock import StepClock
from .compilations import watch_compilations
from .device import DeviceQueue, dispatch_modes
from .events import Listener
from .flops import count_flops
from .gradients import GradientInspector, OptimizerState
from .layer_costs import LayerCosts
from .layer_health import LayerHealth
from .layer_names import LayerNames
from .losses import StepLoss
from .memory import record_allocator
from .ops import OpSampler

_FLOPS_EVERY = 10
"""Sampled steps for each one whose FLOPs are counted."""


class Recorder(Handle, Listener):
    """Turns PyTorch's events into phases, losses, rates and norms. A subclass says when a step has ended.

    The handlers that run in every step avoid calls, and test a flag before any rare work. The step has evicted
    their code from the CPU's caches, so each call there costs a measurable share of a small model's step.
    """

    def __init__(
        self,
        adapter: str,
        monitor: TrainingMonitor,
        model: Any,
        sample_every: int,
        ops_every: int | None = None,
        optimizers: dict[int, Any] | None = None,
        layers_every: int | None = None,
    ) -> None:
        self.monitor, self._sample_every = monitor, sample_every
        self._registry = registry = monitor._registry
        self._script_monitors = vars(SCRIPT_MONITORS)["data"] if isinstance(monitor, AutomaticMonitor) else ()
        """An automatic watch closes once there is one. This is the WeakSet's inner set, which is quicker to test."""
        self._optimizers = optimizers
        """The optimizers that are watched, by id. None means all."""
        self._gradients_guard = Guard(adapter, "gradients", registry)
        self._rate_guard = Guard(adapter, "learning_rate", registry)
        self._flops_guard = Guard(adapter, "flops", registry)
        self._memory_guard = Guard(adapter, "memory", registry)
        self._queue = DeviceQueue(Guard(adapter, "step", registry))
        self._clock = StepClock(monitor, self._queue)
        self._host_clock = self._clock.host
        self._loss = StepLoss(self._queue, monitor.record_loss)
        names = LayerNames(model, monitor.model, registry)
        self._gradients = GradientInspector(names, monitor, self._queue, sample_every)
        self._layers_guard = Guard(adapter, "layers", registry)
        self._health = LayerHealth(names, self._gradients, self._queue, sample_every**2, registry)
        self._samples_layers = 1
        """While above 0, dead units and gradients before clipping are looked at. Each step counts it down."""
        self._costs: LayerCosts | None = None
        with self._layers_guard:
            if every := layers_every or int(os.environ.get(EVERY_VARIABLE) or 0):
                host = self._host_clock
                self._costs = LayerCosts(
                    names, self._queue, every, lambda: host.phase in PAUSES, self._layers_guard, registry
                )
        self._ops = OpSampler(monitor.model, ops_every, registry)
        self._thread = get_ident()
        """The thread that trains. What other threads load or save takes none of its time, and is in no phase."""
        self._steps = self._tokens = 0
        self._updating: OptimizerState | None = None
        self._inspects_after = self._closure_ran = False
        self._lead: OptimizerState | None = None
        """The optimizer whose loss and rate are the run's."""
        self._rate: object = None
        self._flops_every = sample_every * _FLOPS_EVERY
        self._outer_phases: list[str | None] = []
        self._save_began_at: dict[int, float] = {}
        self._flops: Counter[Any] | None = Counter()
        """Of the step under way. None if it is not being counted."""
        self._counted_flops: float | None = None
        super().__init__(adapter, monitor.model, registry)
        self._record_wait = monitor._data_wait.add
        try:
            collectives.start_timing(registry)
            hooks.listen(self)
            watch_compilations(registry)
        except BaseException:
            self.close()
            raise

    def _make_monitor(self, name: str, registry: object) -> TrainingMonitor:
        """A recorder is given its monitor, which may be an automatic one, or outlive it in a callback."""
        return self.monitor

    def _detach(self) -> None:
        hooks.stop_listening(self)
        self._ops.discard()
        if self._costs is not None:
            self._costs.discard()
        with self._step_guard:
            self._clock.enter(self._host_clock.phase)
        if self._queue.drain():
            with self._step_guard:  # The two clocks now agree, which settles the last correction.
                self._clock.enter(self._host_clock.phase)
            self._queue.drain()
        collectives.stop_timing(self._registry)
        with self._memory_guard:
            record_allocator(self._registry)

    def _give_way(self) -> bool:
        """Leaves the run to the script's own monitor. Always true, so that it can end a condition."""
        self.close()
        return True

    def _give_loss(self, loss: Any, factor: int = 1) -> None:
        with self._loss_guard, self._ops.unseen():
            if not self._queue.is_capturing():
                value = self._queue.keep(loss)
                self._loss.give(value if factor == 1 else value * factor)

    def _backward_began(self, roots: Sequence[Any]) -> None:
        phase = self._host_clock.phase
        if phase in PAUSES or (self._script_monitors and self._give_way()):
            return
        self._thread, clock, loss, root = get_ident(), self._clock, self._loss, roots[0]
        is_plain = type(root) is Tensor and root.is_cpu
        if not is_plain and clock.is_on_host and getattr(root, "is_cuda", False):
            self._use_device(root.device)
        # Nothing announces a forward pass, but one has just ended.
        clock.enter("backward", None if phase == "backward" else "forward")
        self._gradients.clippings = ()
        if self._flops is not None:
            self._count_flops(roots)
        if self._samples_layers and not self._queue.is_capturing():
            with self._layers_guard, self._ops.unseen():
                self._health.find_dead_units(roots)
        if self._costs is not None:
            with self._ops.unseen():
                self._costs.backward_began(roots)
        if self._updating is not None:
            if self._closure_ran:  # As L-BFGS itself does, take the first evaluation's loss.
                return
            self._closure_ran = True
        if loss.is_given:
            loss.backward_began(())
        elif is_plain and len(roots) == 1 and not (root.ndim or self._ops.profiler or dispatch_modes()):
            loss.backward_began((root.item(),))
        else:
            loss.backward_began(self._values_of(roots))

    def _use_device(self, gpu: Any) -> None:
        self._clock.use_device(gpu)
        self._record_wait = self._clock.record_wait

    def _values_of(self, roots: Sequence[Any]) -> list[Any]:
        with self._loss_guard, self._ops.unseen():
            if not self._queue.is_capturing():
                return [
                    self._queue.keep(root) for root in roots if isinstance(root, Tensor) and root.numel() == 1
                ]
        return []

    def _count_flops(self, roots: Sequence[Any]) -> None:
        so_far, self._flops = self._flops, None
        with self._flops_guard, self._ops.unseen():
            if so_far is not None and (flops := count_flops(roots)) is not None:
                self._flops = so_far + flops

    def _backward_ended(self) -> None:
        if get_ident() != self._thread:
            return
        if self._costs is not None:
            self._costs.backward_ended()
        if self._host_clock.phase == "backward":
            self._clock.enter("other" if self._updating is None else "optimizer")

    def _norm_taken(self, gradients: list[Any], norm: Any, order: float) -> None:
        if not self._queue.is_capturing():
            with self._gradients_guard, self._ops.unseen():
                self._gradients.note_clipping(gradients, norm, order, self._samples_layers > 0)

    def _unscaled(self, optimizer: Any) -> None:
        self._gradients.forget_clippings(optimizer)

    def _update_began(self, optimizer: Any, has_closure: bool) -> None:
        key, gradients = id(optimizer), self._gradients
        if (self._optimizers is not None and key not in self._optimizers) or (
            self._script_monitors and self._give_way()
        ):
            return
        state = self._updating = gradients.states.get(key) or self._add_optimizer(optimizer)
        self._inspects_after, self._closure_ran, self._thread = has_closure, False, get_ident()
        self._clock.enter("forward" if has_closure else "optimizer")
        if state.updates >= state.next_layer_sample and not self._queue.is_capturing():
            with self._layers_guard, self._ops.unseen():
                self._health.update_began(optimizer, state, has_closure)
        # Some optimizers overwrite the gradients, but with a closure there are none yet.
        if not has_closure and (state.updates >= state.next_inspection or gradients.clippings):
            self._inspect(optimizer, state)

    def _add_optimizer(self, optimizer: Any) -> OptimizerState:
        """Called at an optimizer's first update."""
        return self._gradients.add(optimizer)

    def _inspect(self, optimizer: Any, state: OptimizerState) -> None:
        if not self._queue.is_capturing():
            with self._gradients_guard, self._ops.unseen():
                self._gradients.inspect(optimizer, state)

    def _update_ended(self, optimizer: Any) -> None:
        state = self._updating
        if self._optimizers is not None and id(optimizer) not in self._optimizers:
            if state is None:
                self._loss.taken_by_another()
            return
        if state is None:  # A step() that calls its base class's, or an inner one's, runs the hooks twice.
            return
        self._updating = None
        if self._inspects_after:
            if not self._closure_ran:  # It took no gradient, so nothing marked its end.
                self._clock.enter("optimizer", "optimizer")
            if state.updates >= state.next_inspection or self._gradients.clippings:
                self._inspect(optimizer, state)
        if self._health.sample is not None:
            with self._layers_guard, self._ops.unseen():
                self._health.update_ended(optimizer, state)
        if (overflow := getattr(optimizer, "found_inf", None)) is not None:
            with self._ops.unseen():
                self._queue.read([overflow], self._note_overflow)
        state.updates += 1
        if state.updates >= state.next_layer_sample:
            self._samples_layers = 2
        groups = optimizer.param_groups
        rate = groups[0].get("lr") if groups else None
        if state is self._lead or self._takes_lead(state):
            self._loss.step_ended()
            if rate is not self._rate or type(rate) is not float:
                self._rate = rate
                self._read_rate(rate, self.monitor.record_learning_rate)
        else:
            record, name = self.monitor.record_scalar, f"optimizer_{state.ordinal}"
            if self._loss.step_ended(partial(record, f"{name}/loss")):
                self._read_rate(rate, partial(record, f"{name}/learning_rate"))
        self._updated(state)

    def _note_overflow(self, found: list[float]) -> None:
        if found[0]:
            self.monitor.record_skipped_step()

    def _update_skipped(self, optimizer: Any) -> None:
        key, gradients = id(optimizer), self._gradients
        if (self._optimizers is None or key in self._optimizers) and not (
            self._script_monitors and self._give_way()
        ):
            self.monitor.record_skipped_step()
            self._updating, self._inspects_after = (
                gradients.states.get(key) or self._add_optimizer(optimizer),
                False,
            )
            self._update_ended(optimizer)

    def _takes_lead(self, state: OptimizerState) -> bool:
        """The first optimizer to step leads, until another steps twice while it does not."""
        lead = self._lead
        if lead is None or state.lead_updates == (lead.ordinal, lead.updates):
            self._lead, self._rate = state, None
            return True
        state.lead_updates = (lead.ordinal, lead.updates)
        return False

    def _optimizer_made(self, optimizer: Any) -> None:
        self._lead = None

    def _read_rate(self, rate: Any, record: Callable[[float], None]) -> None:
        if type(rate) is float:
            record(rate)
        elif rate is not None:
            with self._rate_guard, self._ops.unseen():
                self._queue.read([rate], lambda numbers: record(numbers[0]), "rate")

    def _updated(self, state: OptimizerState) -> None:
        """An optimizer has stepped, or been skipped."""
        self._clock.enter("other")

    def _end_step(self, steps: int = 1) -> None:
        if self._steps % self._sample_every == 0:
            self._end_sampled_step()
        self._steps += 1
        if self._samples_layers:
            self._samples_layers -= 1
        if self._steps % self._flops_every == 0:
            self._flops = Counter()
        examples, tokens = self._examples, self._tokens
        self._examples = self._abandoned = self._tokens = 0
        self._clock.end_step(examples, tokens, steps)
        if self._costs is not None:
            self._costs.step_ended(self._steps)

    def _end_sampled_step(self) -> None:
        with self._ops.unseen():
            self._queue.read_held()
        if self._queue.gpu is not None:
            with self._memory_guard:
                record_allocator(self._registry)
        flops, self._flops = self._flops, None
        if flops:
            with self._flops_guard:
                self._record_flops(flops)

    def _record_flops(self, flops: Counter[Any]) -> None:
        """A figure that the script has given with `set_step_flops` or `set_peak_flops` is not overwritten."""
        progress = self.monitor._progress
        if progress.step_flops in (None, self._counted_flops):
            self._counted_flops = float(flops.total())
            self.monitor.set_step_flops(self._counted_flops)
        if progress.peak_flops is None and self._queue.gpu is not None:
            dtype = str(flops.most_common(1)[0][0]).removeprefix("torch.")
            if dtype == "float32" and torch.backends.cuda.matmul.fp32_precision == "tf32":
                dtype = "tf32"
            self.monitor.set_peak_flops(known_peak(torch.cuda.get_device_name(self._queue.gpu), dtype))

    def _phase_began(self, phase: str) -> None:
        if get_ident() == self._thread:
            outer = self._host_clock.phase
            self._outer_phases.append(outer)
            if not (phase == "data" and outer in PAUSES):  # An evaluation's wait for data is part of it.
                self._clock.enter(phase)

    def _phase_ended(self, phase: str) -> None:
        if get_ident() == self._thread and self._outer_phases:
            outer = self._outer_phases.pop()
            # Otherwise the run has moved on, and the outer phase may be over too.
            if self._host_clock.phase == phase:
                self._clock.enter(outer)

    def _save_began(self) -> None:
        self._save_began_at[get_ident()] = time.perf_counter()
        self._phase_began("checkpoint")

    def _save_ended(self, path: object, error: BaseException | None) -> None:
        self._phase_ended("checkpoint")
        began = self._save_began_at.pop(get_ident(), None)
        first = next(
            (each for each in hooks.listeners if getattr(each, "_registry", None) is self._registry),
            None,
        )
        if began is not None and first is self:  # The metrics of checkpoints have no label for the model.
            record_save(self._registry, time.perf_counter() - began, path, error)
