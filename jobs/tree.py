"""The job's processes as the kernel knows them: starting the first, finding the others, and ending them all."""

import ctypes
import errno
import os
import resource
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_TO_END_BY_ITSELF, _TO_END_WHEN_ASKED, _TO_DIE = 1.0, 5.0, 5.0


class Tree:
    """Starts the command, or raises OSError. `outsider` is a child of the supervisor that is no part of the job."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], outsider: int) -> None:
        if sys.platform == "linux":
            # Orphans then become our children rather than init's, and so stay in sight.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self._us = psutil.Process()
        # A shell that ends in `exec tapewatch run` hands its own background jobs over to us.
        self._outsiders = {outsider, *(child.pid for child in self._us.children())}
        self.root = _spawn(list(command), environment)
        self.peak_memory = 0
        """The most bytes that any one process, of those that have been reaped, had resident."""
        self._seen: list[psutil.Process] = []
        # Each process of the job takes a descriptor here. The job itself has the limit that it was given.
        with suppress(ValueError, OSError):
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    def reap(self) -> dict[int, int]:
        """The children that have ended, each with its exit code or minus its signal."""
        ended = {}
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                if pid not in self._outsiders:
                    ended[pid] = os.waitstatus_to_exitcode(status)
                    unit = 1 if sys.platform == "darwin" else 1024
                    self.peak_memory = max(self.peak_memory, usage.ru_maxrss * unit)
        return ended

    def members(self) -> dict[psutil.Process, int]:
        """The live processes, parents first, each with its parent's pid."""
        found, outsiders = {}, set(self._outsiders)
        # Where orphans go to init, only having seen them before can find them.
        lost = [] if sys.platform == "linux" else [each for each in self._seen if each.is_running()]
        for process in (*self._us.children(recursive=True), *lost):
            with suppress(psutil.Error), process.oneshot():
                if process.pid in outsiders or process.ppid() in outsiders:
                    outsiders.add(process.pid)
                elif process.status() != psutil.STATUS_ZOMBIE:
                    found[process] = process.ppid()
        self._seen = list(found)
        return found

    def end(self, meanwhile: Callable[[float], object]) -> int:
        """Ends what the job left running, and gives how many processes that was. `meanwhile(seconds)` waits."""
        ended: set[psutil.Process] = set()
        stages = (0, _TO_END_BY_ITSELF), (signal.SIGTERM, _TO_END_WHEN_ASKED), (signal.SIGKILL, _TO_DIE)
        for number, patience in stages:
            deadline, told = time.monotonic() + patience, set[psutil.Process]()
            while left := self.members().keys():
                if time.monotonic() > deadline:
                    break
                for process in left - told if number else ():
                    with suppress(psutil.Error):
                        process.send_signal(number)
                    told.add(process)
                meanwhile(0.02)
            ended |= told
            if not left:
                break
        return len(ended)


def _spawn(command: list[str], environment: Mapping[str, str]) -> int:
    # Python ignores these two, which a program that it starts must not inherit.
    defaults = signal.SIGPIPE, signal.SIGXFSZ
    try:
        return os.posix_spawnp(command[0], command, environment, setsigdef=defaults)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A shell runs a script that has no #! line itself, and so do env and nohup.
    script = shutil.which(command[0]) or command[0]
    return os.posix_spawn("/bin/sh", ["sh", script, *command[1:]], environment, setsigdef=defaults)
