"""Which filesystem serves which URI scheme."""

import re
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from ..core.registry import did_you_mean
from ..errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from . import paths
from .clouds import GcsFileSystem, S3FileSystem
from .filesystem import INTERFACE_VERSION, FileSystem
from .local import LocalFileSystem
from .memory import MemoryFileSystem

ENTRY_POINT_GROUP = "tapewatch.filesystems"
_REQUIRED = ("stat", "children", "open_random_access")

_filesystems: dict[str, FileSystem] = {paths.LOCAL: LocalFileSystem(), "memory": MemoryFileSystem()}
_ON_FIRST_USE: dict[str, Callable[[], FileSystem]] = {"gs": GcsFileSystem, "s3": S3FileSystem}
_lock = threading.RLock()


class Location(NamedTuple):
    """A path as the caller wrote it, and as its filesystem knows it."""

    path: str
    scheme: str
    filesystem: FileSystem
    name: str


class Registration:
    """Leaving its `with` block gives the scheme back to whatever served it before."""

    def __init__(self, scheme: str, replaced: FileSystem | None) -> None:
        self.scheme, self._replaced = scheme, replaced

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._replaced is None:
            _filesystems.pop(self.scheme, None)
        else:
            _filesystems[self.scheme] = self._replaced


def register_filesystem(scheme: str, filesystem: FileSystem, *, replace: bool = False) -> Registration:
    """Serves `scheme://…` in the whole process. The empty scheme is that of plain paths."""
    if not isinstance(scheme, str) or not re.fullmatch(f"({paths.SCHEME})?", scheme):
        raise InvalidArgumentError(
            f"a scheme is a letter, then letters, digits, '+', '.' or '-'; got {scheme!r}"
        )
    scheme = scheme.lower() or paths.LOCAL
    _validate(filesystem)
    with _lock:
        if not replace and (scheme in _filesystems or scheme in _ON_FIRST_USE):
            raise AlreadyExistsError(
                f"{scheme}:// already has a filesystem; pass replace=True to take its place"
            )
        registration = Registration(scheme, _filesystems.get(scheme))
        _filesystems[scheme] = filesystem
    return registration


def unregister_filesystem(scheme: str) -> None:
    if _filesystems.pop(scheme.lower() or paths.LOCAL, None) is None:
        raise NotFoundError(f"no filesystem is registered for {scheme}://")


def registered_schemes() -> list[str]:
    """Those of installed plugins too, which this does not load."""
    return sorted({*_filesystems, *_ON_FIRST_USE, *_plugins()})


def loaded() -> dict[str, FileSystem]:
    return dict(_filesystems)


def locate(path: paths.PathLike) -> Location:
    prefix, rest = paths.split_prefix(path)
    scheme = prefix.removesuffix("://").lower() or paths.LOCAL
    if (filesystem := _filesystems.get(scheme)) is None:
        filesystem = _load(scheme)
    return Location(prefix + rest, scheme, filesystem, filesystem.translate_name(rest))


def _validate(filesystem: Any) -> None:
    if isinstance(filesystem, type):
        raise FailedPreconditionError(f"register an instance of {filesystem.__name__}, not the class")
    kind = type(filesystem).__name__
    if not isinstance(filesystem, FileSystem):
        raise FailedPreconditionError(f"{kind} must be a subclass of tw.io.FileSystem")
    match version := getattr(filesystem, "interface_version", None):
        case (int(major), int(minor)) if major == INTERFACE_VERSION[0]:
            pass
        case _:
            raise FailedPreconditionError(
                f"{kind} has interface_version {version!r}, but this tapewatch needs {INTERFACE_VERSION}"
            )
    methods = {name: getattr(filesystem, name) for name in _REQUIRED}
    missing = [
        name
        for name, method in methods.items()
        if not callable(method) or getattr(method, "__func__", None) is getattr(FileSystem, name)
    ]
    if missing:
        raise FailedPreconditionError(f"the filesystem {kind} lacks: {', '.join(missing)}")
    if minor > INTERFACE_VERSION[1]:
        warnings.warn(
            f"{kind} has interface_version {version}; what is newer than {INTERFACE_VERSION} goes unused",
            stacklevel=3,
        )


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points  # Slow to import, and local paths never need it.

    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _load(scheme: str) -> FileSystem:
    with _lock:
        if scheme not in _filesystems:
            _filesystems[scheme] = (
                _ON_FIRST_USE[scheme]() if scheme in _ON_FIRST_USE else _load_plugin(scheme)
            )
        return _filesystems[scheme]


def _load_plugin(scheme: str) -> FileSystem:
    """An entry point is a filesystem's class, or any function that makes one, under the name of its scheme."""
    if (entry_point := _plugins().get(scheme)) is None:
        known = registered_schemes()
        raise UnimplementedError(
            f"no filesystem serves {scheme}://, only {', '.join(known)}.{did_you_mean(scheme, known)}"
        )
    try:
        filesystem = entry_point.load()()
        _validate(filesystem)
    except Exception as error:
        cause = error if isinstance(error, FailedPreconditionError) else repr(error)
        raise FailedPreconditionError(
            f"the plugin {entry_point.name} = {entry_point.value} cannot be used: {cause}"
        ) from error
    return filesystem
