"""Whether the kernel has killed a process of our cgroup for lack of memory."""

import math
import re
import time
from contextlib import suppress
from pathlib import Path

_RECENT = 120.0
"""A launcher can take a minute to end the other ranks. An older kill was not what ended the job."""


class OomKills:
    def __init__(self, root: Path = Path("/")) -> None:
        self._file = next((file for file in _candidates(root) if _count(file) is not None), None)
        self._count, self._last_rise = self._file and _count(self._file), -math.inf

    def happened_lately(self) -> bool:
        """Call it every few seconds, which is how it knows when the count rose."""
        count = self._file and _count(self._file)
        if count is not None and count != self._count:
            self._count, self._last_rise = count, time.monotonic()
        return time.monotonic() - self._last_rise < _RECENT


def _candidates(root: Path) -> list[Path]:
    """The nearest cgroup comes first. A container may see its own as the root, whatever its path is said to be."""
    files = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            if "memory" in controllers.split(","):
                files += [Path("memory", each, "memory.oom_control") for each in (group, *group.parents)]
            elif not controllers:
                files += [each / "memory.events" for each in (group, *group.parents)]
    return [root / "sys/fs/cgroup" / file for file in files]


def _count(file: Path) -> int | None:
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)$", file.read_text(), re.MULTILINE):
            return int(found[1])
    return None
