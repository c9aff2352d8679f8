"""What the handles of PyTorch and JAX share: their life, and the wrapper for a data loader."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, Self, SupportsFloat, TypeVar

from ..copying import Unpicklable
from ..ending import OPEN_RUNS
from ..registry import CollectionRegistry
from ..training import TrainingMonitor
from .faults import Guard

T = TypeVar("T")


class Handle(Unpicklable):
    """A watched run. It ends at `close()`, at the end of its `with` block, or at the interpreter's exit.

    A fault in the adapter is logged to `tapewatch.adapters` the first time for each part. A watch that is open at
    exit is closed before the exporters' last push.
    """

    def __init__(self, adapter: str, name: str, registry: CollectionRegistry | None) -> None:
        self.monitor = self._make_monitor(name, registry)
        self.closed = False
        self._record_wait: Callable[[float], None] = self.monitor.record_data_wait
        self._step_guard = Guard(adapter, "step", registry)
        self._loss_guard = Guard(adapter, "loss", registry)
        self._examples_guard = Guard(adapter, "examples", registry)
        self._accuracy_guard = Guard(adapter, "accuracy", registry)
        self._examples = 0
        self._abandoned = 0
        """The size of the batch at which a loop broke off, until a step follows."""
        self._latest_pass: object = None
        self.monitor.start()
        OPEN_RUNS.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Records what is outstanding, lets go of the framework, and marks the run as over."""
        if self.closed:
            return
        self.closed = True
        OPEN_RUNS.discard(self)
        with self._step_guard:
            self._detach()
        self.monitor.finish()

    def batches(self, loader: Iterable[T], size: Callable[[T], int] | None = None) -> "Batches[T]":
        """Wraps the training data, for examples, data wait and epochs.

        `size(batch)` gives the number of examples. By default it is the length of the batch's first array.

        The result has the loader's length and attributes, and can be iterated as often. In PyTorch a DataLoader
        stays one, so Lightning and Accelerate still shard it. Wrap only the training data. It counts in the
        process that consumes the batches, so workers, forked or not, need nothing. A pass that reaches the end is
        an epoch. A batch at which the loop breaks off counts only if a step follows before the next pass.
        Lightning stops short of a loader's end, so only its callback counts epochs.
        """
        return Batches(self, loader, size or first_length)

    def record_accuracy(self, accuracy: SupportsFloat, split: str = "train") -> None:
        """Reads the value at once, so call it after an evaluation and not at each step."""
        with self._accuracy_guard:
            self.monitor.record_accuracy(accuracy, split)

    def _make_monitor(self, name: str, registry: CollectionRegistry | None) -> TrainingMonitor:
        return TrainingMonitor(name, registry)

    def _take_examples(self) -> int:
        examples, self._examples, self._abandoned = self._examples, 0, 0
        return examples

    def _detach(self) -> None:
        """Undoes whatever was done to the framework."""

    def _pass_began(self) -> None:
        """The loop has begun a pass over the loader."""

    def _asking(self) -> None:
        """The loop is about to ask for a batch."""

    def _delivering(self, waited: float) -> None:
        """The loop is about to get a batch, after `waited` seconds."""

    def _pass_ended(self, since: float) -> None:
        """The loader ran out or was abandoned. No step has been worked on from the moment `since`."""


class Batches(Generic[T]):
    """Stands in for a loader: it can be iterated as often, and has the same length and attributes.

    It counts in the process that consumes the batches, so the loader's workers need know nothing of it.
    """

    def __init__(self, handle: Handle, loader: Iterable[T], size: Callable[[T], int]) -> None:
        self._handle, self._loader, self._size = handle, loader, size

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[T]:
        handle = self._handle
        handle._latest_pass = this_pass = object()
        handle._pass_began()
        handle._examples = max(handle._examples - handle._abandoned, 0)
        handle._abandoned = size = 0
        handle._asking()
        asked: float | None = time.perf_counter()
        try:
            for batch in self._loader:
                if asked is not None and not handle.closed:
                    size = self._count(batch, time.perf_counter() - asked)
                asked = None
                yield batch
                handle._asking()
                asked = time.perf_counter()
            if not handle.closed:
                handle.monitor.record_epoch()
        finally:
            # An abandoned pass ends when it is freed, which may be in the middle of a later one.
            if asked is not None or handle._latest_pass is this_pass:
                handle._abandoned = size if asked is None else 0
                handle._pass_ended(time.perf_counter() if asked is None else asked)

    def _count(self, batch: T, waited: float) -> int:
        handle = self._handle
        try:
            size = int(self._size(batch))
            if size < 0:
                raise ValueError(f"a batch cannot hold {size} examples")
        except Exception as error:
            size = 0
            handle._examples_guard.count(error)
        handle._examples += size
        handle._delivering(waited)
        handle._record_wait(waited)
        return size


def first_length(batch: object) -> int:
    length = _first_length(batch)
    if length is None:
        raise TypeError(f"the batch, a {type(batch).__name__}, holds no array; pass size= to batches()")
    return length


def _first_length(batch: object) -> int | None:
    if isinstance(batch, (tuple, list, Mapping)):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            if (length := _first_length(part)) is not None:
                return length
        return None
    shape = getattr(batch, "shape", None)
    return shape[0] if shape else None
