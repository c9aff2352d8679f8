"""Open files. Each is measured in the context that opened it, whichever thread uses it."""

import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self

from ..core.copying import Uncopyable
from ..errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from ..execution.context import context
from .measuring import measured, meters
from .paths import PathLike
from .registry import locate


class ShortReadError(OutOfRangeError):
    """The file ended first. `bytes_read` says how much did come, and after `read`, `data` holds it."""

    bytes_read: int = 0
    data: bytes = b""


class _Handle(Uncopyable):
    _instead_of_copying = "keep its path, and open that again"

    def __init__(self, path: PathLike, opener: str, direction: str) -> None:
        location = locate(path)
        self.path, self.closed = location.path, False
        self._scheme, self._context = location.scheme, context()
        with self._measured(opener):
            self._file = getattr(location.filesystem, opener)(location.name)
        self._bytes = meters(self._context).bytes.get_cell(self._scheme, direction)

    def close(self) -> None:
        self.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _measured(self, operation: str) -> AbstractContextManager[None]:
        self._check_open(operation)
        return measured(self._context, self._scheme, operation, self.path)

    def _check_open(self, operation: str) -> None:
        if self.closed:
            raise FailedPreconditionError(f"{operation} {self.path}: the file is closed")


class Reader(_Handle):
    """Reads at any offset, from any number of threads."""

    def size(self) -> int:
        with self._measured("file_size"):
            return self._file.size()

    def read(self, offset: int, n: int) -> bytes:
        """Takes no more memory than the file has bytes, whatever `n` is."""
        offset, n = _whole_number("offset", offset), _whole_number("n", n)
        with self._measured("read"):
            size = self._file.size()
            data = self._file.read(offset, min(n, size - offset)) if n and offset < size else b""
            self._record_read(offset, n, len(data), data)
            return data

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fills a writable, contiguous buffer, such as a NumPy array."""
        offset, view = _whole_number("offset", offset), _as_bytes(buffer)
        if view.readonly:
            raise InvalidArgumentError(
                f"read_into needs a writable buffer, got a read-only {type(buffer).__name__}"
            )
        with self._measured("read"):
            count = self._file.read_into(offset, view) if view and offset < self._file.size() else 0
            self._record_read(offset, len(view), count)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._file.close()

    def _record_read(self, offset: int, wanted: int, count: int, data: bytes = b"") -> None:
        self._bytes.increase_by(count)
        if count < wanted:
            error = ShortReadError(
                f"wanted {wanted:,} bytes at offset {offset:,}, but the file ends after {count:,}"
            )
            error.bytes_read, error.data = count, data
            raise error


class Writer(_Handle):
    """Appends. `sync` makes what came so far durable, and on an object store `close` is the upload."""

    def append(self, buffer: Any) -> None:
        """Takes any contiguous buffer, such as bytes or a NumPy array."""
        view = _as_bytes(buffer)
        with self._measured("append"):
            self._file.append(view)
            self._bytes.increase_by(len(view))

    def tell(self) -> int:
        self._check_open("tell")
        return self._file.tell()

    def flush(self) -> None:
        with self._measured("flush"):
            self._file.flush()

    def sync(self) -> None:
        with self._measured("sync"):
            self._file.sync()

    def close(self) -> None:
        if not self.closed:
            self._finish("close")

    def _finish(self, operation: str) -> None:
        try:
            with self._measured(operation):
                self._file.close()
        except BaseException:
            self._discard()
            raise
        self.closed = True

    def _discard(self) -> None:
        if not self.closed:
            self.closed = True
            with suppress(Exception):  # The failure that led here is the one to report.
                self._file.discard()


class _AtomicWriter(Writer):
    _failed = False

    def close(self) -> None:
        """Does nothing, as a library may close a file that it was given. The end of the block commits it."""

    @contextmanager
    def _measured(self, operation: str) -> Iterator[None]:
        try:
            with super()._measured(operation):
                yield
        except BaseException:
            self._failed = True
            raise

    def _commit(self) -> None:
        if self._failed:
            raise FailedPreconditionError(
                f"commit {self.path}: an earlier write failed, so the file is not whole"
            )
        self.sync()
        self._finish("commit")


class MemoryRegion(_Handle):
    """A whole file as read-only memory. Views of `data` stay valid after `close`."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path, "open_memory_region", "read")
        self.length: int = len(self._file)
        self._bytes.increase_by(self.length)

    @property
    def data(self) -> memoryview:
        self._check_open("read")
        return self._file.toreadonly()

    def close(self) -> None:
        self.closed, self._file = True, None


def open_random_access(path: PathLike) -> Reader:
    return Reader(path, "open_random_access", "read")


def open_writable(path: PathLike) -> Writer:
    """Creates the file, or empties it."""
    return Writer(path, "open_writable", "write")


def open_appendable(path: PathLike) -> Writer:
    return Writer(path, "open_appendable", "write")


def open_memory_region(path: PathLike) -> MemoryRegion:
    return MemoryRegion(path)


@contextmanager
def atomic_writer(path: PathLike) -> Iterator[Writer]:
    """The file appears, whole and durable, when the block ends. If the block raises, `path` stays as it was.

    Its operations are open_atomic, append, sync and commit. What a killed process leaves, `sweep_leftovers` removes.

    Locally, it writes a hidden file that ends in `.tapewatch-partial`, syncs it, renames it and syncs the
    directory. In a bucket it makes one upload. A live writer holds a lock, and is spared by a sweep; where there
    are no locks, a file is spared for an hour after its last write.
    """
    writer = _AtomicWriter(path, "open_atomic", "write")
    try:
        yield writer
        writer._commit()
    finally:
        writer._discard()


def _whole_number(name: str, value: Any) -> int:
    with suppress(TypeError):
        if (number := operator.index(value)) >= 0:
            return number
    raise InvalidArgumentError(f"{name} must be a whole number, 0 or more, got {value!r}")


def _as_bytes(buffer: Any) -> memoryview:
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"expected bytes or another buffer, got {type(buffer).__name__}") from None
    if not view.c_contiguous or view.format == "O":
        raise InvalidArgumentError("the buffer must hold plain data, contiguous and in C order")
    return view.cast("B") if view.nbytes else memoryview(bytearray())
