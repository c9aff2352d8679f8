"""Records the checkpoints that other frameworks save, in the metrics of the runtime's own."""

import errno
import os
import time
from pathlib import Path

from .. import catalogue
from ..registry import CollectionRegistry

_CODES = {
    errno.ENOENT: "NOT_FOUND",
    errno.EACCES: "PERMISSION_DENIED",
    errno.EROFS: "PERMISSION_DENIED",
    errno.ENOSPC: "RESOURCE_EXHAUSTED",
    errno.EDQUOT: "RESOURCE_EXHAUSTED",
}


def record_save(
    registry: CollectionRegistry, seconds: float, path: object, error: BaseException | None
) -> None:
    catalogue.CHECKPOINT_DURATION.on(registry).get_cell("save").add(seconds)
    if error is None:
        catalogue.CHECKPOINT_LAST_SUCCESS.on(registry).get_cell("save").set(time.time())
        if size := _size(path):
            catalogue.CHECKPOINT_SIZE.on(registry).get_cell("save").set(size)
    elif isinstance(error, Exception):  # Ctrl-C is no failure of the save.
        code = _CODES.get(getattr(error, "errno", 0), "UNKNOWN")
        catalogue.CHECKPOINT_ERRORS.on(registry).get_cell("save", code).increase_by(1)


def _size(path: object) -> int:
    """0 where it cannot be told: for a URL, an open file, or files that another rank is moving."""
    if not isinstance(path, (str, os.PathLike)):
        return 0
    try:
        files = Path(path).iterdir() if os.path.isdir(path) else [Path(path)]
        return sum(file.stat().st_size for file in files if file.is_file())
    except OSError:
        return 0
