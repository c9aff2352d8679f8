"""What tracing needs to know of data sets and their iterators, which live in a higher layer."""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

from .. import dtypes as dt
from .. import nest
from ..core._tensor import Tensor
from ..shapes import TensorSpec


class Stream:
    """Elements that come one after another when a graph runs."""

    element_spec: Any

    def _start_in_trace(self) -> Callable[[], tuple[Tensor, Any]]:
        """A function that traces the next step: whether there is an element, and the element."""
        raise NotImplementedError

    def _counter(self, start: int) -> "Stream":
        """The int64 numbers from `start`, for `enumerate`."""
        raise NotImplementedError

    def _as_tensor(self) -> Tensor:
        """A handle, by which a graph takes it as an input."""
        raise NotImplementedError

    def _from_tensor(self, handle: Tensor) -> "Stream":
        """One like this, which stands for whichever a call passes in `handle`."""
        raise NotImplementedError

    def _kind(self) -> Hashable:
        """Equal for those that one trace can serve."""
        specs, layout = nest.flatten_with_layout(self.element_spec)
        return type(self).__name__, tuple(specs), layout


class Zipped(Stream):
    """What `zip` gives for streams while tracing."""

    def __init__(self, *streams: Stream) -> None:
        self._streams = streams

    def _start_in_trace(self) -> Callable[[], tuple[Tensor, Any]]:
        fetches = [each._start_in_trace() for each in self._streams]

        def fetch() -> tuple[Tensor, Any]:
            found, elements = zip(*[each() for each in fetches], strict=True)
            return functools.reduce(operator.and_, found), elements

        return fetch

    def _counter(self, start: Any) -> Stream:
        return self._streams[0]._counter(start)


class StreamSpec(TensorSpec):
    """The spec of a stream's handle."""

    __slots__ = ("kind",)

    def __init__(self, stream: Stream) -> None:
        super().__init__((), dt.int64)
        self.kind = stream._kind()
