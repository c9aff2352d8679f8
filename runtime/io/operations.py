"""Operations on paths. Each counts once, however many requests its filesystem needs for it."""

import errno
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Code, UnimplementedError
from ..execution.context import context
from . import paths, registry
from .files import atomic_writer, open_random_access
from .filesystem import CHUNK, FileStatistics, FileSystem
from .measuring import measured
from .paths import PathLike
from .registry import locate
from .status import code_of, os_error


@contextmanager
def _measured_at(path: PathLike, operation: str) -> Iterator[tuple[FileSystem, str]]:
    location = locate(path)
    with measured(context(), location.scheme, operation, location.path):
        yield location.filesystem, location.name


def exists(path: PathLike) -> bool:
    """Absence is an answer, not an error. A failure to find out, such as PERMISSION_DENIED, is raised."""
    with _measured_at(path, "exists") as (filesystem, name):
        return filesystem.find(name) is not None


def is_directory(path: PathLike) -> bool:
    with _measured_at(path, "is_directory") as (filesystem, name):
        return (found := filesystem.find(name)) is not None and found.is_directory


def stat(path: PathLike) -> FileStatistics:
    with _measured_at(path, "stat") as (filesystem, name):
        return filesystem.stat(name)


def file_size(path: PathLike) -> int:
    with _measured_at(path, "file_size") as (filesystem, name):
        if (found := filesystem.stat(name)).is_directory:
            raise os_error(errno.EISDIR)
        return found.length


def children(path: PathLike) -> list[str]:
    """Bare names, sorted."""
    with _measured_at(path, "children") as (filesystem, name):
        return sorted(filesystem.children(name))


def glob(pattern: PathLike) -> list[str]:
    """Paths that match, sorted. `*`, `?`, `[…]` and `[^…]` never match `/`, and a backslash escapes."""
    prefix, rest = paths.split_prefix(pattern)
    with _measured_at(pattern, "glob") as (filesystem, name):
        root = "/" if rest.startswith("/") and not name.startswith("/") else ""
        return sorted(prefix + root + found for found in filesystem.glob(name))


def create_dir(path: PathLike) -> None:
    with _measured_at(path, "create_dir") as (filesystem, name):
        filesystem.create_dir(name)


def create_dirs(path: PathLike) -> None:
    """With its missing parents. The directory may exist already."""
    with _measured_at(path, "create_dirs") as (filesystem, name):
        filesystem.create_dirs(name)


def delete_file(path: PathLike) -> None:
    with _measured_at(path, "delete_file") as (filesystem, name):
        filesystem.delete_file(name)


def delete_dir(path: PathLike) -> None:
    """The directory must be empty."""
    with _measured_at(path, "delete_dir") as (filesystem, name):
        filesystem.delete_dir(name)


def delete_recursively(path: PathLike) -> None:
    """Links are removed, never followed."""
    with _measured_at(path, "delete_recursively") as (filesystem, name):
        filesystem.delete_recursively(name)


def rename(source: PathLike, target: PathLike) -> None:
    """Moves a file within one filesystem, over any file at `target`."""
    old, new = locate(source), locate(target)
    with measured(context(), old.scheme, "rename", old.path, new.path):
        if old.filesystem is not new.filesystem:
            raise UnimplementedError("these are different filesystems; copy the file, then delete it")
        old.filesystem.rename(old.name, new.name)


def copy(source: PathLike, target: PathLike) -> None:
    """Copies a file over any file at `target`. Between filesystems, it counts as the reads and writes it takes."""
    old, new = locate(source), locate(target)
    if old.filesystem is new.filesystem:
        with measured(context(), old.scheme, "copy", old.path, new.path):
            old.filesystem.copy(old.name, new.name)
        return
    with open_random_access(source) as reader, atomic_writer(target) as writer:
        size = reader.size()
        for offset in range(0, size, CHUNK):
            writer.append(reader.read(offset, min(CHUNK, size - offset)))


def sweep_leftovers(directory: PathLike) -> list[str]:
    """Deletes what killed atomic writers left in a directory, and gives the names. Live writers are spared."""
    swept = []
    with _measured_at(directory, "sweep_leftovers") as (filesystem, name):
        for child in sorted(filter(paths.is_leftover, filesystem.children(name))):
            try:
                if filesystem.delete_leftover(posixpath.join(name, child)):
                    swept.append(child)
            except Exception as error:  # Its writer finished meanwhile, or another sweep was quicker.
                if code_of(error) != Code.NOT_FOUND:
                    raise
    return swept


def flush_caches() -> None:
    for scheme, filesystem in registry.loaded().items():
        with measured(context(), scheme, "flush_caches"):
            filesystem.flush_caches()
