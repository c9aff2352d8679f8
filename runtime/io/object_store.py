"""Buckets as filesystems, over a client with fsspec's interface.

A directory exists while any object lies beneath it. `create_dir` stores an empty object named `dir/`, as the
clouds' consoles do.
"""

import errno
import posixpath
from contextlib import closing, suppress
from datetime import datetime
from typing import Any, NoReturn

from ..errors import (
    AbortedError,
    FailedPreconditionError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnavailableError,
)
from ..execution.context import context
from .block_cache import BlockCache
from .filesystem import CHUNK, FileStatistics, FileSystem, RandomAccessFile, WritableFile, append_all
from .memory import MemoryFile
from .status import os_error


class ObjectStore(FileSystem):
    """`client` is an fsspec filesystem that caches no listings. Buckets are never created or deleted.

    gcsfs and s3fs find credentials in their usual ways. `STORAGE_EMULATOR_HOST` and `AWS_ENDPOINT_URL` name
    another server; the first also makes access anonymous. For other settings, register a filesystem of your own.
    Its keywords go to the client.

        store = tw.io.S3FileSystem(tw.io.BlockCache("s3"), endpoint_url="http://127.0.0.1:9000")
        tw.io.register_filesystem("s3", store, replace=True)

    - An object needs no parent directory, and a directory that `create_dir` did not make vanishes with its last
      object.
    - A writer gathers its bytes in the local temporary folder. `sync` and `close` upload all of them, and `flush`
      does nothing. Appending downloads the object first.
    - `rename` is a copy and then a delete.
    - If an object is replaced while it is open, the next fetch is ABORTED. Two versions are never read as one.
    - A GCS object stored with `Content-Encoding: gzip`, as `gsutil cp -Z` stores it, is unpacked into memory when
      it is opened. `stat` and `file_size` give its stored size, and an open file's `size()` the unpacked one. S3
      gives the stored bytes.
    - A download of another length than was asked for, as from a proxy that ignores ranges, is UNAVAILABLE.
    - `delete_recursively` also deletes keys that no path can name, such as `run//a`.
    - Retries and timeouts are the client's. A client does not survive a fork.

    Reads go through a block cache in RAM, one for each scheme. Readers of one block share one fetch. Opening a
    file checks its signature, so another process's write is seen. `flush_caches()` empties every cache. A read
    that is larger than the cache bypasses it.
    """

    interface_version = (1, 0)

    def __init__(self, client: Any, cache: BlockCache) -> None:
        self.client, self.cache = client, cache

    def classify(self, error: Exception) -> OpError | None:
        """The status of a client's error, where its class or errno does not already give it."""
        return None

    def stat(self, name: str) -> FileStatistics:
        if (found := self.find(name)) is None:
            self._raise_missing(name)
        return found

    def find(self, name: str) -> FileStatistics | None:
        info = self._info(name)
        return None if info is None else _statistics(info)

    def children(self, name: str) -> list[str]:
        if not self.stat(name).is_directory:
            raise os_error(errno.ENOTDIR)
        listed = {entry.strip("/") for entry in self._call("ls", name, detail=False)}
        return [posixpath.basename(entry) for entry in listed - {name}]

    def open_random_access(self, name: str) -> RandomAccessFile:
        if (info := self._info(name)) is None:
            self._raise_missing(name)
        if (found := _statistics(info)).is_directory:
            raise os_error(errno.EISDIR)
        if info.get("contentEncoding") in (None, "", "identity"):
            return _Download(self, name, found)
        # Google unpacks such an object as it serves it, ignores ranges, and lists only the packed size.
        return MemoryFile(bytearray(self._get(name, found)))

    def open_writable(self, name: str) -> WritableFile:
        self._check_target(name)
        return _Upload(self, name, atomic=False)

    def open_atomic(self, name: str) -> WritableFile:
        self._check_target(name)
        return _Upload(self, name, atomic=True)

    def open_appendable(self, name: str) -> WritableFile:
        upload = self.open_writable(name)
        try:
            if self.find(name):
                append_all(self.open_random_access(name), upload)
        except BaseException:
            upload.discard()
            raise
        return upload

    def create_dir(self, name: str) -> None:
        if self.find(name):
            raise os_error(errno.EEXIST)
        if "/" not in name:
            raise NotFoundError(f"there is no bucket {name}; create it with the cloud's own tools")
        if not self.stat(posixpath.dirname(name)).is_directory:
            raise os_error(errno.ENOTDIR)
        self._call("pipe_file", f"{name}/", b"")

    def delete_file(self, name: str) -> None:
        self._check_is_file(name)
        self._call("rm_file", name)
        self.cache.forget(name)

    def delete_dir(self, name: str) -> None:
        if self.children(name):
            raise os_error(errno.ENOTEMPTY)
        _refuse_bucket(name)
        with suppress(FileNotFoundError):
            self._call("rm_file", f"{name}/")
        self._check_gone(name)  # A key such as `name//a` is not among the children.

    def delete_recursively(self, name: str) -> None:
        """Goes by keys, since one such as `run//a` or `run/./a` is no path that a walk would reach."""
        found = self.stat(name)
        _refuse_bucket(name)
        if not found.is_directory:
            self.delete_file(name)
        for key in self._call("find", name):
            if key.startswith(f"{name}/"):
                self._call("rm_file", key)
                self.cache.forget(key)
        if self.find(name):  # Some clients leave the markers of directories out of that list.
            super().delete_recursively(name)
            self._check_gone(name)

    def copy(self, source: str, target: str) -> None:
        self._check_is_file(source)
        self._check_target(target)
        if source != target:
            self._call("cp_file", source, target)
            self.cache.forget(target)

    def flush_caches(self) -> None:
        self.cache.clear()

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self.client, method)(*arguments, **options)
        except Exception as error:
            if (status := self.classify(error)) is None:
                raise
            raise status from error

    def _info(self, name: str) -> dict[str, Any] | None:
        try:
            return self._call("info", name) if name else {"type": "directory"}
        except FileNotFoundError as error:
            # Clients keep the error in a reference cycle, and its traceback would keep the caller's file open.
            error.__traceback__ = None
            return None

    def _raise_missing(self, name: str) -> NoReturn:
        self._check_ancestors(name)
        raise os_error(errno.ENOENT)

    def _check_is_file(self, name: str) -> None:
        if self.stat(name).is_directory:
            raise os_error(errno.EISDIR)

    def _check_gone(self, name: str) -> None:
        if self.find(name):
            raise os_error(errno.ENOTEMPTY)

    def _fetch(self, name: str, opened: FileStatistics, offset: int, n: int) -> bytes:
        end = min(offset + n, opened.length)
        if offset >= end:
            return b""
        data = self._get(name, opened, start=offset, end=end)
        if len(data) != end - offset:
            raise UnavailableError(
                f"{end - offset:,} bytes were asked for at offset {offset:,}, and {len(data):,} came; "
                "the server or a proxy unpacks objects, cuts them short, or ignores ranges"
            )
        return data

    def _get(self, name: str, opened: FileStatistics, **byte_range: int) -> bytes:
        # Checked afterwards, so that the bytes of two versions are never given as one file, or cached as one.
        try:
            data = self._call("cat_file", name, **byte_range)
        except Exception:
            with suppress(OSError, PermissionDeniedError):
                self._check_unchanged(name, opened)
            raise
        self._check_unchanged(name, opened)
        return data

    def _check_unchanged(self, name: str, opened: FileStatistics) -> None:
        if (now := self.find(name)) is None or now.signature != opened.signature:
            raise AbortedError("the object was replaced or deleted while it was open; open it again")

    def _check_target(self, name: str) -> None:
        """The store itself would take an object in a directory's place, or beneath another object."""
        # An account may be allowed to write but not to look.
        with suppress(PermissionError, PermissionDeniedError):
            if (found := self.find(name)) and found.is_directory:
                raise os_error(errno.EISDIR)
            if not found and not self._check_ancestors(name):
                raise NotFoundError(f"there is no bucket {name.partition('/')[0]}")

    def _check_ancestors(self, name: str) -> bool:
        """Raises if the nearest one is a file. False if there is none, not even the bucket."""
        while name := posixpath.dirname(name):
            if found := self.find(name):
                if not found.is_directory:
                    raise os_error(errno.ENOTDIR)
                return True
        return False


