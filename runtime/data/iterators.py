"""Going through a data set, from Python or from a graph."""

import collections.abc
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...monitoring import catalogue
from .. import dtypes as dt
from .. import nest
from ..core import attributes as attr
from ..core import scopes
from ..core._dispatch import current_scope
from ..core._tensor import Tensor, wrap
from ..core.conversion import from_array
from ..core.copying import Uncopyable
from ..core.opdef import Array
from ..errors import ArgumentValueError, FailedPreconditionError, OutOfRangeError
from ..graph.recorded import add_node, python_node
from ..graph.streams import Stream
from ..shapes import TensorSpec
from . import feeds
from .measuring import Element, Pass

MAX_TRACED_STEPS = 1000
"""Calls of `next` on one iterator in one trace. A loop that was not converted would never stop making them."""


class Iterator(Stream, Uncopyable):
    """What `iter(dataset)` gives. Its threads end when it is exhausted, fails or is dropped."""

    _instead_of_copying = "call iter(dataset) again"

    def __init__(self, _dataset: Any, _feeds: Mapping[object, Array] | None = None) -> None:
        self.element_spec = _dataset.element_spec
        run = Pass(_feeds or {})
        self._scope, self._memory = run.scope, run.scope.device._memory
        self._wait = catalogue.DATA_WAIT_TIME.on(run.registry).get_cell()
        self._items: collections.abc.Iterator[Element] | None = _dataset._elements(run)
        self._close = weakref.finalize(self, run.close)
        self._lock = threading.RLock()
        self._traced_steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (tracer := current_scope().tracer) is not None:
            return self._next_in_trace(tracer)
        if (element := self._advance()) is None:
            raise StopIteration
        return nest.rebuild(self.element_spec, iter(self._tensors(element)))

    next = __next__

    def get_next(self) -> Any:
        """Like `next`, but the end is an OutOfRangeError."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("the data set has no more elements") from None

    def _tensors(self, element: Element) -> list[Tensor]:
        memory = self._memory
        return [wrap(memory.adopt(x), memory) for x in element]

    def _advance(self) -> Element | None:
        with self._lock:
            if self._items is None:  # To end quietly would hide that elements were lost.
                raise FailedPreconditionError(
                    "this iterator has failed or was interrupted; call iter(dataset) again"
                )
            items, self._items, element = self._items, None, None
            began = time.perf_counter()
            try:
                with scopes.using(self._scope):
                    element = next(items, None)
                self._items = items
                return element
            finally:
                self._wait.increase_by(time.perf_counter() - began)
                if element is None:
                    self._close()

    def _handle(self) -> Tensor:
        return handle_in_trace(self)

    def _next_in_trace(self, tracer: Any) -> Any:
        self._traced_steps[tracer] = self._traced_steps.get(tracer, 0) + 1
        if self._traced_steps[tracer] > MAX_TRACED_STEPS:
            raise ArgumentValueError(
                "a trace cannot know where a data set ends, so only a `for` statement that AutoGraph converts can "
                "go through it; a comprehension and list() cannot"
            )
        return fetch(self._handle(), self.element_spec, True)[1]

    def _start_in_trace(self) -> Callable[[], tuple[Tensor, Any]]:
        handle = self._handle()
        return lambda: fetch(handle, self.element_spec, False)

    def _counter(self, start: int) -> Stream:
        return Counter(start)

    def _as_tensor(self) -> Tensor:
        return as_handle(self)

    def _from_tensor(self, handle: Tensor) -> "Iterator":
        return TracedIterator(self.element_spec, handle)


class TracedIterator(Iterator):
    """Stands for the iterator that a call of a graph makes, or is given."""

    def __init__(self, spec: Any, handle: Tensor) -> None:
        self.element_spec, self._made = spec, handle
        self._traced_steps = weakref.WeakKeyDictionary()

    def _handle(self) -> Tensor:
        return self._made

    def _advance(self) -> Element | None:
        raise FailedPreconditionError(
            "this iterator was made inside tw.function, and cannot be used outside it"
        )


class Counter(Stream):
    element_spec = TensorSpec((), dt.int64)

    def __init__(self, start: int) -> None:
        self._start = start

    def _elements(self, run: Pass) -> collections.abc.Iterator[Element]:
        return ((np.array(number, np.int64),) for number in itertools.count(self._start))

    def _start_in_trace(self) -> Callable[[], tuple[Tensor, Any]]:
        return TracedIterator(self.element_spec, handle_in_trace(self))._start_in_trace()


class NumpyIterator:
    def __init__(self, iterator: Iterator) -> None:
        self._iterator = iterator

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (element := self._iterator._advance()) is None:
            raise StopIteration
        return nest.rebuild(self._iterator.element_spec, (x.copy() if x.ndim else x[()] for x in element))

    next = __next__


class _Handle(np.ndarray[Any, Any]):
    """A data set, an iterator or a cache, in a form that can travel along a graph's edges."""

    held: Any


def as_handle(held: object) -> Tensor:
    handle = np.zeros((), np.int64).view(_Handle)
    handle.held = held
    return wrap(handle, current_scope().device._memory)


def _make_iterator(*fed: Tensor, source: Stream, keys: Sequence[object]) -> list[Tensor]:
    values = {key: x._value() for key, x in zip(keys, fed, strict=True)}
    return [as_handle(source if isinstance(source, Iterator) else Iterator(source, values))]


def _get_next(handle: Tensor, specs: Sequence[TensorSpec], required: bool) -> list[Tensor]:
    """Whether there was an element, and then its leaves or, for the branch that is not taken, zeros."""
    iterator = handle._value().held  # type: ignore[attr-defined]
    element = iterator._advance()
    if element is None and required:
        raise OutOfRangeError("the data set has no more elements")
    if element is None:
        leaves = [from_array(np.zeros([size or 0 for size in x.dims or ()], x.dtype.dtype)) for x in specs]
    else:
        leaves = iterator._tensors(element)
    return [from_array(np.array(element is not None)), *leaves]


_MAKE_ITERATOR = python_node(
    "MakeIterator",
    _make_iterator,
    lambda *fed, source, keys: TensorSpec((), dt.int64),
    {"source": attr.anything(), "keys": attr.anything()},
    stateful=True,
)
_GET_NEXT = python_node(
    "IteratorGetNext",
    _get_next,
    lambda handle, specs, required: [TensorSpec((), dt.bool), *specs],
    {"specs": attr.anything(), "required": attr.flag()},
    stateful=True,
)
_MAKE_STATE = python_node(
    "MakeDatasetState",
    lambda make: [as_handle(make())],
    lambda make: TensorSpec((), dt.int64),
    {"make": attr.function()},
    stateful=True,
)


def per_call(make: Callable[[], Any]) -> Callable[[Pass], Any]:
    """State for a stage: made once or, while tracing, at each call of the graph, whose data may differ."""
    if current_scope().tracer is None:
        state = make()
        return lambda run: state
    fed: Any = feeds.values_of(add_node(_MAKE_STATE, [], {"make": make}))
    return lambda run: fed(run)[0].held


def handle_in_trace(source: Any) -> Tensor:
    fed = feeds.in_reach()
    return add_node(_MAKE_ITERATOR, list(fed.values()), {"source": source, "keys": tuple(fed)})[0]


def fetch(handle: Tensor, spec: Any, required: bool) -> tuple[Tensor, Any]:
    found, *leaves = add_node(_GET_NEXT, [handle], {"specs": tuple(nest.flatten(spec)), "required": required})
    return found, nest.rebuild(spec, iter(leaves))
