"""Tells when an assertion could not have seen its subject, so that a count of zero would prove nothing."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import catalogue
from ..builtin import Builtin

_UNWATCHED_JAX = (
    "JAX's compilations are seen only while adapters.jax.watch() or adapters.jax.watch_compilations() is open, "
    "and neither was."
)
_UNWATCHED_TORCH = (
    "Compilations by torch.compile are seen only after adapters.torch.watch() or "
    "adapters.torch.watch_compilations(), and neither was called."
)
_NO_RUNTIME = "tapewatch's runtime is not in use here"


def autograd_position() -> int:
    """A number that grows as this thread runs PyTorch ops that record gradients."""
    autograd = sys.modules.get("torch.autograd")
    return int(getattr(autograd, "_get_sequence_nr", int)())


@dataclass
class Evidence:
    """What a view shows of the work that went on while it watched."""

    delta: Callable[..., Any]
    total: Callable[..., Any]
    """Each takes a built-in metric and labels, and gives 0 if the source does not have it."""
    has_series: Callable[[Builtin[Any]], bool]
    is_this_process: bool
    autograd_ran: bool

    def why_unseen(self, name: str) -> str | None:
        """Why a budget on this built-in metric cannot be checked, if it cannot."""
        if name.startswith("/tapewatch/op/"):
            return self._why_no_ops()
        if name == catalogue.TORCH_SAMPLED_OP_DURATION.name and not self.delta(catalogue.TORCH_SAMPLED_STEPS):
            return "No PyTorch step was sampled. Give adapters.torch.watch() ops_every=, and run that many steps."
        if name.startswith("/tapewatch/jax/") and not self._watched_jax():
            return _UNWATCHED_JAX
        if (
            name.startswith(("/tapewatch/torch/compil", "/tapewatch/torch/recompil"))
            and not self._watched_torch()
        ):
            return _UNWATCHED_TORCH
        if name.startswith("/tapewatch/train/") and not self.has_series(catalogue.TRAIN_STEPS):
            return "No TrainingMonitor or adapter records here."
        if name.startswith("/tapewatch/gpu/") and not self.has_series(catalogue.GPU_LAST_READ):
            return "No GPU has been read."
        return None

    def why_no_retraces(self) -> str | None:
        if self.delta(catalogue.FUNCTION_CALLS) or self.delta(catalogue.FUNCTION_TRACES):
            return None
        if self.is_this_process:
            if (
                _has_used("torch._dynamo.convert_frame", "FRAME_COMPILE_COUNTER")
                and not self._watched_torch()
            ):
                return _UNWATCHED_TORCH
            # A test of compiled PyTorch may share its process with tests of JAX.
            is_about_torch = self._watched_torch() and (
                self.autograd_ran or self.delta(catalogue.TORCH_COMPILATIONS)
            )
            if (
                _has_used("jax._src.xla_bridge", "_backends")
                and not self._watched_jax()
                and not is_about_torch
            ):
                return _UNWATCHED_JAX
        if self._has_runtime() or self._watched_torch() or self._watched_jax():
            return None
        return f"No compilations by PyTorch or JAX were being watched, and {_NO_RUNTIME}."

    def _why_no_ops(self) -> str | None:
        if self.delta(catalogue.OP_EXECUTIONS):
            return None
        others = (catalogue.TRAIN_STEPS, catalogue.JAX_COMPILATIONS, catalogue.TORCH_COMPILATIONS)
        if self.autograd_ran or any(map(self.delta, others)):
            cause = "another framework did the work"
        elif not self._has_runtime():
            cause = _NO_RUNTIME
        else:
            return None
        return (
            f"Only the ops of tapewatch's own runtime are counted, and {cause}. For PyTorch's ops, give "
            f"adapters.torch.watch() ops_every=, and set the budget on {catalogue.TORCH_SAMPLED_OP_DURATION.name}."
        )

    def _has_runtime(self) -> bool:
        is_imported = self.is_this_process and "tapewatch.runtime" in sys.modules
        return (
            is_imported or self.has_series(catalogue.TENSOR_LIVE) or self.has_series(catalogue.OP_EXECUTIONS)
        )

    def _watched_torch(self) -> bool:
        return self.has_series(catalogue.TORCH_WATCHING_COMPILATIONS)

    def _watched_jax(self) -> bool:
        """Whether any watch had not yet been closed when the view began."""
        watches = catalogue.JAX_WATCHES
        closed_before = self.total(watches, event="closed") - self.delta(watches, event="closed")
        return bool(self.total(watches, event="opened") > closed_before)


def _has_used(module: str, record: str) -> bool:
    """Importing a framework is not using it. If a later version keeps no such record, the import must do."""
    return module in sys.modules and bool(getattr(sys.modules[module], record, True))