def _statistics(info: dict[str, Any]) -> FileStatistics:
    if info["type"] == "directory":
        return FileStatistics(0, 0, True)
    modified = info.get("mtime") or info.get("LastModified")
    mtime_nsec = round(modified.timestamp() * 1e6) * 1000 if isinstance(modified, datetime) else 0
    version = tuple(info.get(key) for key in ("generation", "md5Hash", "ETag"))
    return FileStatistics(
        info["size"], mtime_nsec, False, (info["size"], version if any(version) else modified)
    )


def _refuse_bucket(name: str) -> None:
    if "/" not in name:
        raise FailedPreconditionError("a whole bucket is never deleted; use the cloud's own tools")


class _Download(RandomAccessFile):
    def __init__(self, store: ObjectStore, name: str, opened: FileStatistics) -> None:
        self._store, self._name, self._opened, self._context = store, name, opened, context()

    def size(self) -> int:
        return self._opened.length

    def read(self, offset: int, n: int) -> bytes:
        n = max(min(n, self.size() - offset), 0)
        return self._store.cache.read(
            self._name, self._opened.signature, offset, n, self._fetch, self._context
        )

    def read_into(self, offset: int, view: memoryview) -> int:
        if self._store.cache.keeps(len(view)):
            return super().read_into(offset, view)
        done = 0
        while data := self._fetch(offset + done, min(4 * CHUNK, len(view) - done)):
            view[done : done + len(data)] = data
            done += len(data)
        return done

    def _fetch(self, offset: int, n: int) -> bytes:
        return self._store._fetch(self._name, self._opened, offset, n)


class _Upload(WritableFile):
    """Gathers the bytes on the local disk, so that a large object needs no memory and appears in one step."""

    def __init__(self, store: ObjectStore, name: str, atomic: bool) -> None:
        import tempfile  # Slow to import, and local paths never need it.

        self._store, self._name, self._atomic = store, name, atomic
        # The file has no name on the disk, so a killed process leaves nothing behind.
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._size, self._sent = 0, -1

    def append(self, view: memoryview) -> None:
        self._size += self._spool.write(view)

    def tell(self) -> int:
        return self._size

    def sync(self) -> None:
        if not self._atomic:
            self._send()

    def close(self) -> None:
        with closing(self._spool):
            self._send()

    def discard(self) -> None:
        self._spool.close()

    def _send(self) -> None:
        if self._sent == self._size:
            return
        self._spool.seek(0)
        try:
            self._store._call("put_file", f"/dev/fd/{self._spool.fileno()}", self._name)
            self._sent = self._size
        finally:
            self._spool.seek(self._size)
            self._store.cache.forget(self._name)
