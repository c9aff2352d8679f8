"""What a filesystem implements, and the defaults for what it need not.

Methods take names that `translate_name` has made, and raise `tw.errors` or OSError. Measuring, faults and the
wording of errors are added above them.
"""

import errno
import posixpath
import time
from collections.abc import Hashable
from contextlib import closing, suppress
from typing import ClassVar, NamedTuple

from ..errors import Code, InvalidArgumentError, OutOfRangeError, UnimplementedError
from . import globbing, paths
from .status import code_of, os_error

INTERFACE_VERSION = (1, 0)
"""A new first number breaks plugins. A new second one only adds optional operations."""

CHUNK = 2**24
ABANDONED_AFTER = 3600
"""Seconds without a write after which an unfinished file counts as abandoned, on a filesystem without locks."""


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool
    signature: Hashable = None
    """Changes whenever the contents do, on filesystems that have such a mark."""


class RandomAccessFile:
    """Requires `size` and `read`. Threads may read at the same time."""

    def size(self) -> int:
        raise NotImplementedError

    def read(self, offset: int, n: int) -> bytes:
        """Fewer than `n` bytes only at the end of the file."""
        raise NotImplementedError

    def read_into(self, offset: int, view: memoryview) -> int:
        done = 0
        while done < len(view) and (data := self.read(offset + done, min(CHUNK, len(view) - done))):
            view[done : done + len(data)] = data
            done += len(data)
        return done

    def close(self) -> None:
        pass


class WritableFile:
    """Requires `append`, `tell` and `close`."""

    def append(self, view: memoryview) -> None:
        """The view is the caller's memory, which may change once this returns."""
        raise NotImplementedError

    def tell(self) -> int:
        raise NotImplementedError

    def flush(self) -> None:
        pass

    def sync(self) -> None:
        self.flush()

    def close(self) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        """Frees what the file holds after a failure, which may have been that of `close`."""
        self.close()


class StagedFile(WritableFile):
    """A file that appears whole when it is closed, or never. This one is written aside, and renamed."""

    def __init__(self, filesystem: "FileSystem", file: WritableFile, partial: str, target: str) -> None:
        self._filesystem, self._file, self._partial, self._target = filesystem, file, partial, target

    def append(self, view: memoryview) -> None:
        self._file.append(view)

    def tell(self) -> int:
        return self._file.tell()

    def sync(self) -> None:
        self._file.sync()

    def close(self) -> None:
        self._file.close()
        self._filesystem.rename(self._partial, self._target)

    def discard(self) -> None:
        try:
            self._file.discard()
        finally:
            self._filesystem.delete_file(self._partial)


