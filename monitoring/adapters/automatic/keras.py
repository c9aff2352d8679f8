"""Gives each `fit` and `evaluate` of a program that `tapewatch run` started a callback of ours."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from ...training import SCRIPT_MONITORS
from ..faults import Guard
from ..keras import Callback


@functools.cache
def install() -> None:
    guard = Guard("keras", "step", None)
    for name in ("fit", "evaluate"):
        setattr(keras.Model, name, _watched(getattr(keras.Model, name), guard))


def _watched(method: Callable[..., Any], guard: Guard) -> Callable[..., Any]:
    position = list(inspect.signature(method).parameters).index("callbacks")

    @functools.wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            with guard:
                is_positional = len(args) > position
                given = args[position] if is_positional else kwargs.get("callbacks")
                callbacks = stack.enter_context(_with_ours(given, args[0]))
                if is_positional:
                    args = (*args[:position], callbacks, *args[position + 1 :])
                else:
                    kwargs["callbacks"] = callbacks
            return method(*args, **kwargs)

    return watched


@contextmanager
def _with_ours(given: Any, model: Any) -> Iterator[Any]:
    """The validation within a watched `fit` finds that fit's monitor, and so is left as it is."""
    is_container = isinstance(given, keras.callbacks.CallbackList)
    theirs = given.callbacks if is_container else keras.tree.flatten(given or [])
    if SCRIPT_MONITORS or any(isinstance(callback, Callback) for callback in theirs):
        yield given
        return
    ours = Callback()
    try:
        if is_container:
            ours.set_model(model)
            ours.set_params(given.params)
            given.callbacks = [*theirs, ours]
        yield given if is_container else [*theirs, ours]
    finally:
        if is_container:
            given.callbacks = theirs
        ours._end_fit()  # Keras tells no callback of a fit that raised.
        SCRIPT_MONITORS.discard(ours.monitor)
