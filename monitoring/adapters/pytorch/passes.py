"""Tells which batches of a process's DataLoaders are trained on. Each backward pass claims the latest."""

import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sized
from typing import Any

import torch
from torch.utils.data import BatchSampler, IterableDataset

Measure = Callable[[Any], int]

_LOOKAHEAD = 2
"""Batches that a loop may fetch before its first backward pass and still look like training, as Accelerate does."""
_MOST_UNCLAIMED = 4096
_MOST_LOADERS = 256


Batch = tuple[int, int, float]
"""Its examples, its tokens and the wait for it."""


class Pass:
    """One iterator over a loader."""

    def __init__(self, iterator: Any, loader: Any) -> None:
        self.iterator = weakref.ref(iterator)
        self.loader = id(loader)
        self.rows = _rows(loader)
        self.unclaimed: deque[Batch] = deque(maxlen=_MOST_UNCLAIMED)
        self.fetched = 0
        self.fresh = 0
        """Batches since the last backward pass."""
        self.passes_before = 0
        """How many passes had begun at its last fetch."""
        self.opening = 0.0
        """The time to make the iterator, which is part of the wait for the first batch."""
        self.is_trained_on = self.is_over = self.seems_evaluation = self.was_rebooked = False

    @property
    def has_run_ahead(self) -> bool:
        return not self.is_trained_on and self.fresh >= _LOOKAHEAD

    @property
    def was_broken_off(self) -> bool:
        """The loop left it early. One batch proves nothing, as `next(iter(loader))` drops its iterator at once."""
        return self.fetched > 1 and self.iterator() is None

    def next_size(self) -> int | None:
        """The next batch's size according to the sampler, which is right whatever `collate_fn` makes of it."""
        if self.rows is None:
            return None
        total, batch_size = self.rows
        left = total - self.fetched * batch_size
        return batch_size if left >= batch_size else max(left, 0)


def _rows(loader: Any) -> tuple[int, int] | None:
    sampler: Any = getattr(loader, "batch_sampler", None)
    if type(sampler) is not BatchSampler or isinstance(loader.dataset, IterableDataset):
        return None
    try:
        return (len(sampler.sampler), sampler.batch_size) if isinstance(sampler.sampler, Sized) else None
    except (TypeError, NotImplementedError):  # A sampler without end.
        return None


class Passes:
    def __init__(self) -> None:
        self._passes: dict[int, Pass] = {}
        self._begun = 0
        self._trained_loaders: set[int] = set()
        self.fresh: list[Pass] = []
        """Those with batches since the last backward pass, the latest last."""
        self.spare: list[Pass] = []
        """Those that were fetched ahead, and that a backward pass without a new batch may claim from."""

    def begin(self, iterator: Any, loader: Any) -> Pass:
        self._begun += 1
        self._passes = {key: each for key, each in self._passes.items() if each.iterator() is not None}
        self.fresh = [
            each for each in self.fresh[-_MOST_LOADERS:] if not each.is_over and not each.was_broken_off
        ]
        self.spare = [each for each in self.spare if not each.is_over]
        begun = self._passes[id(iterator)] = Pass(iterator, loader)
        return begun

    def of(self, iterator: Any) -> Pass:
        found = self._passes.get(id(iterator))
        return found if found is not None and found.iterator() is iterator else self.begin(iterator, None)

    def add(self, source: Pass, batch: Batch) -> None:
        source.unclaimed.append(batch)
        source.fetched, source.fresh, source.passes_before = source.fetched + 1, source.fresh + 1, self._begun
        if source.fresh > 1 and source in self.fresh:
            self.fresh.remove(source)
        self.fresh.append(source)

    def end(self, source: Pass) -> None:
        source.is_over = True
        if source.is_trained_on and source.unclaimed and not source.fresh and source not in self.spare:
            self.spare.append(source)

    def claim(self) -> list[Pass]:
        """The passes whose last unclaimed batch the backward pass that now begins is for."""
        fresh, self.fresh = self.fresh, []
        if len(fresh) == 1 and (only := fresh[0]).is_trained_on and len(only.unclaimed) == 1:
            only.fresh = 0
            return fresh
        chosen = self._choose(fresh) or [each for each in self.spare if each.unclaimed]
        for each in fresh:
            each.fresh = 0
            if each not in chosen:
                each.unclaimed.clear()
        for each in chosen:
            each.is_trained_on = True
            self._trained_loaders.add(each.loader)
        self.spare = [each for each in chosen if len(each.unclaimed) > 1]
        return chosen

    def _choose(self, fresh: list[Pass]) -> list[Pass]:
        trained = [each for each in fresh if each.is_trained_on and not each.seems_evaluation]
        # An evaluation runs its loader out, or drops it after several batches.
        live = [each for each in fresh if not each.is_over and not each.was_broken_off]
        new = [each for each in live if not each.is_trained_on and not each.seems_evaluation]
        if trained:  # A second loader, read beside the first, may have run out and been opened again.
            return trained + [
                each for each in new if each.loader in self._trained_loaders and each.iterator()
            ]
        if new:
            # Zipped loaders are all opened before any is read, so each of them counts. One that was read before
            # a later one was opened only gave the script a look at a batch.
            beside = [
                each for each in new[:-1] if each.passes_before == self._begun and each.fresh <= _LOOKAHEAD
            ]
            return [*beside, new[-1]]
        return [each for each in live if each.fresh <= _LOOKAHEAD][-1:]

    def step_ended(self) -> None:
        """Of the batches that were passed over, the last may be one that the loop holds for later."""
        for each in self.spare:
            while len(each.unclaimed) > 1:
                each.unclaimed.popleft()
        self.spare = [each for each in self.spare if each.is_over]


def count_tokens(batch: Any) -> int:
    """The elements of `input_ids`, or else of a first tensor that is a matrix of indices. Padding counts."""
    while isinstance(batch, (tuple, list)) and batch:
        batch = batch[0]
    if isinstance(batch, torch.Tensor):
        is_text = (batch.dtype is torch.int64 or batch.dtype is torch.int32) and batch.ndim == 2
        return int(batch.numel()) if is_text else 0
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
    return int(ids.numel()) if isinstance(ids, torch.Tensor) else 0
