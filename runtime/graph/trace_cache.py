"""A function's traces, and the account of why each was made."""

import logging
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

from ..core.locks import FirstUseLock
from .signatures import Call, Key, differences

T = TypeVar("T")

_STORM_TRACES, _STORM_CALLS = 5, 10
_REMEMBERED_EVICTIONS = 10_000
_MAX_OUTLINES = 1024  # With an input signature, one trace may serve any number of shapes.
_ADVICE = {
    "shape": "Give input_signature with None for the sizes that vary.",
    "python_value": "Pass it as a tensor, since a Python value is part of the trace.",
    "evicted": "Raise max_traces, or give input_signature.",
}

_log = logging.getLogger("tapewatch")


class TraceCache(Generic[T]):
    """Drops the trace that has gone unused for longest."""

    def __init__(self, name: str, capacity: int) -> None:
        self.lock = FirstUseLock()
        self.traces_made = 0
        self._name, self._capacity = name, capacity
        self._entries: OrderedDict[Key, T] = OrderedDict()
        self._evicted: OrderedDict[int, None] = OrderedDict()  # Hashes, which keep no argument alive.
        self._outlines: dict[Hashable, tuple[Key, T]] = {}
        self._latest: Key | None = None
        self._lookups = 0
        self._recent_retraces: deque[int] = deque(maxlen=_STORM_TRACES)
        self._warned = False

    def __len__(self) -> int:
        return len(self._entries)

    def count_call(self) -> None:
        self._lookups += 1

    def get(self, key: Key) -> T | None:
        try:
            self._entries.move_to_end(key)
            self._latest = key
            return self._entries[key]
        except KeyError:
            return None

    def get_by_outline(self, outline: Hashable) -> T | None:
        """A key is slow to make and to hash, so an outline stands for it once `note_outline` has paired them."""
        if (found := self._outlines.get(outline)) is None:
            return None
        return found[1] if found[0] is self._latest else self.get(found[0])

    def note_outline(self, outline: Hashable, key: Key) -> None:
        if len(self._outlines) >= _MAX_OUTLINES:
            self._outlines.clear()
        if (entry := self.get(key)) is not None:
            self._outlines[outline] = key, entry

    def put(self, key: Key, entry: T) -> None:
        self._outlines.clear()  # They must not keep an evicted trace alive.
        self._latest = None
        self._entries[key] = entry
        self._evicted.pop(hash(key), None)
        if len(self._entries) > self._capacity:
            self._evicted[hash(self._entries.popitem(last=False)[0])] = None
            if len(self._evicted) > _REMEMBERED_EVICTIONS:
                self._evicted.popitem(last=False)

    def reason_for(self, call: Call) -> str:
        """Why this call needs a trace: how it differs from the nearest one in the cache."""
        self.traces_made += 1
        known = [key for key in reversed(list(self._entries)) if key.in_training == call.key.in_training]
        if not known and hash(call.key) not in self._evicted:
            return "first_call"
        if hash(call.key) in self._evicted:
            reason, phrase = (
                "evicted",
                f"its cache of {self._capacity} traces is too small for the calls it gets",
            )
        else:
            nearest = min(known, key=lambda key: _distance(key, call.key))
            reason, phrase = differences(nearest, call.key, call.paths)[0]
        self._recent_retraces.append(self._lookups)
        storm = len(self._recent_retraces) == _STORM_TRACES
        if storm and self._lookups - self._recent_retraces[0] < _STORM_CALLS and not self._warned:
            self._warned = True
            _log.warning(
                "%s was traced again in %d of its last %d calls: %s. %s",
                *(
                    self._name,
                    _STORM_TRACES,
                    min(self._lookups, _STORM_CALLS),
                    phrase,
                    _ADVICE.get(reason, ""),
                ),
            )
        return reason


def _distance(old: Key, new: Key) -> float:
    if (old.layout, old.orders) != (new.layout, new.orders):
        return float("inf")
    return sum(a != b for a, b in zip(old.leaves, new.leaves, strict=True))
