"""What a Trainer does differently as one of several ranks."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np

from .. import distribute
from ..core._tensor import Tensor
from ..core.conversion import from_array
from ..data.labelled.dataset import Examples
from ..distribute.agreement import any_rank, from_each_rank
from ..distribute.ranks import own_rows
from ..distribute.world import world
from ..errors import InvalidArgumentError, OpError
from ..execution.context import context
from ..variables import Variable


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    weight: int | None = None
    """For a shard, how many of its examples count."""


class Replicas:
    """Keeps this rank's copy of a model equal to the others'."""

    def __init__(self) -> None:
        self.is_first = distribute.rank() == 0
        self.are_equal = False
        self._seed = 0

    def together(self) -> AbstractContextManager[None]:
        return distribute.together(prefer=_explains)

    def alone(self) -> AbstractContextManager[None]:
        """For a replay, which only some ranks may run, and which ends at another op on each."""
        return world().isolated()

    @property
    def are_lost(self) -> bool:
        return world().broken_reason is not None

    def any_stops(self, is_stopping: bool) -> bool:
        return any_rank("the start of a training step", is_stopping)

    def equalize(self, variables: Sequence[Variable], plan: str = "", done: int | None = None) -> int | None:
        """Takes over rank 0's variables and seed, and gives its count of batches `done`."""
        seed = context()._random._seed
        starts = from_each_rank("the start of training", (plan, done, seed))
        for rank, (other, _, _) in enumerate(starts):
            if other != starts[0][0]:
                raise InvalidArgumentError(
                    f"rank 0 would train for {starts[0][0]}, but rank {rank} for {other}"
                )
        _, done, seed = starts[0]
        self._seed = secrets.randbits(64) if seed is None else seed
        with self.together():
            distribute.broadcast_variables(variables)
        self.are_equal = True
        return done

    @contextmanager
    def own_numbers(self, step: int) -> Iterator[None]:
        """Random numbers that differ by rank and step. They follow from the seed, so resuming repeats them."""
        state = context()._random
        shared = state.snapshot()
        digest = hashlib.sha256(f"{self._seed} {distribute.rank()} {step}".encode()).digest()
        state.set_seed(int.from_bytes(digest[:8]))
        try:
            yield
        finally:
            state.restore(shared)

    def shard(self, x: Tensor, y: Tensor) -> Batch:
        """In NumPy, so that no op can fail on one rank before the step has begun on all."""
        features, labels = x._value(), y._value()
        if not features.ndim or features.shape[:1] != labels.shape[:1]:
            raise InvalidArgumentError(f"features of shape {x.shape} cannot have labels of shape {y.shape}")
        rows, weight = _share(len(features))
        return Batch(from_array(features[rows]), from_array(labels[rows]), weight)

    def shards(self, examples: Examples, batch_size: int, seed: object, skip: int) -> Iterator[Batch]:
        """This rank's part of each of `examples.batches(…)`. It loads no other."""
        for batch in examples.batch_rows(batch_size, seed, skip):
            rows, weight = _share(len(batch))
            yield Batch(*examples.take(batch[rows]), weight)


def weight_of(batch: Batch) -> list[Tensor]:
    """A shard's weight as a tensor, so that one trace serves every size."""
    return [] if batch.weight is None else [from_array(np.array(batch.weight, np.int64))]


def _share(count: int) -> tuple[slice, int]:
    """A rank without a row trains on the first at weight 0, since not every layer takes an empty batch."""
    rows = own_rows(count)
    return (rows, rows.stop - rows.start) if rows.stop > rows.start else (slice(1), 0)


def _explains(error: OpError) -> bool:
    """One rank's NaN reaches every rank's gradients, but only that rank's replay meets it again."""
    return "stayed finite" not in str(error)
