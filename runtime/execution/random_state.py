"""The state behind a context's random ops."""

import operator
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

MAX_STREAMS = 4096
"""A program that passes `seed=step` would otherwise keep a stream for every step, and save them all."""
_MAX_OUT_OF_DATE = 64  # Bounds the work that drawing leaves for the next snapshot.

Snapshot: TypeAlias = tuple[int | None, Mapping[int | None, Any]]
"""The global seed, and the generator's state for each op seed, from the least to the most recently used."""


class RandomState:
    """One stream of numbers for ops without a seed, and one for each of the seeds that ops have given lately."""

    _last_snapshot: dict[int | None, Any] | None
    """A copy of `_states` that snapshots share until an op with a seed of its own has run."""

    def __init__(self) -> None:
        self.set_seed(None)

    def set_seed(self, seed: int | None) -> None:
        self.restore((seed, {}))

    def stream(self, op_seed: int | None) -> "np.random.Generator":
        stream = self._streams.get(op_seed) or self._open(op_seed)
        self._drawn_from[op_seed] = stream
        self._states[op_seed] = self._states.pop(op_seed, None)
        return stream

    def _open(self, op_seed: int | None) -> "np.random.Generator":
        if len(self._drawn_from) >= _MAX_OUT_OF_DATE:
            self._note_states()
        entropy = [None if seed is None else seed % 2**64 for seed in (self._seed, op_seed)]
        words = [word for seed in entropy for word in (seed is not None, seed or 0)]
        stream = np.random.default_rng(words if any(words) else None)
        if (state := self._states.get(op_seed)) is not None:
            stream.bit_generator.state = state
        elif len(self._states) >= MAX_STREAMS:
            oldest = next(filter(partial(operator.is_not, None), self._states))
            self._last_snapshot = None
            for table in (self._drawn_from, self._states, self._streams):
                table.pop(oldest, None)
        return self._streams.setdefault(op_seed, stream)

    def _note_states(self) -> None:
        for seed, stream in list(self._drawn_from.items()):
            self._states[seed] = stream.bit_generator.state
            if seed is not None:
                self._last_snapshot = None
            self._drawn_from.pop(seed, None)

    def snapshot(self) -> Snapshot:
        """A trainer takes one at every step, so it reads only the streams that were used since the last."""
        if self._seed is None and None not in self._states:
            self.stream(None)  # It would start from fresh entropy, which no snapshot could bring back.
        self._note_states()
        if self._last_snapshot is None:
            self._last_snapshot = self._states.copy()
        unseeded: dict[int | None, Any] = {None: self._states[None]} if None in self._states else {}
        return self._seed, ChainMap(unseeded, self._last_snapshot)

    def restore(self, snapshot: Snapshot) -> None:
        self._seed, self._states = snapshot[0], dict(snapshot[1])
        self._last_snapshot = None
        self._streams: dict[int | None, np.random.Generator] = {}
        self._drawn_from: dict[int | None, np.random.Generator] = {}
        """The streams whose entries in `_states` are out of date."""
