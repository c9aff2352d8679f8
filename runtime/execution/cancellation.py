"""Cancelling ops and function calls from another thread."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ...monitoring.copying import Unpicklable
from ..core import scopes
from ..core._dispatch import Scope, current_scope
from ..errors import CancelledError

P = ParamSpec("P")
R = TypeVar("R")


class CancellationManager(Unpicklable, scopes.Block):
    """Once cancelled, ops submitted in its `with` block that have not started fail with CANCELLED.

    Cancellation is for good, and spreads from a parent to its children. A running kernel is left to finish.

    On an async executor the first cancelled op stops the executor like any failure.
    `register_callback(token, function)`, with a token from `get_cancellation_token()`, returns `False` once
    cancelled. `deregister_callback(token)` returns `True` only if the function will never run.
    """

    def __init__(self, parent: "CancellationManager | None" = None) -> None:
        self._lock = threading.RLock()  # A signal handler may cancel.
        self._cancelled = False
        self._tokens = itertools.count()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._children: weakref.WeakSet[CancellationManager] = weakref.WeakSet()
        # Children are held weakly, so this keeps a grandparent's cancellation reaching us.
        self._parent = parent
        if parent is not None:
            with parent._lock:
                parent._children.add(self)
                self._cancelled = parent._cancelled

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled

    def start_cancel(self) -> None:
        """Cancels, and runs every callback. If some raise, the first error follows once all have run."""
        with self._lock:
            self._cancelled = True
            callbacks = [*(child.start_cancel for child in self._children), *self._callbacks.values()]
            self._callbacks.clear()
            self._children.clear()
        failures = []
        for callback in callbacks:
            try:
                callback()
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def get_cancellation_token(self) -> int:
        return next(self._tokens)

    def register_callback(self, token: int, callback: Callable[[], object]) -> bool:
        """False if already cancelled, in which case the callback will not run."""
        with self._lock:
            if not self._cancelled:
                self._callbacks[token] = callback
            return not self._cancelled

    def deregister_callback(self, token: int) -> bool:
        """True only if the callback will never run."""
        with self._lock:
            self._callbacks.pop(token, None)
            return not self._cancelled

    def get_cancelable_function(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def cancelable(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return cancelable

    def _changes(self) -> dict[str, Any]:
        return {"cancellation": (*current_scope().cancellation, self)}


def check_cancellation(scope: Scope, name: str) -> None:
    if any(manager.is_cancelled for manager in scope.cancellation):
        scope.context._executor_meters.cancelled.increase_by(1)
        raise CancelledError(f"{name}: cancelled before it ran")
