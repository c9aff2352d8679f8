"""Executors: ops run at once in the calling thread, or in order on a thread of their own."""

import copy
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ...monitoring import CollectionRegistry, catalogue
from .. import errors
from ..core import scopes
from ..core._dispatch import Scope
from ..core._layers import LayerPath
from ..core._tensor import Tensor, deferred
from ..core.opdef import Array, Kernel
from ..core.sites import Site, current_site
from ..core.storage import Storage
from ..shapes import Dims, is_known
from ._entry import MeasuredEntry
from .cancellation import check_cancellation
from .fault_set import Injection, poisoned

_IDLE_SECONDS = 1.0


class ExecutorMeters:
    def __init__(self, registry: CollectionRegistry) -> None:
        self.registry = registry
        self.queue_wait = catalogue.EXECUTOR_QUEUE_WAIT.on(registry).get_cell()
        self.discarded = catalogue.EXECUTOR_DISCARDED_NODES.on(registry).get_cell()
        self.cancelled = catalogue.EXECUTOR_CANCELLED_NODES.on(registry).get_cell()
        self.errors = catalogue.EXECUTOR_ERRORS.on(registry)
        catalogue.EXECUTOR_QUEUE_DEPTH.on(registry).get_cell().set(self._depth)

    def _depth(self) -> int:
        queues = [list(executor._queue) for executor in list(_working)]
        return sum(node.scope.context.registry is self.registry for queue in queues for node in queue)


