"""Checkpoints of a Trainer's run, from which it goes on as if it had never stopped."""

import dataclasses
import fcntl
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from .. import errors, io
from ..data.labelled.dataset import Dataset, Examples
from ..execution.context import context
from ..io.paths import named, split_prefix
from ..nn import Module
from ..optimizers import Optimizer
from ..storage import Checkpoint, CheckpointManager
from ..storage.integrity import Malformed, chunks, crc32c, expect
from ..storage.tensor_file import SUFFIX
from ..storage.tracking import State
from ..variables import Variable
from .feeds import IterableFeed

_log = logging.getLogger("tapewatch")


class _Progress(State):
    """How many batches a run has taken, and the settings without which that number means something else."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.batches, self._settings = 0, settings

    def saved(self) -> Any:
        return {"batches": self.batches, "settings": self._settings}

    def restorer(self, saved: Any) -> Callable[[], None]:
        batches, settings = expect(saved["batches"], int), expect(saved["settings"], dict)
        if batches < 0:
            raise Malformed(f"it claims to be after step {batches}")
        changes = [
            f"{name} was {settings[name]} and is now {value}"
            for name, value in self._settings.items()
            if settings.get(name, value) != value
        ]
        if changes:
            raise errors.FailedPreconditionError(
                f"{'; '.join(changes)}. Resume with the same settings, or use another directory"
            )
        return lambda: setattr(self, "batches", batches)


class Checkpoints:
    """Where and how often `Trainer.fit` saves: after each epoch or `every` so many steps, and when it ends.

    With `read_only` it resumes without claiming or changing the directory, so a run that is still going can be
    replayed from its newest checkpoint.

    A checkpoint holds the model's variables, the optimizer's state, the random state and the position in the
    data. `trainer.stop()` makes `fit` save and return, while a `KeyboardInterrupt` leaves only the earlier saves.

    - The run is finished: No more steps. A higher `--epochs` continues it.
    - Another model: Refused, naming the tensors that differ.
    - Other data, batch size, seed, learning rate or optimizer settings: Refused, naming what differs.
    - The directory cannot be written, or a checkpoint was renamed to a later step: Refused before the first step.
    - Another run is using the directory: Refused if it is local. Elsewhere, saves fail with ABORTED once the
      other run has written.
    - A save fails: Counted and logged, and training goes on. If the last save fails, the exit status is not 0.
    - The newest checkpoint is damaged: Logged, counted, renamed to `….damaged`, and passed over for the one
      before.
    - Every checkpoint is damaged: Refused, and nothing is renamed.
    - A later tapewatch wrote a newer format: Refused with UNIMPLEMENTED, and never deleted.
    """

    def __init__(
        self,
        directory: io.PathLike,
        every: int | None = None,
        keep: int = 3,
        read_only: bool = False,
    ) -> None:
        for name, value in (("every", every), ("keep", keep)):
            if value is not None and value < 1:
                raise errors.InvalidArgumentError(f"{name} must be 1 or more, got {value}")
        self.directory = os.path.expanduser(named(directory, "the checkpoint directory"))
        self.every, self.keep, self.read_only = every, keep, read_only
        self.restored: str | None = None
        """The checkpoint that the run went on from."""
        self._held: ExitStack | None = None
        self._saving: Callable[[], AbstractContextManager[None]] = nullcontext
        """A Trainer's way to time each save, for the length of its `fit`."""
        self._first_rate: tuple[Optimizer, object] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no claim on the directory, and must open it for itself."""
        return {name: value for name, value in vars(self).items() if name != "_manager"} | {"_held": None}

    def open(
        self, model: Module, optimizer: Optimizer, data: Dataset | Iterable[Any], batch_size: int, seed: int
    ) -> int:
        """Claims the directory, restores its newest checkpoint, and returns how many batches are done.

        `fit` does this, unless its caller has, so as to know sooner.
        """
        if self._held is None:
            if self._first_rate is None or self._first_rate[0] is not optimizer:  # A run may change its rate.
                self._first_rate = optimizer, _rate(optimizer)
            per_epoch, described = _batches_of(data, batch_size)
            self._progress = _Progress(
                {
                    "the training data": described,
                    "the batch size": int(batch_size),
                    "the seed": int(seed),
                    "the learning rate": self._first_rate[1],
                    **{f"the optimizer's {name}": value for name, value in optimizer._settings.items()},
                }
            )
            state = Checkpoint(model=model, optimizer=optimizer, random=context(), progress=self._progress)
            with ExitStack() as held:
                if not self.read_only:
                    held.enter_context(_claimed(self.directory))
                self._manager = CheckpointManager(state, self.directory, self.keep, read_only=self.read_only)
                self.restored = self._manager.restore_or_initialize()
                if not self.read_only:
                    _check_number(self.restored, self._progress.batches)
                self._held = held.pop_all()
            self._interval = self.every or per_epoch
            self._saved = self._progress.batches
            self._failing: errors.Code | None = None
        return self._progress.batches

    def close(self) -> None:
        """Gives up the claim on the directory."""
        self._saving = nullcontext
        if self._held is not None:
            self._held.close()
            self._held = None

    def advance(self) -> None:
        """Notes that one more batch is done, and saves if it is time."""
        self._progress.batches += 1
        if self._progress.batches % self._interval == 0:
            self.try_to_save()

    def _is_due_in(self, batches: int) -> bool:
        return (self._progress.batches + batches) % self._interval == 0

    def try_to_save(self) -> None:
        """Logs a failure, once for as long as it lasts."""
        try:
            self.save()
        except errors.OpError as error:
            if self._failing is not error.error_code:
                _log.warning("%s", error)
            self._failing = error.error_code
        else:
            if self._failing is not None:
                _log.warning("Checkpoints are being saved again, from step %d", self._saved)
            self._failing = None

    def save(self) -> None:
        """Saves what has not been saved."""
        batches = self._progress.batches
        if batches == self._saved or self.read_only:
            return
        try:
            with self._saving():
                self._manager.save(batches)
        except errors.OpError as error:
            kept = f"the last one is of step {self._saved}" if self._saved else "there is none yet"
            raise type(error)(
                f"The checkpoint of step {batches} was not saved, and {kept}: {error}"
            ) from error
        self._saved = batches


def _check_number(path: str | None, batches: int) -> None:
    """Numbers may not fall, so a file renamed to a higher one would make the coming saves fail."""
    if path is not None and int(path.removesuffix(SUFFIX).rpartition("-")[2]) > batches:
        raise errors.FailedPreconditionError(f"{path} holds step {batches}; name it ckpt-{batches}{SUFFIX}")


def _rate(optimizer: Optimizer) -> object:
    rate = optimizer._rate
    if isinstance(rate, Variable):
        return float(rate._value())
    return repr(rate) if dataclasses.is_dataclass(rate) else f"a schedule that starts at {float(rate(0))}"


def _batches_of(data: Dataset | Iterable[Any], batch_size: int) -> tuple[int, str]:
    """How many batches an epoch has, and what a resumed run's data must match."""
    if isinstance(data, Dataset):
        return data.train.batch_count(batch_size), _fingerprint(data.train)
    if (count := IterableFeed(data).batch_count) is None:
        raise errors.InvalidArgumentError(
            "to resume in the right place, checkpoints need batches that have a len()"
        )
    return count, f"{count:,} batches"


