"""Watches a hand-written loop on tapewatch's own runtime, which gives no sign of its steps but the optimizer's.

The runtime is patched as another framework would be: it is found among the loaded modules, and never imported.
"""

import functools
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..monitoring import catalogue
from ..monitoring.adapters.faults import Guard
from ..monitoring.ending import OPEN_RUNS
from ..monitoring.training import SCRIPT_MONITORS, AutomaticMonitor

_GRADIENTS_EVERY = 10


def install() -> None:
    tw = sys.modules["tapewatch.runtime"]
    loop = _Loop(tw)
    _wrap(tw.GradientTape, "_begin", loop.begin_tape)
    _wrap(tw.GradientTape, "gradient", loop.gradient)
    _wrap(tw.nn.Layer, "__call__", loop.call_layer)
    _wrap(tw.optimizers.Optimizer, "apply_gradients", loop.apply_gradients)
    _wrap(tw.graph.Function, "__call__", loop.call_function)
    _wrap(tw.data.Iterator, "__next__", loop.next_element)
    _wrap(tw.training.Trainer, "step", loop.trainer_step)


def _wrap(owner: type, name: str, around: Callable[..., Any]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return around(method, self, *args, **kwargs)

    setattr(owner, name, wrapper)


class _Loop:
    def __init__(self, tw: Any) -> None:
        self._tw = tw
        self._monitor: AutomaticMonitor | None = None
        self._began: float | None = None
        self._examples = self._steps = 0
        self._loss: list[float] = []
        self._awaits_batch = self._in_trainer = False
        self._waits = threading.local()
        """In `seconds`, how long a thread has waited for data sets since its last step."""
        self._traced: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """The optimizers that traced functions use, each with its count of steps before the current call."""

    @functools.cached_property
    def _guard(self) -> Guard:
        return Guard("tapewatch", "step", None)

    def close(self) -> None:
        if self._monitor is not None:
            self._monitor.finish()

    def trainer_step(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A Trainer records its own steps, even after its `fit` has ended its run."""
        outer, self._in_trainer = self._in_trainer, True
        try:
            return method(*args, **kwargs)
        finally:
            self._in_trainer = outer

    def next_element(self, method: Any, iterator: Any, /) -> Any:
        if not self._watches():
            return method(iterator)
        before, began = getattr(self._waits, "seconds", 0.0), time.perf_counter()
        try:
            return method(iterator)
        finally:  # A generator may have read another data set meanwhile, whose time is part of this.
            self._waits.seconds = before + time.perf_counter() - began

    def begin_tape(self, method: Any, tape: Any, /, *args: Any) -> Any:
        if self._watches():
            self._began, self._awaits_batch = self._began or time.perf_counter(), True
        return method(tape, *args)

    def call_layer(self, method: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The first layer that a tape sees is given the batch."""
        if self._awaits_batch:
            self._awaits_batch = False
            self._examples += _rows(args)
        return method(layer, *args, **kwargs)

    def gradient(self, method: Any, tape: Any, /, target: Any, *args: Any, **kwargs: Any) -> Any:
        self._awaits_batch = False
        gradients = method(tape, target, *args, **kwargs)
        if self._watches() and self._values_are_ready():
            with self._guard:
                self._loss = self._scalars([target])
        return gradients

    def apply_gradients(self, method: Any, optimizer: Any, /, grads_and_vars: Iterable[Any]) -> Any:
        if not self._watches():
            if not self._tw.executing_eagerly() and optimizer not in self._traced:
                with self._guard, self._tw.init_scope():
                    self._traced[optimizer] = int(optimizer.iterations) if self._values_are_ready() else 0
            return method(optimizer, grads_and_vars)
        pairs, began = list(grads_and_vars), self._began or time.perf_counter()
        result = method(optimizer, pairs)
        with self._guard:
            monitor = self._record(1, began, self._examples)
            if self._values_are_ready():
                self._record_values(monitor, optimizer, self._loss)
                if self._steps % _GRADIENTS_EVERY == 1:
                    _record_gradients(monitor, [np.asarray(each) for each, _ in pairs if each is not None])
        return result

    def call_function(self, method: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A traced step runs no Python, so its steps are read from the optimizer's own count."""
        if not (self._watches() and self._values_are_ready()):
            return method(function, *args, **kwargs)
        with self._guard:
            for optimizer in list(self._traced):
                self._traced[optimizer] = int(optimizer.iterations)
        began = time.perf_counter()
        result = method(function, *args, **kwargs)
        with self._guard:
            for optimizer, before in list(self._traced.items()):
                if (steps := int(optimizer.iterations) - before) > 0:
                    monitor = self._record(steps, began, _rows(args) if steps == 1 else 0)
                    outputs = result if isinstance(result, tuple | list) else [result]
                    self._record_values(monitor, optimizer, self._scalars(outputs))
                    began = time.perf_counter()
        return result

    def _watches(self) -> bool:
        return not SCRIPT_MONITORS and not self._in_trainer and self._tw.executing_eagerly()

    def _values_are_ready(self) -> bool:
        """Reading a value of an async executor's would wait for it, and could raise its error early."""
        return not self._tw.context().executor.is_async()

    def _scalars(self, values: Iterable[Any]) -> list[float]:
        tensors = (value for value in values if isinstance(value, self._tw.Tensor))
        return [float(each) for each in tensors if each.shape == () and each.dtype.dtype.kind == "f"]

    def _record(self, steps: int, began: float, examples: int) -> AutomaticMonitor:
        duration = (time.perf_counter() - began) / steps
        if self._monitor is None:
            self._monitor = AutomaticMonitor()
            self._monitor.start()
            OPEN_RUNS.add(self)
        self._began, self._examples, self._steps = None, 0, self._steps + steps
        if waited := vars(self._waits).pop("seconds", 0.0):
            self._monitor.record_data_wait(waited)
        for _ in range(steps):
            self._monitor.record_step(duration, examples)
        return self._monitor

    def _record_values(self, monitor: AutomaticMonitor, optimizer: Any, losses: list[float]) -> None:
        if len(losses) == 1:  # Of several, any might be the loss.
            monitor.record_loss(losses[0])
        monitor.record_learning_rate(optimizer.learning_rate)


def _rows(arguments: Iterable[Any]) -> int:
    shapes: Iterable[Any] = (getattr(argument, "shape", ()) for argument in arguments)
    return next((shape[0] or 0 for shape in shapes if len(shape)), 0)


def _record_gradients(monitor: AutomaticMonitor, gradients: list[Any]) -> None:
    """In NumPy, so that the job's own count of ops stays as it is."""
    with np.errstate(all="ignore"):
        norm = math.sqrt(sum(float(np.square(each, dtype=np.float64).sum()) for each in gradients))
    monitor.record_gradient_norm(norm)
    catalogue.TRAIN_GRADIENT_CHECKS.on().get_cell(monitor.model).increase_by(1)
    nonfinite = catalogue.TRAIN_NONFINITE_GRADIENTS.on().get_cell(monitor.model, "0")
    nonfinite.increase_by(not math.isfinite(norm))
