"""The machine's own files."""

import errno
import fcntl
import mmap
import os
import shutil
import stat
from contextlib import closing, suppress
from io import FileIO

from ..errors import FailedPreconditionError, InvalidArgumentError
from . import paths
from .filesystem import FileStatistics, FileSystem, RandomAccessFile, WritableFile
from .status import os_error

_MAX_BYTES_PER_CALL = 2**30
"""Kernels cut short or refuse a transfer of 2 GiB."""


class _Reader(RandomAccessFile):
    def __init__(self, name: str) -> None:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer before it could be refused.
        self.file = FileIO(name, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
        if not stat.S_ISREG(os.fstat(self.file.fileno()).st_mode):
            self.file.close()
            raise FailedPreconditionError("it is a pipe or a device, not a regular file")
        if not self.size() and self.read(0, 1) and not self.size():  # Asked again, as it may have just grown.
            self.file.close()
            raise FailedPreconditionError("its size is given as 0 although it holds bytes, as under /proc")

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self, offset: int, n: int) -> bytes:
        chunks = []
        while n and (chunk := os.pread(self.file.fileno(), min(n, _MAX_BYTES_PER_CALL), offset)):
            chunks.append(chunk)
            offset, n = offset + len(chunk), n - len(chunk)
        return b"".join(chunks)

    def read_into(self, offset: int, view: memoryview) -> int:
        done = 0
        while done < len(view):
            if not (
                count := os.preadv(
                    self.file.fileno(), [view[done : done + _MAX_BYTES_PER_CALL]], offset + done
                )
            ):
                break
            done += count
        return done

    def close(self) -> None:
        self.file.close()


class _Writer(WritableFile):
    """Unbuffered, so that a full disk fails the append that met it."""

    def __init__(self, name: str, mode: str) -> None:
        self.file = FileIO(name, mode)
        self._position = self.file.tell() if mode == "a" and self.file.seekable() else 0

    def append(self, view: memoryview) -> None:
        while view:
            count = os.write(self.file.fileno(), view[:_MAX_BYTES_PER_CALL])
            self._position += count
            view = view[count:]

    def tell(self) -> int:
        return self._position

    def sync(self) -> None:
        os.fsync(self.file.fileno())

    def close(self) -> None:
        self.file.close()


class _AtomicFile(_Writer):
    """Locks its partial file. The lock ends with the process, so `sweep_leftovers` may delete an unlocked one."""

    def __init__(self, target: str, mode: int | None) -> None:
        self._target = target
        while True:
            self._partial = paths.partial_name(target)
            super().__init__(self._partial, "x")
            with suppress(OSError):  # Some network filesystems have no locks.
                fcntl.flock(self.file, fcntl.LOCK_EX)
            if os.path.exists(self._partial):  # A sweep may have come before the lock.
                break
            self.file.close()
        if mode is not None:
            with suppress(OSError):
                os.fchmod(self.file.fileno(), stat.S_IMODE(mode))

    def close(self) -> None:
        os.replace(self._partial, self._target)
        self.file.close()
        _sync_parent(self._target)

    def discard(self) -> None:
        with closing(self.file), suppress(FileNotFoundError):
            os.unlink(self._partial)


class LocalFileSystem(FileSystem):
    interface_version = (1, 0)

    def translate_name(self, path: str) -> str:
        return path  # Only the kernel can resolve `..`, as it may follow a link.

    def stat(self, name: str) -> FileStatistics:
        found = os.stat(name)
        is_directory = stat.S_ISDIR(found.st_mode)
        return FileStatistics(0 if is_directory else found.st_size, found.st_mtime_ns, is_directory)

    def children(self, name: str) -> list[str]:
        return os.listdir(name)

    def open_random_access(self, name: str) -> RandomAccessFile:
        return _Reader(name)

    def open_writable(self, name: str) -> WritableFile:
        return _Writer(name, "w")

    def open_appendable(self, name: str) -> WritableFile:
        return _Writer(name, "a")

    def open_memory_region(self, name: str) -> memoryview:
        with closing(_Reader(name)) as reader:
            if not reader.size():
                raise InvalidArgumentError("an empty file cannot be mapped")
            return memoryview(mmap.mmap(reader.file.fileno(), 0, access=mmap.ACCESS_READ))

    def open_atomic(self, name: str) -> WritableFile:
        try:
            mode = os.stat(name).st_mode
        except FileNotFoundError:
            if not os.path.basename(name):
                raise
            mode = None
        if mode is not None and not stat.S_ISREG(mode):
            raise (
                os_error(errno.EISDIR)
                if stat.S_ISDIR(mode)
                else FailedPreconditionError("it is not a regular file")
            )
        return _AtomicFile(os.path.realpath(name), mode)

    def delete_leftover(self, name: str) -> bool:
        with closing(_Reader(name)) as reader:
            try:
                fcntl.flock(reader.file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:
                return super().delete_leftover(name)
            os.unlink(name)
            return True

    def create_dir(self, name: str) -> None:
        os.mkdir(name)
        _sync_parent(os.path.abspath(name))  # Else a power cut could lose the folder, and the files in it.

    def delete_file(self, name: str) -> None:
        if _is_real_directory(name):  # On macOS, unlink would give EPERM.
            raise os_error(errno.EISDIR)
        os.unlink(name)

    def delete_dir(self, name: str) -> None:
        os.rmdir(name)

    def delete_recursively(self, name: str) -> None:
        (shutil.rmtree if _is_real_directory(name) else os.unlink)(name)

    def rename(self, source: str, target: str) -> None:
        if _is_real_directory(source):
            raise os_error(errno.EISDIR)
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            super().rename(source, target)

    def copy(self, source: str, target: str) -> None:
        _Reader(source).close()
        with suppress(shutil.SameFileError):
            shutil.copyfile(source, target)


def _is_real_directory(name: str) -> bool:
    return stat.S_ISDIR(os.lstat(name).st_mode)


def _sync_parent(name: str) -> None:
    try:
        folder = os.open(os.path.dirname(name), os.O_RDONLY)
    except PermissionError:  # A folder may allow writing and not reading.
        return
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some filesystems cannot sync a folder.
            raise
    finally:
        os.close(folder)
