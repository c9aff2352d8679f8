"""Where a Trainer's batches come from: a Dataset, or any iterable of features and labels."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any

from ..core.conversion import convert_to_tensor
from ..data.labelled.dataset import Examples
from ..errors import InvalidArgumentError
from .replicas import Batch, Replicas


class ExampleFeed:
    """Shuffles the examples anew in each epoch."""

    def __init__(self, examples: Examples, batch_size: int, seed: int | None) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self.batch_count: int | None = examples.batch_count(batch_size)

    def __str__(self) -> str:
        return f"{len(self._examples)} examples in batches of {self._batch_size}, with seed {self._seed}"

    def peek(self) -> Batch:
        return next(self.epoch(0, 0, None))

    def epoch(self, number: int, skip: int, replicas: Replicas | None) -> Iterator[Batch]:
        order = self._batch_size, None if self._seed is None else (self._seed % 2**64, number), skip
        if replicas:
            return replicas.shards(self._examples, *order)
        return itertools.starmap(Batch, self._examples.batches(*order))

    def is_spent(self) -> bool:
        return False


class IterableFeed:
    """Iterates anew in each epoch. An iterator lasts for one."""

    def __init__(self, batches: Iterable[Any]) -> None:
        if not isinstance(batches, Iterable) or hasattr(batches, "shape"):
            raise InvalidArgumentError(
                f"the data must be a Dataset, or an iterable of (features, labels) batches, got {batches!r:.60}"
            )
        self._batches, self._passes = batches, 0
        self._peeked: Iterator[Any] | None = None
        self.batch_count: int | None = None
        with suppress(TypeError):  # A loader or a tw.data.Dataset may have a `__len__` and yet no length.
            self.batch_count = len(batches) if isinstance(batches, Sized) else None
        if self.batch_count == 0:
            raise InvalidArgumentError("the data holds no batch")

    def __str__(self) -> str:
        return f"{self.batch_count or 'an unknown number of'} batches"

    def peek(self) -> Batch:
        """The first batch, which the first epoch will still give."""
        rest = self._peeked or iter(self._batches)
        first = list(itertools.islice(rest, 1))
        if not first:
            raise InvalidArgumentError("the data holds no batch")
        self._peeked = itertools.chain(first, rest)
        return _as_batch(first[0])

    def epoch(self, number: int, skip: int, replicas: Replicas | None) -> Iterator[Batch]:
        source, self._peeked = self._peeked or self._batches, None
        self._passes += 1
        for pair in itertools.islice(source, skip, None):
            batch = _as_batch(pair)
            yield replicas.shard(batch.x, batch.y) if replicas else batch

    def is_spent(self) -> bool:
        spent = self._passes > 0 and isinstance(self._batches, Iterator)
        if spent:
            logging.getLogger("tapewatch").warning(
                "Training ends after one epoch, as an iterator cannot start again. Give epochs=1, or a list or loader."
            )
        return spent


Feed = ExampleFeed | IterableFeed


def _as_batch(pair: Any) -> Batch:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InvalidArgumentError(f"a batch must be a pair of features and labels, got {pair!r:.60}")
    return Batch(convert_to_tensor(pair[0]), convert_to_tensor(pair[1]))
