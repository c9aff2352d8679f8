"""Training metrics for a JAX step function.

A jitted function returns before its work is done. So the loop only notes each call, and a thread waits for the
results in order: a step is timed and counted when it has finished, and the loop never waits for it.
"""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from ..registry import CollectionRegistry
from .dispatch import DispatchPhases
from .faults import Guard, log
from .handle import Handle
from .requirements import importing

with importing("jax"):
    import jax

from .jax_compilations import CompilationWatch

__all__ = ["CompilationWatch", "JaxWatch", "watch", "watch_compilations"]

P = ParamSpec("P")
R = TypeVar("R")


def watch(
    step: Callable[P, R],
    *,
    loss: Callable[[R], Any] | None = None,
    gradient_norm: Callable[[R], Any] | None = None,
    learning_rate: Callable[[R], Any] | None = None,
    name: str = "default",
    registry: CollectionRegistry | None = None,
) -> "JaxWatch[P, R]":
    """Wraps a step function from outside its `jax.jit`, with `name` as the label `model`, and counts compilations.

        with watch(train_step) as step:
            for x, y in step.batches(loader):
                params, loss = step(params, x, y)

    `loss`, `gradient_norm` and `learning_rate` each pick a scalar out of the step's result. By default the loss
    is the result itself, or among its items the value under "loss" or else the only floating-point scalar.

    If there is no loss, that is logged once. Pick values that the next step does not take by donation. Without a
    loss the thread waits for the smallest array, and if that was donated, the step is recorded early.

    Each call is one step, and returns as early as it would unwrapped. A thread waits for the results, and records
    a step when it has finished. Its time runs from the call, or from the end of the step before if that is later.
    `flush()` waits for the steps in flight, as `close()` does.

    While a watch is open, `/tapewatch/jax/compilations` and `/tapewatch/jax/compile_duration` cover the whole
    process, by `function`, such as `jit(train_step)`. A program from JAX's cache on disk counts in `cache_hits`
    instead. Any further program for the same source code, as for a new shape or a new `jax.jit` of a closure,
    counts in `recompilations`; JAX's own functions do not.

    The phase is `step` while any step is unfinished, `compile` while JAX traces or compiles, and `data` only for
    the wait that no step hides. Mark the rest with `step.monitor.phase()`.
    """
    if not callable(step):
        raise TypeError(f"watch takes the step function, got {type(step).__name__}")
    for argument, pick in (
        ("loss", loss),
        ("gradient_norm", gradient_norm),
        ("learning_rate", learning_rate),
    ):
        if pick is not None and not callable(pick):
            raise TypeError(f"{argument} must be a function, such as lambda result: result[1]; got {pick!r}")
    pickers = {"loss": loss or _find_loss, "gradients": gradient_norm, "learning_rate": learning_rate}
    return JaxWatch(step, {part: pick for part, pick in pickers.items() if pick}, name, registry)


def watch_compilations(registry: CollectionRegistry | None = None) -> CompilationWatch:
    """Counts compilations alone, as for a server or for Keras on JAX."""
    return CompilationWatch(registry)


class _Dispatched(NamedTuple):
    called: float
    examples: int
    awaited: Any
    scalars: dict[str, Any]