class FileSystem:
    """Requires `interface_version`, `stat`, `children` and `open_random_access`, which make a read-only one.

    Methods get names such as `a/b`, without the scheme and with `.`, `..` and `//` collapsed. They may raise
    `tw.errors` or `OSError`. Metrics and faults are added for you. If you leave members out, this happens:

    - `interface_version`, `stat`, `children`, `open_random_access`: Registration fails.
    - `open_writable`, `open_appendable`, `create_dir`, `delete_file`, `delete_dir`: UNIMPLEMENTED.
    - `create_dirs`, `delete_recursively`, `rename`, `copy`, `glob`, `open_memory_region`, `open_atomic`,
      `translate_name`: Built from the others. `open_atomic` is as atomic as `rename`.

    `interface_version` is a pair such as `(1, 0)`. Another first number is refused, and a higher second one gives
    a warning. A package offers a filesystem by an entry point in the group `tapewatch.filesystems`, named after
    the scheme, which is loaded at its first use.
    """

    interface_version: ClassVar[tuple[int, int]]

    def stat(self, name: str) -> FileStatistics:
        raise NotImplementedError

    def children(self, name: str) -> list[str]:
        """Bare names, in any order."""
        raise NotImplementedError

    def open_random_access(self, name: str) -> RandomAccessFile:
        raise NotImplementedError

    def open_writable(self, name: str) -> WritableFile:
        raise self._unimplemented("open_writable")

    def open_appendable(self, name: str) -> WritableFile:
        raise self._unimplemented("open_appendable")

    def create_dir(self, name: str) -> None:
        raise self._unimplemented("create_dir")

    def delete_file(self, name: str) -> None:
        raise self._unimplemented("delete_file")

    def delete_dir(self, name: str) -> None:
        raise self._unimplemented("delete_dir")

    def translate_name(self, path: str) -> str:
        """From what follows `scheme://` to a name such as `a/b`. The root is the empty name."""
        return posixpath.normpath(f"/{path.lstrip('/')}")[1:]

    def find(self, name: str) -> FileStatistics | None:
        """As `stat`, but None where there is nothing."""
        try:
            return self.stat(name)
        except Exception as error:
            if code_of(error) in (Code.NOT_FOUND, Code.FAILED_PRECONDITION):
                return None
            raise

    def open_memory_region(self, name: str) -> memoryview:
        with closing(self.open_random_access(name)) as file:
            if not (size := file.size()):
                raise InvalidArgumentError("an empty file cannot be mapped")
            return _read_exactly(file, 0, size)

    def open_atomic(self, name: str) -> WritableFile:
        """As atomic as `rename` is."""
        if (found := self.find(name)) and found.is_directory:
            raise os_error(errno.EISDIR)
        partial = paths.partial_name(name)
        return StagedFile(self, self.open_writable(partial), partial, name)

    def delete_leftover(self, name: str) -> bool:
        """Deletes an unfinished file of `open_atomic`, unless its writer may still be at work."""
        if time.time() - self.stat(name).mtime_nsec / 1e9 < ABANDONED_AFTER:
            return False
        self.delete_file(name)
        return True

    def create_dirs(self, name: str) -> None:
        missing = []
        while not (found := self.find(name or self.translate_name("."))):
            missing.append(name)
            if (parent := posixpath.dirname(name)) == name:
                raise os_error(errno.ENOENT)
            name = parent
        if not found.is_directory:
            raise os_error(errno.ENOTDIR)
        for each in reversed(missing):
            try:
                self.create_dir(each)
            except Exception as error:  # Several workers may make the same folder at once.
                if code_of(error) != Code.ALREADY_EXISTS or not self.stat(each).is_directory:
                    raise

    def delete_recursively(self, name: str) -> None:
        pending, folders = [name], []
        while pending:
            if self.stat(each := pending.pop()).is_directory:
                folders.append(each)
                pending += [posixpath.join(each, child) for child in self.children(each)]
            else:
                self.delete_file(each)
        for folder in reversed(folders):
            if self.find(folder):  # On an object store, a folder may vanish with its last file.
                self.delete_dir(folder)

    def rename(self, source: str, target: str) -> None:
        self.copy(source, target)
        if source != target:
            self.delete_file(source)

    def copy(self, source: str, target: str) -> None:
        with closing(self.open_random_access(source)) as reader:
            if source == target:
                return
            writer = self.open_writable(target)
            try:
                append_all(reader, writer)
                writer.close()
            except BaseException:
                with suppress(Exception):
                    writer.discard()
                raise

    def glob(self, pattern: str) -> list[str]:
        return globbing.expand(pattern, self._children_if_any, lambda name: self.find(name) is not None)

    def flush_caches(self) -> None:
        pass

    def _children_if_any(self, name: str) -> list[str]:
        try:
            return self.children(name or self.translate_name("."))
        except Exception as error:
            if code_of(error) in (Code.NOT_FOUND, Code.FAILED_PRECONDITION):
                return []
            raise

    def _unimplemented(self, operation: str) -> UnimplementedError:
        return UnimplementedError(f"{type(self).__name__} has no {operation}")


def append_all(reader: RandomAccessFile, writer: WritableFile) -> None:
    size = reader.size()
    for offset in range(0, size, CHUNK):
        writer.append(_read_exactly(reader, offset, min(CHUNK, size - offset)))


def _read_exactly(reader: RandomAccessFile, offset: int, n: int) -> memoryview:
    if len(data := reader.read(offset, n)) < n:
        raise OutOfRangeError(
            f"wanted {n:,} bytes at offset {offset:,}, but the file ends after {len(data):,}"
        )
    return memoryview(data)
