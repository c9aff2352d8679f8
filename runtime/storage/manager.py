"""`tw.train.CheckpointManager`."""

import logging
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import SupportsIndex

from ...monitoring import catalogue
from .. import errors, io
from ..execution.context import context
from ..io.paths import named
from .checkpoint import Checkpoint
from .locating import numbered
from .meters import CHECKPOINTS
from .tensor_file import SUFFIX, TensorFile

_DAMAGE = (errors.DataLossError, errors.OutOfRangeError)

_log = logging.getLogger("tapewatch")


class CheckpointManager:
    """Keeps the `max_to_keep` checkpoints with the highest numbers in a directory, or all for None.

    The directory's listing is the only record, so a kill cannot leave a state file out of date.
    With `read_only`, nothing in the directory is changed.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: io.PathLike,
        max_to_keep: int | None,
        *,
        checkpoint_name: str = "ckpt",
        step_counter: SupportsIndex | None = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], object] | None = None,
        read_only: bool = False,
    ) -> None:
        if max_to_keep is not None and operator.index(max_to_keep) < 1:
            raise errors.InvalidArgumentError(f"max_to_keep must be 1 or more, or None, got {max_to_keep}")
        if checkpoint_interval is not None and step_counter is None:
            raise errors.InvalidArgumentError("checkpoint_interval needs a step_counter")
        if "/" in checkpoint_name:
            raise errors.InvalidArgumentError(f"checkpoint_name cannot hold a '/', got {checkpoint_name!r}")
        self.checkpoint, self.directory = checkpoint, named(directory, "the checkpoint directory")
        self.checkpoint_interval = checkpoint_interval
        self._keep, self._name, self._read_only = max_to_keep, checkpoint_name, read_only
        self._step_counter, self._init_fn = step_counter, init_fn
        self._saved_at: int | None = None
        self._known = set(self._listing())
        """The numbers that were there at the start, or are ours. Any other is a second writer's."""

    @property
    def checkpoints(self) -> list[str]:
        """The paths, oldest first."""
        return list(self._listing().values())

    @property
    def latest_checkpoint(self) -> str | None:
        return next(reversed(self.checkpoints), None)

    def save(self, checkpoint_number: SupportsIndex | None = None, check_interval: bool = True) -> str | None:
        """Returns the path, or None if it is not yet time. Old ones are deleted once the new one is durable."""
        step = self._step()
        if self.checkpoint_interval is not None and step is not None and self._saved_at is not None:
            due = self._saved_at + (self.checkpoint_interval if check_interval else 1)
            if self._saved_at <= step < due:
                return None
        with CHECKPOINTS.measure("save") as transfer:
            if self._read_only:
                raise errors.FailedPreconditionError(f"this manager of {self.directory} is read-only")
            listing, count = self._listing(), self.checkpoint._count() + 1
            if checkpoint_number is None:
                number = count = max(count, max(listing, default=0) + 1)
            else:
                number = operator.index(checkpoint_number)
            self._check_number(listing, number)
            path = listing[number] = io.join(self.directory, f"{self._name}-{number}{SUFFIX}")
            self._known.add(number)  # First, as a write can fail after its file has appeared.
            transfer.size = self.checkpoint._write(path, count)
        self._saved_at = step
        self._delete_old(list(listing.values())[: -self._keep] if self._keep else [])
        return path

    def restore_or_initialize(self) -> str | None:
        """Restores the newest checkpoint that is whole, and returns its path. With none, calls `init_fn`.

        A damaged one is logged, counted and renamed to `….damaged`. If all are, nothing is renamed, and the newest's
        error is raised: to start afresh is the user's decision.
        """
        listing = self._listing()
        self._known = set(listing)
        damaged: dict[str, errors.OpError] = {}
        for path in reversed(listing.values()):
            try:
                self.checkpoint.restore(path)
            except _DAMAGE as error:
                damaged[path] = error
            except errors.NotFoundError:
                if path in self.checkpoints:
                    raise
                return self.restore_or_initialize()  # A running job deleted it after saving a newer one.
            else:
                self._report_damaged(damaged)
                self._saved_at = self._step()
                return path
        for newest in damaged.values():
            raise type(newest)(
                f"{newest}. No checkpoint in {self.directory} is whole; empty it to start afresh"
            )
        if self._init_fn is not None:
            self._init_fn()
        return None

    def _step(self) -> int | None:
        return None if self._step_counter is None else operator.index(self._step_counter)

    def _listing(self) -> dict[int, str]:
        return numbered(self.directory).get(self._name, {})

    def _check_number(self, listing: dict[int, str], number: int) -> None:
        for foreign in listing.keys() - self._known:
            raise errors.AbortedError(
                f"another run has written {listing[foreign]}; give each run a directory of its own"
            )
        if number < (newest := max(listing, default=0)):
            raise errors.InvalidArgumentError(
                f"checkpoint_number must be at least {newest}, the highest in {self.directory}, got {number}"
            )
        if number in listing:
            with suppress(*_DAMAGE):
                TensorFile(listing[number]).close()  # Refuses to replace one of a newer format.

    def _report_damaged(self, damaged: dict[str, errors.OpError]) -> None:
        for path, error in damaged.items():
            catalogue.CHECKPOINT_PASSED_OVER.on(context().registry).get_cell().increase_by(1)
            _log.warning("Passing over a checkpoint for an older one: %s", error)
            if not self._read_only:  # Else it would count among those kept, and push out a good one.
                io.rename(path, f"{path}.damaged")

    def _delete_old(self, old: list[str]) -> None:
        """The new checkpoint is safe, so a failure here is no failure to save."""
        try:
            for path in old:
                if not _is_newer_format(path):
                    io.delete_file(path)
            io.sweep_leftovers(self.directory)
        except errors.OpError as error:
            _log.warning("Could not clear old files from %s: %s", self.directory, error)


def _is_newer_format(path: str) -> bool:
    try:
        with suppress(*_DAMAGE):
            TensorFile(path).close()
    except errors.UnimplementedError:
        return True
    return False