def _fingerprint(examples: Examples) -> str:
    crc = 0
    scaling = [np.asarray(x, np.float32) for x in (examples.shift, examples.scale) if x is not None]
    for array in (examples.features, examples.labels, *scaling):
        for chunk in chunks(array):
            crc = crc32c(chunk, crc)
    return f"{len(examples):,} examples with checksum {crc:08x}"


@contextmanager
def _claimed(directory: str) -> Iterator[None]:
    """Finds out now, not after hours of training, that the directory cannot be written or is another run's."""
    check_writable(directory, "checkpoints")
    scheme, name = split_prefix(directory)
    with ExitStack() as stack:
        try:
            if scheme.lower() in ("", "file://"):
                stack.enter_context(_locked(name))
            io.sweep_leftovers(directory)
        except errors.OpError as error:
            raise type(error)(f"{directory} cannot take checkpoints: {error}") from None
        yield


def check_writable(directory: str, what: str) -> None:
    try:
        io.create_dirs(directory)
        probe = io.join(directory, f".tapewatch-probe-{os.getpid()}")
        with io.atomic_writer(probe) as file:
            file.append(b"\n")
        io.delete_file(probe)
    except errors.OpError as error:
        raise type(error)(f"{directory} cannot take {what}: {error}") from None


@contextmanager
def _locked(directory: str) -> Iterator[None]:
    """The kernel drops the lock with a killed process. Without one, the manager still notices a second writer."""
    with ExitStack() as stack:
        with suppress(OSError):  # Some network filesystems cannot lock a directory.
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise errors.AbortedError(
                    "another run is using it; give each a directory of its own"
                ) from None
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child shares the descriptor.
        yield
