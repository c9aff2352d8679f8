"""Watches a Hugging Face `Trainer` that has not been given the callback."""

from typing import Any

from transformers.trainer import Trainer

from ...training import AutomaticMonitor
from ..faults import Guard
from ..pytorch.patches import Function, Patches
from ..transformers import Callback, _wrap_trainer
from .torch import trainer_at_work

_patches = Patches()


class _AutomaticCallback(Callback):
    _monitor_type = AutomaticMonitor


def install() -> None:
    """Call it when `transformers.trainer` has been imported."""
    with Guard("transformers", "hooks", None):
        _wrap_trainer()
        for method in ("train", "evaluate", "predict"):
            _patches.wrap(Trainer, method, _with_callback)


def _with_callback(original: Function) -> Function:
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        with trainer_at_work(self.callback_handler, _AutomaticCallback, trains=original.__name__ == "train"):
            return original(self, *args, **kwargs)

    return run
