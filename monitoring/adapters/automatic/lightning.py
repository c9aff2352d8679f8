"""Watches a Lightning `Trainer` that has not been given the callback."""

from functools import partial
from typing import Any

from ...training import AutomaticMonitor
from ..faults import Guard
from ..lightning_hooks import LightningHooks, loaded_packages
from ..pytorch.patches import Function, Patches
from .torch import trainer_at_work

_patches = Patches()


def install() -> None:
    """Call it when `lightning.pytorch` or `pytorch_lightning` has been imported."""
    with Guard("lightning", "hooks", None):
        for package in loaded_packages():
            # Fitting, validating and testing all come here, in each process that the strategy starts.
            _patches.wrap(package.Trainer, "_run", partial(_with_callback, package.Callback))


def _with_callback(base: type, original: Function) -> Function:
    kind = type("TapewatchCallback", (LightningHooks, base), {"_monitor_type": AutomaticMonitor})

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        with trainer_at_work(self, kind, trains=self.state.fn == "fit"):
            return original(self, *args, **kwargs)

    return run
