"""What Keras tells no callback: a step's own loss and size, a step that raised, and a checkpoint.

For the length of one `fit`, the model's methods that do these things are wrapped.
"""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras

from ..ending import OPEN_RUNS
from ..training import TrainingMonitor
from .checkpoints import record_save
from .dispatch import DispatchPhases
from .faults import Guard

_SAVERS = ("save", "save_weights")


class Sums(NamedTuple):
    """The state of a `Mean` metric, or its growth."""

    total: Any
    weight: Any


@dataclass
class Execution:
    """One call of the train function, which may hold several steps."""

    first_batch: int
    called: float
    data_wait: float = 0.0
    is_in_flight: bool = False
    sums_before: Sequence[Sums] = ()
    """Set only after a reset of the metrics. Otherwise the `sums` of the execution before serve."""
    sums: Sequence[Sums] = ()
    """Those of each metric named `loss` afterwards. They may still be on their way from the device."""


class Fit:
    """One call of `fit`, until `close()`."""

    def __init__(self, model: Any, monitor: TrainingMonitor, begun: deque[Execution]) -> None:
        self._model, self._monitor, self._begun = model, monitor, begun
        self._guard = Guard("keras", "loss", monitor._registry)
        self._backend = keras.backend.backend()
        self.phases = DispatchPhases(monitor)
        self.weighs_by_examples = False
        self._previous: Sequence[Sums] = ()
        self._were_reset = True
        self._closers: list[Callable[[], object]] = [monitor.finish]
        OPEN_RUNS.add(self)

    def attach(self) -> None:
        model = self._model
        self._trackers = [m for m in model.metrics if m.name == "loss" and isinstance(m, keras.metrics.Mean)]
        # Keras's own train_step weighs each loss by the size of its batch. Another may weigh it by anything.
        self.weighs_by_examples = type(model).train_step is keras.Model.train_step
        if self._backend == "jax":
            from .jax_compilations import CompilationWatch

            self._positions = {id(variable): at for at, variable in enumerate(model.metrics_variables)}
            compilations = CompilationWatch(self._monitor._registry)
            compilations._follow(self.phases)
            self._closers.append(compilations.close)
        if model.train_function is not None:
            self._wrap("train_function", self._train)
        self._wrap("reset_metrics", self._reset_metrics)
        for name in _SAVERS:
            self._wrap(name, self._save)

    def close(self) -> None:
        OPEN_RUNS.discard(self)
        while self._closers:
            self._closers.pop()()

    @property
    def is_closed(self) -> bool:
        return not self._closers

    def growth(self, execution: Execution) -> Sums | None:
        """What one execution added to the epoch's loss. Executions must be given in order."""
        with self._guard:
            before, self._previous = execution.sums_before or self._previous, execution.sums
            for old, new in zip(before, execution.sums, strict=False):
                if (weight := float(new.weight) - float(old.weight)) > 0:
                    return Sums(float(new.total) - float(old.total), weight)
        return None

    def _wrap(self, name: str, around: Callable[..., Any]) -> None:
        """Goes past the model's `__setattr__`, which is there to track layers and variables."""
        attributes, original = vars(self._model), getattr(self._model, name)
        is_own = name in attributes
        attributes[name] = wrapper = functools.partial(around, original)

        def unwrap() -> None:
            if attributes.get(name) is wrapper:
                del attributes[name]
                if is_own:
                    attributes[name] = original

        self._closers.append(unwrap)

    def _train(self, function: Callable[..., Any], *args: Any) -> Any:
        execution = self._begun[-1] if self._begun else None
        if execution is None or execution.is_in_flight:  # A callback is training on a batch of its own.
            return function(*args)
        execution.is_in_flight = True
        self.phases.change(steps=1)
        if self._were_reset:
            self._were_reset, execution.sums_before = False, self._sums(args[0])
        if self._backend == "jax":
            args = (args[0], self._timed(args[1], execution))
        try:
            result = function(*args)
        except BaseException as error:
            self.phases.change(steps=-1)
            data_ran_out = isinstance(error, StopIteration) or type(error).__name__ == "OutOfRangeError"
            if not data_ran_out:
                if isinstance(error, Exception):
                    self._monitor.record_failed_step()
                self.close()
            raise
        execution.sums = self._sums(result[1] if self._backend == "jax" else None)
        return result

    def _reset_metrics(self, reset: Callable[[], None]) -> None:
        """At each epoch, and whenever a callback evaluates the model."""
        self._were_reset = True
        reset()

    def _sums(self, state: Any) -> Sequence[Sums]:
        """With JAX, the variables' values are in the `state` that goes from step to step."""
        with self._guard:
            return [
                Sums(self._copy(each.total, state), self._copy(each.count, state)) for each in self._trackers
            ]
        return ()

    def _copy(self, variable: Any, state: Any) -> Any:
        """The next step overwrites the variable, or takes its buffer. Copying does not wait for the device."""
        if self._backend == "jax":
            import jax

            return jax.device_put(state[-1][self._positions[id(variable)]], may_alias=False)
        if self._backend == "torch":
            return variable.value.detach().clone()
        return variable.numpy()  # With TensorFlow, Keras itself waits for each step.

    def _timed(self, batches: Iterator[Any], execution: Execution) -> Iterator[Any]:
        """With JAX, the train function fetches its own batches."""
        while True:
            asked = time.perf_counter()
            self.phases.wait_for_data(True)
            self.phases.change(steps=-1)
            try:
                batch = next(batches)
            except StopIteration:
                return
            finally:
                self.phases.change(steps=1)
                self.phases.wait_for_data(False)
            waited = time.perf_counter() - asked
            self._monitor.record_data_wait(waited)
            execution.data_wait += waited
            yield batch

    def _save(self, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        began, failure = time.perf_counter(), None
        try:
            with self._monitor.phase("checkpoint"):
                return save(*args, **kwargs)
        except BaseException as error:
            failure = error
            raise
        finally:
            path = args[0] if args else kwargs.get("filepath")
            record_save(self._monitor._registry, time.perf_counter() - began, path, failure)
