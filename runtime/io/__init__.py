"""Measured files and directories, on any filesystem that has a URI scheme.

A path is local, or a URI such as `file:///a`, `memory://a`, `gs://bucket/a` or `s3://bucket/a`. Each call that
opens a file is a context manager. A buffer is anything contiguous, such as bytes or a NumPy array. Local files
are read into it and written from it with no copy, and with the GIL released.

- `open_random_access(path)`: `read(offset, n)`, `read_into(offset, buffer)` and `size()`, for any number of
  threads.
- `open_writable(path)`, `open_appendable(path)`: `append(buffer)`, `tell()`, `flush()`, `sync()`, `close()`.
- `atomic_writer(path)`: The same, for a file that appears whole and durable when the block ends.
- `open_memory_region(path)`: `data`, a read-only memoryview, and `length`. A local file is mapped, so do not
  truncate it meanwhile.
- `open_stream(path)`: A seekable Python file for reading.

Failures are `tw.errors`, with TensorFlow's codes. A path beneath a regular file is FAILED_PRECONDITION. So is a
directory where a file is needed, a file where a directory is needed, and `delete_dir` of one that is not empty. A
missing source or parent is NOT_FOUND, except to `create_dirs`. `create_dir` of anything that exists is
ALREADY_EXISTS. Writing, `rename` and `copy` replace a file.

- `exists` and `is_directory` answer True or False, and raise only when they cannot find out.
- A short read is OUT_OF_RANGE, and the error's `bytes_read` says how much came. A full disk is
  RESOURCE_EXHAUSTED.
- `copy` works between filesystems and `rename` does not. Neither takes a directory.
- `glob` knows `*`, `?`, `[…]`, `[^…]` and the backslash. None of them matches `/`.
- `join`, `dirname` and `basename` keep a URI's scheme.
- Only regular files are read: not pipes, not devices, and not those under `/proc`, which hide their size.

In the metrics, an operation has the name of its function or method. `read_into` is a `read`, and an atomic write
is `open_atomic`, `append`, `sync` and `commit`. A file is measured in the context that opened it. A copy within
one filesystem adds no transferred bytes.
"""

from .. import missing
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


missing.explain_in(__name__)
