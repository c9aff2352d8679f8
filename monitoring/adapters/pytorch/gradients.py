"""The norm of a PyTorch model's gradients before clipping, and which of them are not finite."""

import math
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ... import catalogue
from ...training import TrainingMonitor
from ..faults import log
from .device import DeviceQueue, local_part
from .layer_names import LayerNames


@dataclass(slots=True)
class OptimizerState:
    """What is kept of an optimizer. It holds no reference to it."""

    ordinal: int
    """From 1, in the order in which a run's optimizers first stepped."""
    updates: int = 0
    next_inspection: int = 0
    next_layer_sample: int = 0
    norm: float = 0.0
    last_step: int = -1
    """The latest of the run's steps that it took part in."""
    lead_updates: tuple[int, int] | None = None
    """Which optimizer led when this one last stepped, and how often that had stepped."""


@dataclass
class _Clipping:
    """One call of `clip_grad_norm_`, with the ids of its gradients."""

    gradients: set[int]
    norms: list[Any]
    """Norms that together give that of the gradients. Empty once they have gone into an optimizer's norm."""
    each: dict[int, Any] = field(default_factory=dict)
    """The norm of each gradient by its id, in a step whose layers are sampled."""


class GradientInspector:
    """Inspects an optimizer's gradients once in `every` updates. A norm from clipping is free, so each is used."""

    def __init__(self, names: LayerNames, monitor: TrainingMonitor, queue: DeviceQueue, every: int) -> None:
        self._names, self._monitor, self._queue, self._every = names, monitor, queue, every
        self._checks = catalogue.TRAIN_GRADIENT_CHECKS.on(monitor._registry).get_cell(monitor.model)
        self._nonfinite = catalogue.TRAIN_NONFINITE_GRADIENTS.on(monitor._registry)
        self._logged = False
        self.states: dict[int, OptimizerState] = {}
        """By the id of an optimizer, for as long as that lives."""
        self.clippings: tuple[_Clipping, ...] = ()

    def add(self, optimizer: Any) -> OptimizerState:
        taken = {state.ordinal for state in list(self.states.values())}
        ordinal = min(set(range(1, len(taken) + 2)) - taken)
        state = self.states[id(optimizer)] = OptimizerState(ordinal)
        weakref.finalize(optimizer, self.states.pop, id(optimizer), None).atexit = False
        self.open_series(optimizer, ordinal)
        return state

    def open_series(self, optimizer: Any, ordinal: int = 1) -> None:
        """A series that starts at 0 lets Prometheus see its first increase."""
        for index, group in enumerate(optimizer.param_groups):
            self._nonfinite.get_cell(self._monitor.model, _label(ordinal, index, group))

    def note_clipping(self, gradients: list[Any], norm: Any, order: float, by_layer: bool) -> None:
        ids = set(map(id, gradients))
        # A backward pass clears them all, but a loop that uses autograd.grad has none.
        self.clippings = tuple(earlier for earlier in self.clippings if earlier.norms)
        if any(ids & earlier.gradients for earlier in self.clippings):
            return
        norms, each = [local_part(norm)], {}
        if by_layer:
            parts = norms_of(list(map(_dense_values, gradients)))
            each = dict(zip(map(id, gradients), parts, strict=True))
            norms = norms if float(order) == 2 else parts
        elif float(order) != 2:
            if self.states and all(state.updates < state.next_inspection for state in self.states.values()):
                return
            norms = norms_of(list(map(_dense_values, gradients)))
        self.clippings += (_Clipping(ids, norms, each),)

    def norms_before_clipping(self, parameters: list[Any]) -> dict[int, Any]:
        """By the id of each parameter that has a gradient."""
        known = {key: norm for clipping in self.clippings for key, norm in clipping.each.items()}
        gradients = {id(parameter): parameter.grad for parameter in parameters if parameter.grad is not None}
        rest = [gradient for gradient in gradients.values() if id(gradient) not in known]
        known.update(zip(map(id, rest), norms_of(list(map(_dense_values, rest))), strict=True))
        return {key: known[id(gradient)] for key, gradient in gradients.items()}

    def forget_clippings(self, optimizer: Any) -> None:
        """Its gradients have been unscaled, so a norm taken before that holds the scaler's factor."""
        if self.clippings:
            ids = {id(parameter.grad) for group in optimizer.param_groups for parameter in group["params"]}
            self.clippings = tuple(each for each in self.clippings if each.gradients.isdisjoint(ids))

    def inspect(self, optimizer: Any, state: OptimizerState) -> None:
        """Call it when an inspection is due, or there are clippings."""
        is_due = state.updates >= state.next_inspection
        if is_due:
            state.next_inspection = state.updates + self._every
        found = [
            (_label(state.ordinal, index, group), parameter)
            for index, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
            if parameter.grad is not None
        ]
        ids = [id(parameter.grad) for _, parameter in found]
        clippings = [clipping for clipping in self.clippings if not clipping.gradients.isdisjoint(ids)]
        clipped = set().union(*(clipping.gradients for clipping in clippings))
        if not found or not (is_due or clipped.issuperset(ids)):
            return
        before = [norm for clipping in clippings for norm in clipping.norms]
        for clipping in clippings:
            clipping.norms = []
        with torch.no_grad():
            norms = norms_of([_dense_values(parameter.grad) for _, parameter in found]) if is_due else []
        unclipped = [gradient not in clipped for gradient in ids]
        record = partial(self._record, state, state.updates + 1, found, unclipped, len(before))
        self._queue.read([*overflow_and_scale(optimizer), *before, *norms], record, None if is_due else self)

    def _record(
        self,
        state: OptimizerState,
        update: int,
        found: list[tuple[str, Any]],
        unclipped: list[bool],
        clippings: int,
        numbers: list[float],
    ) -> None:
        overflow, scale, *rest = numbers
        before, norms = rest[:clippings], rest[clippings:]
        if overflow:  # No fault of the model: the scaler raises its factor until the gradients overflow.
            state.next_inspection = 0
            return
        state.norm = math.hypot(*before, *(n for n, counts in zip(norms, unclipped, strict=False) if counts))
        state.norm /= scale
        self._monitor.record_gradient_norm(math.hypot(*(other.norm for other in list(self.states.values()))))
        if norms:
            culprits = [entry for entry, norm in zip(found, norms, strict=True) if not math.isfinite(norm)]
        elif math.isnan(state.norm):
            culprits = found  # Clipping has spread it to all.
        else:
            return
        self._checks.increase_by(1)
        for label in {label for label, _ in culprits}:
            self._nonfinite.get_cell(self._monitor.model, label).increase_by(1)
        if culprits and not self._logged:
            self._log(update, culprits)

    def _log(self, step: int, culprits: list[tuple[str, Any]]) -> None:
        self._logged = True
        names = self._names.parameter_names()
        found = [names.get(id(p), f"a {tuple(p.shape)} parameter of group {label}") for label, p in culprits]
        more = f" and {len(found) - 5} more" if len(found) > 5 else ""
        log.warning("In step %d, the gradient is not finite for %s%s.", step, ", ".join(found[:5]), more)


