"""`memory://`, whose files last as long as the process."""

import errno
import threading
import time
from dataclasses import dataclass, field

from .filesystem import FileStatistics, FileSystem, RandomAccessFile, WritableFile
from .status import os_error


@dataclass(eq=False)
class MemoryFile(RandomAccessFile, WritableFile):
    """Serves as both reader and writer. As on a disk, an open file can still be used after it is deleted."""

    data: bytearray = field(default_factory=bytearray)
    mtime_nsec: int = field(default_factory=time.time_ns)

    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, n: int) -> bytes:
        return bytes(self.data[offset : offset + n])  # A view would make a concurrent append fail.

    def append(self, view: memoryview) -> None:
        self.data += view
        self.mtime_nsec = time.time_ns()

    def tell(self) -> int:
        return len(self.data)


_Folder = dict[str, "MemoryFile | _Folder"]


class MemoryFileSystem(FileSystem):
    interface_version = (1, 0)

    def __init__(self) -> None:
        # Holds the root under its empty name, so that the root has a parent too.
        self._top: _Folder = {"": {}}
        self._lock = threading.RLock()

    def stat(self, name: str) -> FileStatistics:
        found = self._get(name)
        if isinstance(found, dict):
            return FileStatistics(0, 0, True)
        return FileStatistics(found.size(), found.mtime_nsec, False)

    def children(self, name: str) -> list[str]:
        return list(self._folder(name))

    def open_random_access(self, name: str) -> MemoryFile:
        if isinstance(found := self._get(name), dict):
            raise os_error(errno.EISDIR)
        return found

    def open_writable(self, name: str) -> MemoryFile:
        return self._put(name, MemoryFile())

    def open_appendable(self, name: str) -> MemoryFile:
        with self._lock:
            return self.open_random_access(name) if self.find(name) else self.open_writable(name)

    def create_dir(self, name: str) -> None:
        with self._lock:
            parent, leaf = self._parent_and_leaf(name)
            if leaf in parent:
                raise os_error(errno.EEXIST)
            parent[leaf] = {}

    def delete_file(self, name: str) -> None:
        with self._lock:
            self.open_random_access(name)
            self._remove(name)

    def delete_dir(self, name: str) -> None:
        with self._lock:
            if self._folder(name):
                raise os_error(errno.ENOTEMPTY)
            self._remove(name)

    def rename(self, source: str, target: str) -> None:
        with self._lock:
            self._put(target, self.open_random_access(source))
            if source != target:
                self._remove(source)

    def _put(self, name: str, file: MemoryFile) -> MemoryFile:
        with self._lock:
            parent, leaf = self._parent_and_leaf(name)
            if isinstance(parent.get(leaf), dict):
                raise os_error(errno.EISDIR)
            parent[leaf] = file
        return file

    def _remove(self, name: str) -> None:
        if name:
            parent, leaf = self._parent_and_leaf(name)
            del parent[leaf]

    def _parent_and_leaf(self, name: str) -> tuple[_Folder, str]:
        *folders, leaf = f"/{name}".split("/") if name else [""]
        parent = self._top
        for each in folders:
            if not isinstance(child := parent.get(each), dict):
                raise os_error(errno.ENOENT if child is None else errno.ENOTDIR)
            parent = child
        return parent, leaf

    def _get(self, name: str) -> MemoryFile | _Folder:
        parent, leaf = self._parent_and_leaf(name)
        if (found := parent.get(leaf)) is None:
            raise os_error(errno.ENOENT)
        return found

    def _folder(self, name: str) -> _Folder:
        if not isinstance(found := self._get(name), dict):
            raise os_error(errno.ENOTDIR)
        return found
