"""How many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


def thread_count(root: Path = Path("/")) -> int:
    """The cores of the CPU affinity, within the cgroup's quota and the limit that the user has set for BLAS."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu", root):
        quota = _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    chosen = [int(text) for name in _THREAD_VARIABLES if (text := os.environ.get(name, "")).isdecimal()]
    return min(limits + [count for count in chosen if count][:1])


def memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's, within the cgroup's limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _cgroups("memory", root):
        limits += _numbers(group, "memory.max") + _numbers(group, "memory.limit_in_bytes")
    return min(limits)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of the process's groups and of those above them, in either version of cgroups."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                yield from (mount / each for each in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """What these files hold. Nothing if one is missing or sets no limit, which it says by `max` or -1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (group / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []
