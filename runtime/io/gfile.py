"""TensorFlow's `tf.io.gfile`.

Unlike TensorFlow's, a `GFile` opens at once, and errors keep the codes of `tw.io`.
"""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, UnsupportedOperation
from typing import Any, Self

from .. import missing
from ..core.copying import Uncopyable
from ..errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    PermissionDeniedError,
)
from . import files, operations, paths
from .operations import children as listdir
from .operations import create_dirs as makedirs
from .operations import delete_file as remove
from .operations import delete_recursively as rmtree
from .operations import exists, stat
from .operations import is_directory as isdir
from .paths import PathLike, join
from .registry import registered_schemes as get_registered_schemes
from .streams import open_stream

__all__ = [
    "GFile", "copy", "exists", "get_registered_schemes", "glob", "isdir", "join", "listdir", "makedirs", "mkdir",
    "remove", "rename", "rmtree", "stat", "walk",
]  # fmt: skip


class _WrongModeError(PermissionDeniedError, UnsupportedOperation):
    """TensorFlow's error, and also the one by which libraries such as zipfile learn that they cannot seek."""


class GFile(Uncopyable):
    """A file opened with `r`, `w` or `a`, and `b` for bytes. Text is UTF-8.

    As in TensorFlow, offsets and counts are in bytes in text mode too, and only reading by lines drops a CR.
    """

    _instead_of_copying = "keep its name, and open that again"

    def __init__(self, name: PathLike, mode: str = "r", encoding: str = "utf-8") -> None:
        kind = mode.replace("b", "", 1).replace("t", "", 1).removesuffix("+")
        if kind not in ("r", "w", "a"):
            raise InvalidArgumentError(f"mode must be r, w or a, with b for bytes; got {mode!r}")
        self.name, self.mode, self._encoding = paths.as_text(name), mode, encoding
        self._decoder = None if "b" in mode else codecs.getincrementaldecoder(encoding)()
        self._file: Any = {"r": open_stream, "w": files.open_writable, "a": files.open_appendable}[kind](name)

    @property
    def closed(self) -> bool:
        return self._file.closed

    def read(self, n: int | None = -1) -> Any:
        stream = self._reader()
        if n is None or n < 0 or (n > 2**20 and n > self.size() - stream.tell()):
            return self._decoded(stream.read(), final=True)
        text = self._decoded(data := stream.read(n), final=n > 0 and not data)
        while data and not text:  # Part of a character must not pass for the end of the file.
            text = self._decoded(data := stream.read(1), final=not data)
        return text

    def readline(self) -> Any:
        line = self._decoded(self._reader().readline(), final=True)
        return line.replace("\r\n", "\n") if isinstance(line, str) else line

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> int:
        if isinstance(self._file, BufferedReader):
            raise _WrongModeError(f"{self.name} is not open for writing")
        before = self._file.tell()
        is_text = isinstance(file_content, str)
        self._file.append(file_content.encode(self._encoding) if is_text else file_content)
        return len(file_content) if is_text else self._file.tell() - before

    def seek(self, offset: int = 0, whence: int = os.SEEK_SET) -> int:
        stream = self._reader()
        if self._decoder:
            self._decoder.reset()
        try:
            return stream.seek(offset, whence)
        except (OSError, ValueError):
            raise InvalidArgumentError(f"{self.name}: cannot seek to {offset} from whence={whence}") from None

    def tell(self) -> int:
        return self._file.tell()

    def size(self) -> int:
        if not self.readable():
            return self.tell()
        return operations.file_size(self.name) if self.closed else self._file.raw.size()

    def readable(self) -> bool:
        return isinstance(self._file, BufferedReader)

    def writable(self) -> bool:
        return not self.readable()

    def seekable(self) -> bool:
        return self.readable()

    def flush(self) -> None:
        if not self.closed:
            self._file.flush()

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not (line := self.readline()):
            raise StopIteration
        return line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        # `GFile(path, "w").write(text)` is common, and on an object store nothing is stored until the close.
        if hasattr(self, "_file"):
            self.close()

    def _reader(self) -> BufferedReader:
        if not self.readable():
            raise _WrongModeError(f"{self.name} is not open for reading")
        if self.closed:
            raise FailedPreconditionError(f"read {self.name}: the file is closed")
        return self._file

    def _decoded(self, data: bytes, final: bool) -> Any:
        return data if self._decoder is None else self._decoder.decode(data, final)


def glob(pattern: PathLike | Iterable[PathLike]) -> list[str]:
    patterns = [pattern] if isinstance(pattern, str | bytes | os.PathLike) else pattern
    return [path for each in patterns for path in operations.glob(each)]


def mkdir(path: PathLike) -> None:
    """The parent must exist. The directory itself may."""
    if not isdir(path):
        operations.create_dir(path)


def copy(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    _check_target(dst, overwrite)
    operations.copy(src, dst)


def rename(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    _check_target(dst, overwrite)
    operations.rename(src, dst)


def walk(
    top: PathLike, topdown: bool = True, onerror: Callable[[OpError], object] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each directory with its subdirectories and files. One that cannot be listed goes to `onerror`."""
    try:
        names = listdir(top)
    except OpError as error:
        if onerror is not None:
            onerror(error)
        elif error.error_code.name != "NOT_FOUND":
            raise
        return
    is_folder = {name: isdir(join(top, name)) for name in names}
    folders = [name for name in names if is_folder[name]]
    here = paths.as_text(top), folders, [name for name in names if not is_folder[name]]
    if topdown:
        yield here
    for folder in folders:
        yield from walk(join(top, folder), topdown, onerror)
    if not topdown:
        yield here


def _check_target(path: PathLike, overwrite: bool) -> None:
    if not overwrite and exists(path):
        raise AlreadyExistsError(f"{paths.as_text(path)} exists; pass overwrite=True to replace it")


missing.explain_in(__name__)