def overflow_and_scale(optimizer: Any) -> tuple[Any, Any]:
    """GradScaler hands these to a fused optimizer, which then unscales the gradients or skips the update."""
    overflow, scale = getattr(optimizer, "found_inf", None), getattr(optimizer, "grad_scale", None)
    return 0.0 if overflow is None else overflow, 1.0 if scale is None else scale


def _label(ordinal: int, index: int, group: dict[str, Any]) -> str:
    label = str(group.get("name", index))
    return label if ordinal == 1 else f"optimizer_{ordinal}/{label}"


def _dense_values(gradient: Any) -> Any:
    # Coalescing waits for a GPU, where repeated rows are therefore measured apart.
    if gradient.is_sparse:
        return gradient.coalesce().values() if gradient.is_cpu else gradient._values()
    return local_part(gradient)


def norms_of(gradients: list[Any]) -> list[Any]:
    """Numbers for gradients on the CPU, and tensors for the others."""
    norms: list[Any] = [_cpu_norm(gradient) if gradient.is_cpu else None for gradient in gradients]
    alike = defaultdict(list)
    for index, gradient in enumerate(gradients):
        if norms[index] is None:
            alike[gradient.device, gradient.dtype].append(index)
    for (_, dtype), indices in alike.items():
        wide = torch.promote_types(dtype, torch.float32)
        taken = torch._foreach_norm([gradients[index] for index in indices], 2, dtype=wide)
        for index, norm in zip(indices, taken, strict=True):
            norms[index] = norm
    return norms


def _cpu_norm(gradient: Any) -> float:
    if gradient.dtype is torch.float32 and gradient.is_contiguous():
        flat = torch.flatten(gradient)
        norm = math.sqrt(flat.dot(flat).item())  # BLAS takes half of the time.
    else:
        norm = torch.linalg.vector_norm(gradient).item()
    if math.isfinite(norm) or not gradient.isfinite().all():
        return norm
    largest = gradient.abs().max().item()  # Only the squares overflowed.
    wide = torch.promote_types(gradient.dtype, torch.float32)
    return float(largest * (gradient.to(wide) / largest).norm().item())