class _Outcome:
    """Whether a queued op has finished, and its error. It is apart from the node, which keeps the inputs alive."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self, error: Exception | None) -> None:
        self.error = error
        self._unfinished.release()

    def wait(self) -> None:
        with self._unfinished:
            if self.error is not None:
                _raise_again(self.error)


class _Pending(Storage):
    """One output of a queued op."""

    def __init__(self, outcome: _Outcome) -> None:
        self.outcome = outcome
        self.value: Array

    def array(self) -> Array:
        self.outcome.wait()
        return self.value

    def final_dims(self, dims: Dims) -> Dims:
        return dims if is_known(dims) else self.array().shape


@dataclass(eq=False)
class _Node:
    scope: Scope
    layer: LayerPath
    site: Site
    entry: MeasuredEntry
    kernel: Kernel
    inputs: tuple[Tensor, ...]
    attrs: dict[str, Any]
    injections: list[Injection]
    outcome: _Outcome
    outputs: list[_Pending]
    submitted: float = field(default_factory=time.perf_counter)


class Executor(scopes.Block):
    """Runs the ops of the threads that enter it with `with`. Leaving the block waits for them.

    With `enable_async`, an op returns as soon as it is queued, and `in_flight_limit` (0 for none) makes it
    wait while that many are. A failure discards the queue, and is raised on reading an output, by `wait` and by
    every later op until `clear_error`. Failed tensors stay failed. `on_error` is told of a failure at once, on
    the executor's thread.

    - Bad shapes and dtypes raise at submission, and leave the executor running.
    - A kernel's failure discards the queue.
    - A failed tensor stays failed, and using one stops the executor again.
    - Order holds within one executor. Call `wait` before using a variable with queued updates under another
      executor, or inside a nested `tw.Context`, which starts out synchronous.
    - In a forked child, ops that were queued fail with `AbortedError`.
    - A discarded or cancelled op is not counted in `op/executions`.
    """

    def __init__(
        self,
        enable_async: bool = False,
        in_flight_limit: int = 0,
        on_error: Callable[[Exception], object] | None = None,
    ) -> None:
        if not isinstance(in_flight_limit, int) or in_flight_limit < 0:
            raise errors.InvalidArgumentError(f"in_flight_limit must be 0 or more, got {in_flight_limit!r}")
        self._async = enable_async
        self._limit = in_flight_limit
        self._on_error = on_error
        self._queue: deque[_Node] = deque()  # A node leaves it when it has finished.
        self._changed = threading.Condition()
        self._error: Exception | None = None
        _executors.add(self)

    def is_async(self) -> bool:
        return self._async

    def wait(self) -> None:
        """Waits for every queued op, then raises the executor's error if it has one."""
        with self._changed:
            self._drain()
            if self._error is not None:
                _raise_again(self._error)

    def _drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue)

    def clear_error(self) -> None:
        """Lets new ops run after a failure."""
        with self._changed:
            self._error = None

    def __getstate__(self) -> dict[str, Any]:
        """Waits for the queue, so that the copy has the error that it may end in."""
        self._drain()
        return {name: value for name, value in vars(self).items() if name not in ("_queue", "_changed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Executor.__init__(self)
        vars(self).update(state)

    def _changes(self) -> dict[str, Any]:
        return {"executor": self}

    def _left(self, error_type: type[BaseException] | None) -> None:
        try:
            self.wait()
        except Exception:
            if error_type is None:
                raise

    def _submit(
        self, scope: Scope, entry: MeasuredEntry, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        """Queues an op, and gives its pending outputs."""
        op, layer, site = entry.op, scope.position(), current_site(scope)
        try:
            specs = op.definition._output_specs([x._spec for x in inputs], attrs)
        except errors.OpError as error:
            entry.reject(error)
        outcome = _Outcome()
        outputs = [_Pending(outcome) for _ in specs]
        with self._changed:
            self._changed.wait_for(lambda: not self._limit or len(self._queue) < self._limit)
            if self._error is not None:
                _raise_again(self._error)
            if self not in _working:  # First, since a node that no thread will take would block `wait`.
                threading.Thread(target=self._work, name="tapewatch-executor", daemon=True).start()
                _working.add(self)
            kernel = entry.next_kernel(attrs, layer)
            injections = scope.context._faults.choose("executor", [op.name])
            self._queue.append(
                _Node(scope, layer, site, entry, kernel, inputs, attrs, injections, outcome, outputs)
            )
            self._changed.notify_all()
        tensors = tuple(
            deferred(source, spec, entry.memory) for source, spec in zip(outputs, specs, strict=True)
        )
        return tensors if op.multiple else tensors[0]

    def _work(self) -> None:
        """The worker ends when idle, so an executor needs no closing."""
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue, _IDLE_SECONDS):
                    _working.discard(self)
                    return
            error = _run(self._queue[0])
            if error is not None and self._on_error is not None:
                try:
                    self._on_error(error)
                except Exception:  # Those who wait for this op must still wake.
                    logging.getLogger("tapewatch").exception("An executor's on_error raised.")
            with self._changed:
                self._retire(error)
                self._changed.notify_all()

    def _retire(self, error: Exception | None) -> None:
        # Readers of the outputs wake last, when the error is set and the counts are whole.
        outcomes = [self._queue.popleft().outcome]
        if error is not None:
            self._error = error
            while self._queue:
                self._queue[0].scope.context._executor_meters.discarded.increase_by(1)
                outcomes.append(self._queue.popleft().outcome)
        for outcome in outcomes:
            outcome.finish(error)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        if self._queue:
            self._retire(errors.AbortedError("the process forked while this op was queued"))


def executor_scope(executor: Executor) -> Executor:
    """TensorFlow's spelling of `with executor:`."""
    return executor


def _run(node: _Node) -> Exception | None:
    meters = node.scope.context._executor_meters
    meters.queue_wait.add(time.perf_counter() - node.submitted)
    try:
        check_cancellation(node.scope, node.entry.op.name)
        for injection in node.injections:
            injection.before()
        result = node.entry.run(
            node.kernel, tuple(x._value() for x in node.inputs), node.attrs, node.layer, node.site
        )
        arrays = list(result) if node.entry.op.multiple else [result]
        for injection in node.injections:
            arrays = injection.after(arrays, lambda array: node.entry.memory.adopt(poisoned(array)))
        for output, array in zip(node.outputs, arrays, strict=True):
            output.value = array
    except BaseException as error:  # Whatever a kernel raises, those who wait for it must wake.
        meters.errors.get_cell(errors.code_of(error).name).increase_by(1)
        if isinstance(error, errors.OpError):
            return copy.copy(error)  # Without the traceback, which holds the inputs.
        return errors.UnknownError(f"{node.entry.op.name}: {error!r}")
    return None


def _raise_again(error: Exception) -> NoReturn:
    raise copy.copy(error)  # Each raise of one object would lengthen its traceback.


def _after_fork() -> None:
    _working.clear()
    for executor in list(_executors):
        executor._after_fork()


_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()
# Those that have a thread. A plain set, since a scrape can copy one while other threads add to it.
_working: set[Executor] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
