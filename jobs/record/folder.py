"""A record's folder: writing the record so that a kill leaves it readable, and reading it back."""

import fcntl
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from .format import FILE_NAME, Record, RecordError, decode

SUMMARY_NAME, REPORT_NAME = "summary.json", "report.html"

_MAX_APPENDED = 8 * 2**20
_MAX_READ = 64 * 2**20


class Writer:
    """Appends, and now and then replaces the file with what is worth keeping. Its methods raise OSError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.lock: int | None = None
        """Held from the first write on. It tells other runs, and readers, that this run is alive."""
        self._room = 0

    def write(self, new: Sequence[bytes], whole: Callable[[], Iterable[bytes]]) -> None:
        # After a failure the file may end in half a line, so it is then written anew.
        room, self._room = self._room - sum(map(len, new)), 0
        if self.lock is None:
            self._claim()
        if room > 0:
            with open(os.open(self.folder / FILE_NAME, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(b"".join(new))
        else:
            replace(self.folder / FILE_NAME, whole())
        self._room = room if room > 0 else _MAX_APPENDED

    def start_over(self) -> None:
        """Makes the next write replace the file."""
        self._room = 0

    def close(self) -> None:
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None

    def _claim(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            if not _try_to_lock(lock, fcntl.LOCK_EX):
                raise OSError("another run is recording there")
            if (earlier := self.folder / FILE_NAME).exists():
                names = (self.folder / f"record.{number}.jsonl" for number in itertools.count(1))
                earlier.rename(next(name for name in names if not name.exists()))
                for stale in SUMMARY_NAME, REPORT_NAME:
                    (self.folder / stale).unlink(missing_ok=True)
        except OSError:
            os.close(lock)
            raise
        self.lock = lock


def replace(path: Path, parts: Iterable[bytes]) -> None:
    """Whatever happens, the file is either the old one or the new one."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> Record:
    """`path` is a record's folder, or its file."""
    try:
        file = path / FILE_NAME if path.is_dir() else path
        # Before the reading, or a run that ends in between would seem to have gone without an ending.
        is_open = file.name == FILE_NAME and _is_locked(file.parent)
        with file.open("rb") as stream:
            content = stream.read(_MAX_READ + 1)
        if len(content) > _MAX_READ:
            raise RecordError(f"it is over {_MAX_READ // 2**20} MiB, which no record is")
        record = decode(content.splitlines())
    except FileNotFoundError:
        raise RecordError(f"there is no record at {path}. A run makes one when given --record") from None
    except (OSError, RecordError) as error:
        raise RecordError(f"cannot read the record at {path}: {getattr(error, 'strerror', error)}") from None
    record.is_open = is_open and record.ending is None
    return record


def _is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not _try_to_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _try_to_lock(descriptor: int, mode: int) -> bool:
    with suppress(OSError):  # Some network filesystems cannot lock a folder, and are used without the lock.
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
