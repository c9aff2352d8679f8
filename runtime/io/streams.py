"""Measured files as Python's file objects, for libraries that want one."""

import errno
import os
from io import BufferedReader, RawIOBase
from typing import Any

from .files import Reader, open_random_access
from .paths import PathLike
from .status import os_error


class _Raw(RawIOBase):
    def __init__(self, reader: Reader) -> None:
        self._reader, self._position = reader, 0
        self.name = reader.path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def size(self) -> int:
        return self._reader.size()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (self._reader.size() if whence == os.SEEK_END else self._position * whence)
        if position < 0:
            raise os_error(errno.EINVAL)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: self._remaining()]
        if view:
            self._reader.read_into(self._position, view)
        self._position += len(view)
        return len(view)

    def readall(self) -> bytes:
        data = self._reader.read(self._position, self._remaining())
        self._position += len(data)
        return data

    def close(self) -> None:
        self._reader.close()
        super().close()

    def _remaining(self) -> int:
        return max(self._reader.size() - self._position, 0)


def open_stream(path: PathLike) -> BufferedReader:
    """A seekable binary file for reading. Reaching its end is no error."""
    return BufferedReader(_Raw(open_random_access(path)), 2**18)
