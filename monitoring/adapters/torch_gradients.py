"""The norm of a PyTorch model's gradients, and which of them are not finite."""

import math
from typing import Any

import torch

from .. import catalogue
from ..registry import CollectionRegistry
from ..training import TrainingMonitor
from .faults import log


class GradientInspector:
    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        monitor: TrainingMonitor,
        registry: CollectionRegistry | None,
    ) -> None:
        self._model, self._optimizer, self._monitor = model, optimizer, monitor
        self._checks = catalogue.TRAIN_GRADIENT_CHECKS.on(registry).get_cell(monitor.model)
        self._nonfinite = catalogue.TRAIN_NONFINITE_GRADIENTS.on(registry)
        self._logged = False
        for index, group in enumerate(optimizer.param_groups):
            # A series that starts at 0 lets Prometheus see its first increase.
            self._nonfinite.get_cell(monitor.model, _label(index, group))

    def inspect(self, step: int) -> None:
        """Waits for the device once for each parameter group, and further only if a norm is not finite."""
        norms = []
        with torch.no_grad():
            for index, group in enumerate(self._optimizer.param_groups):
                parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
                if parameters:
                    norm, culprits = _examine(parameters)
                    norms.append(norm)
                    cell = self._nonfinite.get_cell(self._monitor.model, _label(index, group))
                    cell.increase_by(1 if culprits else 0)
                    if culprits and not self._logged:
                        self._log(step, culprits)
        if norms:
            # GradScaler leaves it to a fused optimizer to unscale the gradients, and hands it the factor.
            scale = getattr(self._optimizer, "grad_scale", None)
            norm = math.hypot(*norms)
            if scale is None or math.isfinite(norm):  # An overflow is how the scaler finds its factor.
                self._monitor.record_gradient_norm(norm / (1 if scale is None else float(scale)))
            self._checks.increase_by(1)

    def _log(self, step: int, culprits: list[torch.Tensor]) -> None:
        self._logged = True
        names = {id(parameter): name for name, parameter in self._model.named_parameters()}
        found = [names.get(id(parameter), "a parameter outside the model") for parameter in culprits]
        more = f" and {len(found) - 5} more" if len(found) > 5 else ""
        log.warning("In step %d, the gradient is not finite for %s%s.", step, ", ".join(found[:5]), more)


def _label(index: int, group: dict[str, Any]) -> str:
    return str(group.get("name", index))


def _examine(parameters: list[torch.Tensor]) -> tuple[float, list[torch.Tensor]]:
    """The norm of the parameters' gradients, and the parameters whose gradients are not finite."""
    gradients = [_dense_values(parameter.grad) for parameter in parameters]
    norm = _norm(gradients)
    if math.isfinite(norm):
        return norm, []
    culprits = [p for p, gradient in zip(parameters, gradients, strict=True) if not gradient.isfinite().all()]
    if culprits:
        return norm, culprits
    return math.hypot(*map(_norm_without_overflow, gradients)), []


def _norm(gradients: list[torch.Tensor]) -> float:
    if not all(g.is_cpu and g.dtype is torch.float32 and g.is_contiguous() for g in gradients):
        return float(torch.nn.utils.get_total_norm(gradients))
    # BLAS takes half of the time.
    return math.sqrt(sum(flat.dot(flat).item() for flat in map(torch.flatten, gradients)))


def _dense_values(gradient: torch.Tensor) -> torch.Tensor:
    if gradient.is_sparse:
        return gradient.coalesce().values()
    # Of a sharded tensor, only this rank's part: a collective here could hang the ranks that do not watch.
    return gradient.to_local() if hasattr(gradient, "to_local") else gradient


def _norm_without_overflow(gradient: torch.Tensor) -> float:
    largest = gradient.abs().max().item() if gradient.numel() else 0.0
    wide = torch.promote_types(gradient.dtype, torch.float32)
    return largest and float(largest * (gradient.to(wide) / largest).norm().item())