class JaxWatch(Handle, Generic[P, R]):
    """Call it in place of the step function. Once closed, it only passes the calls on."""

    def __init__(
        self,
        step: Callable[P, R],
        pickers: dict[str, Callable[[R], Any]],
        name: str,
        registry: CollectionRegistry | None,
    ) -> None:
        super().__init__("jax", name, registry)
        self._step, self._pickers = step, pickers
        self._guards = {part: Guard("jax", part, registry) for part in pickers}
        self._recorders = {
            "loss": self.monitor.record_loss,
            "gradients": self.monitor.record_gradient_norm,
            "learning_rate": self.monitor.record_learning_rate,
        }
        self._phases = DispatchPhases(self.monitor)
        self._compilations = CompilationWatch(registry)
        self._compilations._follow(self._phases, step)
        self._finished = 0.0
        self._may_lack_loss = pickers["loss"] is _find_loss
        self._queue: queue.SimpleQueue[_Dispatched | threading.Event | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._follow, name="tapewatch-jax", daemon=True)
        self._thread.start()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.closed:
            return self._step(*args, **kwargs)
        called, examples = time.perf_counter(), self._take_examples()
        dispatched = None
        try:
            self._phases.change(steps=1)
            result = self._step(*args, **kwargs)
            with self._step_guard:
                dispatched = _Dispatched(called, examples, *self._outputs(result))
                self._queue.put(dispatched)
            return result
        except Exception:
            self.monitor.record_failed_step()
            raise
        finally:
            if dispatched is None:
                self._phases.change(steps=-1)

    def flush(self) -> None:
        """Waits until every step called so far has finished and is recorded."""
        reached = threading.Event()
        self._queue.put(reached)
        while self._thread.is_alive() and not reached.wait(0.1):
            pass

    def _outputs(self, result: R) -> tuple[Any, dict[str, Any]]:
        """An array that is ready when the step is, and the scalars to record then. Nothing large is kept alive."""
        scalars = {}
        for part, pick in self._pickers.items():
            with self._guards[part]:
                if (scalar := pick(result)) is not None:
                    scalars[part] = scalar
                elif part == "loss" and self._may_lack_loss:
                    self._may_lack_loss = False
                    log.warning("The JAX adapter finds no loss in the step's result. Pick it out with loss=.")
        awaited = scalars.get("loss")
        if not isinstance(awaited, jax.Array):
            arrays = (leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array))
            awaited = min(arrays, key=lambda array: array.size, default=None)
        if isinstance(awaited, jax.core.Tracer):
            raise TypeError("the watched step is being traced; wrap the function that jax.jit returns")
        return awaited, scalars

    def _follow(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
            else:
                with self._step_guard:
                    self._record(item)
                self._phases.change(steps=-1)

    def _record(self, step: _Dispatched) -> None:
        succeeded = step.awaited is None or _succeeds(step.awaited)
        # A step cannot start before the one ahead of it has finished, however early it was called.
        began, self._finished = max(step.called, self._finished), time.perf_counter()
        if not succeeded:
            self.monitor.record_failed_step()
            return
        for part, scalar in step.scalars.items():
            with self._guards[part]:
                self._recorders[part](scalar)
        self.monitor.record_step(self._finished - began, step.examples)

    def _asking(self) -> None:
        self._phases.wait_for_data(True)

    def _delivering(self, waited: float) -> None:
        self._phases.wait_for_data(False)

    def _pass_ended(self, since: float) -> None:
        self._phases.wait_for_data(False)

    def _detach(self) -> None:
        self._compilations.close()
        self._queue.put(None)
        self._thread.join()


def _succeeds(array: Any) -> bool:
    """Waits for the array. The loop will meet the same error when it reads a result."""
    try:
        array.block_until_ready()
    except RuntimeError:
        return bool(array.is_deleted())  # It was donated to a later step, which is no failure.
    return True


def _find_loss(result: object) -> Any:
    items = result if isinstance(result, (tuple, list)) else (result,)
    for item in items:
        if isinstance(item, Mapping) and "loss" in item:
            return item["loss"]
    scalars = [item for item in items if _is_float_scalar(item)]
    if len(scalars) > 1:
        raise ValueError(f"the step returns {len(scalars)} scalars; pass loss= to say which is the loss")
    return scalars[0] if scalars else None


def _is_float_scalar(item: Any) -> bool:
    if isinstance(item, jax.Array):
        return bool(item.ndim == 0 and jax.dtypes.issubdtype(item.dtype, jax.numpy.floating))
    return isinstance(item, float)
