"""The state behind a context's random ops."""

from typing import Any

import numpy as np


class RandomState:
    """One stream of numbers for ops without a seed, and one for each seed that an op has given."""

    def __init__(self) -> None:
        self.set_seed(None)

    def set_seed(self, seed: int | None) -> None:
        self._seed = seed
        self._streams: dict[int | None, np.random.Generator] = {}

    def stream(self, op_seed: int | None) -> "np.random.Generator":
        if op_seed not in self._streams:
            entropy = [None if seed is None else seed % 2**64 for seed in (self._seed, op_seed)]
            words = [word for seed in entropy for word in (seed is not None, seed or 0)]
            self._streams.setdefault(op_seed, np.random.default_rng(words if any(words) else None))
        return self._streams[op_seed]

    def snapshot(self) -> tuple[int | None, dict[int | None, Any]]:
        if self._seed is None:
            self.stream(None)  # It would start from fresh entropy, which no snapshot could bring back.
        return self._seed, {seed: stream.bit_generator.state for seed, stream in list(self._streams.items())}

    def restore(self, snapshot: tuple[int | None, dict[int | None, Any]]) -> None:
        self.set_seed(snapshot[0])
        for seed, state in snapshot[1].items():
            self.stream(seed).bit_generator.state = state
