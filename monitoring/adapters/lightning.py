"""Training metrics for Lightning's `Trainer`."""

import sys
from importlib import import_module

from ..registry import CollectionRegistry
from .requirements import importing

if not sys.modules.get("pytorch_lightning"):
    with importing("lightning"):
        import_module("lightning")

from .lightning_hooks import LightningHooks, loaded_packages

__all__ = ["Callback"]


class Callback(LightningHooks, *(package.Callback for package in loaded_packages())):  # type: ignore[misc]
    """Records the trainer's steps, with `name` as the label `model`. Each rank counts its own share.

        Trainer(callbacks=[Callback()]).fit(module, loader)

    It serves `pytorch_lightning` too, if that was imported before this module.

    It records all that the PyTorch adapter's `watch` does. Steps are the trainer's `global_step`, also after
    resuming, which counts a step for each optimizer. An epoch that was cut short is not counted. Evaluation
    results become scalars under the trainer's names, and `val_acc`, `val_accuracy`, `test_acc` and
    `test_accuracy` also set the accuracy.
    """

    def __init__(
        self,
        *,
        name: str = "default",
        sample_every: int = 10,
        layers_every: int | None = None,
        registry: CollectionRegistry | None = None,
    ) -> None:
        super().__init__(name=name, sample_every=sample_every, layers_every=layers_every, registry=registry)
