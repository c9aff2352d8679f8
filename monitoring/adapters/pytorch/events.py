"""The events of a PyTorch process, and their way to the listeners."""

import io
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import get_worker_info

from ..faults import Guard
from .patches import Function, is_compiling, uncompiled

EXHAUSTED, NOTHING = object(), object()
"""What a fetch gave if the loader ran out, and if it raised."""


class Listener:
    """Each event is a method. What one raises is counted by `_step_guard`, and never reaches the loop."""

    _step_guard: Guard

    def _optimizer_made(self, optimizer: Any) -> None: ...

    def _pass_opening(self, loader: Any) -> None:
        """A DataLoader is asked for an iterator, for which it may start workers."""

    def _pass_opened(self, loader: Any, iterator: Any) -> None:
        """`iterator` is None if that failed."""

    def _fetch_began(self, iterator: Any) -> None: ...

    def _fetch_ended(self, iterator: Any, batch: Any) -> None: ...

    def _mode_changed(self, module: Any, training: bool) -> None:
        """For the module on which `train` or `eval` was called, and not for its children."""

    def _backward_began(self, roots: Sequence[Any]) -> None:
        """`roots` are what the gradient is taken of, without GradScaler's factor."""

    def _backward_ended(self) -> None: ...

    def _norm_taken(self, gradients: list[Any], norm: Any, order: float) -> None:
        """These have been measured, as `clip_grad_norm_` does before it clips them."""

    def _unscaled(self, optimizer: Any) -> None: ...

    def _update_began(self, optimizer: Any, has_closure: bool) -> None: ...

    def _update_ended(self, optimizer: Any) -> None: ...

    def _update_skipped(self, optimizer: Any) -> None:
        """GradScaler found an overflow, and did not call the optimizer."""

    def _phase_began(self, phase: str) -> None: ...

    def _phase_ended(self, phase: str) -> None: ...

    def _save_began(self) -> None: ...

    def _save_ended(self, path: object, error: BaseException | None) -> None: ...


class _State(threading.local):
    in_save = False


_thread = _State()
HANDLERS: dict[str, tuple[Any, ...]] = {name: () for name in vars(Listener) if not name.startswith("__")}
"""For each event, the methods of the listeners that want it."""


def gather_handlers(listeners: Sequence[Listener]) -> None:
    for event in HANDLERS:
        methods = [getattr(listener, event) for listener in listeners]
        HANDLERS[event] = tuple(each for each in methods if each.__func__ is not getattr(Listener, event))
        for method in HANDLERS[event]:
            uncompiled(method.__func__)


@uncompiled
def notify(event: str, *details: Any) -> None:
    """Calls the event's handlers. The hooks on every step's path repeat this loop, to save the cost of a call."""
    for handler in HANDLERS[event]:
        try:
            handler(*details)
        except Exception as error:
            count_fault(handler, error)


@uncompiled
def count_fault(handler: Any, error: Exception) -> None:
    handler.__self__._step_guard.count(error)


def saving(find_path: Callable[..., object]) -> Callable[[Function], Function]:
    """For a function that writes a checkpoint, to the place that `find_path` makes of its arguments."""

    def make(original: Function) -> Function:
        def save(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or _thread.in_save or get_worker_info():
                return original(*args, **kwargs)
            path = find_path(*args, **kwargs)
            if not isinstance(path, (str, os.PathLike, io.BufferedWriter, type(None))):
                return original(*args, **kwargs)  # Pickling a tensor saves it to a buffer in memory.
            failure = None
            try:
                _thread.in_save = True
                notify("_save_began")
                return original(*args, **kwargs)
            except BaseException as error:
                failure = error
                raise
            finally:
                _thread.in_save = False
                notify("_save_ended", path, failure)
                del failure  # It would form a cycle with this frame, which holds the weights.

        return save

    return make


def as_phase(phase: str) -> Callable[[Function], Function]:
    """For a function whose whole time belongs to one phase."""

    def make(original: Function) -> Function:
        def timed(*args: Any, **kwargs: Any) -> Any:
            try:
                notify("_phase_began", phase)
                return original(*args, **kwargs)
            finally:
                notify("_phase_ended", phase)

        return timed

    return make
