"""Measured files and directories, on any filesystem that has a URI scheme."""

from . import gfile
from .block_cache import BlockCache
from .clouds import GcsFileSystem, S3FileSystem
from .files import (
    MemoryRegion,
    Reader,
    ShortReadError,
    Writer,
    atomic_writer,
    open_appendable,
    open_memory_region,
    open_random_access,
    open_writable,
)
from .filesystem import (
    INTERFACE_VERSION,
    FileStatistics,
    FileSystem,
    RandomAccessFile,
    WritableFile,
)
from .object_store import ObjectStore
from .operations import (
    children,
    copy,
    create_dir,
    create_dirs,
    delete_dir,
    delete_file,
    delete_recursively,
    exists,
    file_size,
    flush_caches,
    glob,
    is_directory,
    rename,
    stat,
    sweep_leftovers,
)
from .paths import PathLike, basename, dirname, is_leftover, join
from .registry import register_filesystem, registered_schemes, unregister_filesystem
from .streams import open_stream

__all__ = [
    "INTERFACE_VERSION", "BlockCache", "FileStatistics", "FileSystem", "GcsFileSystem", "MemoryRegion",
    "ObjectStore", "PathLike", "RandomAccessFile", "Reader", "S3FileSystem", "ShortReadError", "WritableFile",
    "Writer", "atomic_writer", "basename", "children", "copy", "create_dir", "create_dirs", "delete_dir",
    "delete_file", "delete_recursively", "dirname", "exists", "file_size", "flush_caches", "gfile", "glob",
    "is_directory", "is_leftover", "join", "open_appendable", "open_memory_region", "open_random_access",
    "open_stream", "open_writable", "register_filesystem", "registered_schemes", "rename", "stat",
    "sweep_leftovers", "unregister_filesystem",
]  # fmt: skip
