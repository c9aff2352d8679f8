"""Watches a PyTorch loop that has not been edited."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...processes.imports import after_import
from ...registry import CollectionRegistry
from ...training import SCRIPT_MONITORS, AutomaticMonitor
from ..faults import Guard
from ..pytorch import collectives, hooks
from ..pytorch.compilations import watch_compilations
from ..pytorch.events import Listener
from ..pytorch.loop import LoopRecorder
from ..pytorch.trainers import TrainerCallback

_SAMPLE_EVERY = 10


class _Starter(Listener):
    """Opens a watch when the process begins to train. It listens only while none of its own is open.

    A launcher and an inference job import PyTorch too, and must not look like runs that have stalled.
    """

    def __init__(self) -> None:
        self._step_guard = Guard("torch", "hooks", None)
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.watch: LoopRecorder | None = None
        self.trainers = 0
        """How many trainers are at work, each with a callback that knows better."""

    def _open(self, event: str, *details: Any) -> None:
        if not (SCRIPT_MONITORS or self.trainers):
            self.watch = _AutomaticWatch(self)
            hooks.stop_listening(self)
            getattr(self.watch, event)(*details)  # It was not yet listening when this event was sent.

    def _optimizer_made(self, optimizer: Any) -> None:
        self.optimizers.add(optimizer)

    def _pass_opening(self, loader: Any) -> None:
        if self.optimizers:
            self._open("_pass_opening", loader)

    def _fetch_began(self, iterator: Any) -> None:
        if self.optimizers:
            self._open("_fetch_began", iterator)

    def _backward_began(self, roots: Sequence[Any]) -> None:
        if self.optimizers:
            self._open("_backward_began", roots)

    def _update_began(self, optimizer: Any, has_closure: bool) -> None:
        self._open("_update_began", optimizer, has_closure)


class _AutomaticWatch(LoopRecorder):
    def __init__(self, starter: _Starter) -> None:
        self._starter = starter
        super().__init__(AutomaticMonitor(), None, _SAMPLE_EVERY)

    def _optimizer_made(self, optimizer: Any) -> None:
        super()._optimizer_made(optimizer)
        self._starter.optimizers.add(optimizer)

    def _detach(self) -> None:
        if self._starter not in hooks.listeners:
            hooks.listen(self._starter)
        super()._detach()


_starter: _Starter | None = None


def install() -> None:
    """Call it when `torch` has been imported."""
    global _starter
    if _starter is None:
        _starter = _Starter()
        with _starter._step_guard:
            hooks.listen(_starter)
            collectives.start_timing(CollectionRegistry.default())
            watch_compilations()
            for module in ("safetensors.torch", "torch.distributed.checkpoint"):
                after_import(module, _install_more)


def _install_more(module: object) -> None:
    if _starter is not None:
        with _starter._step_guard:
            hooks.install()


@contextmanager
def trainer_at_work(holder: Any, make: Callable[[], TrainerCallback], trains: bool) -> Iterator[None]:
    """Lends `holder.callbacks` a callback for the block, unless the script watches the trainer itself.

    While it trains, no plain loop is looked for.
    """
    lent = failure = None
    starter = _starter if trains else None
    if starter is not None:
        starter.trainers += 1
    with Guard("torch", "hooks", None):
        if starter is not None and starter.watch is not None:
            starter.watch.close()
        if not SCRIPT_MONITORS and not any(isinstance(each, TrainerCallback) for each in holder.callbacks):
            lent = make()
            holder.callbacks = [lent, *holder.callbacks]
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        if lent is not None:
            holder.callbacks = [each for each in holder.callbacks if each is not lent]
            lent._close(failure)
        del failure  # It would form a cycle with this frame.
        if starter is not None:
            starter.trainers -= 1
            starter.optimizers.clear()  # A loader that is read from now on is no sign of more training.
