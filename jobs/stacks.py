"""Takes the Python stacks of a job's processes, and groups those that are alike."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..monitoring.processes import protocol, sender
from ..monitoring.processes.receiver import Process

_PATIENCE = 3.0
_FRAMES_OF_WORKERS, _FRAMES_OF_OTHER_THREADS = 8, 3
"""The outer frames only tell how these were started, and would push the ranks' stacks off the screen."""
_FRAME = re.compile(r'^  (File ".*", line \S+ in .*)$', re.MULTILINE)
_OUR_THREAD = re.compile(r'processes/sender\.py", line \S+ in _run$')

Frames = tuple[str, ...]
"""Outermost first, as in a traceback."""


class Stacks(NamedTuple):
    process: Process
    main: Frames
    others: list[Frames]
    unresponsive: bool


def take(folder: str, processes: Sequence[Process]) -> list[Stacks]:
    """Each process is asked first, since reading the frames of a thread that is running can crash it.

    One that does not answer has a thread that holds the GIL, so its frames stand still, and a signal is safe.
    """
    files = {process.pid: Path(protocol.stacks_path(folder, process.pid)) for process in processes}
    for file in files.values():
        with suppress(OSError):
            os.truncate(file, 0)
    silent = sender.ask(folder, files, protocol.STACKS, _PATIENCE)
    for process in processes:
        if process.pid in silent:
            _signal(process)
    deadline = time.monotonic() + _PATIENCE
    texts = {pid: _read(file) for pid, file in files.items()}
    # The only sign that the signal's handler has finished is that its file has stopped growing.
    while silent and time.monotonic() < deadline:
        time.sleep(0.2)
        earlier, texts = texts, texts | {pid: _read(files[pid]) for pid in silent}
        if texts == earlier and all(texts[pid] for pid in silent):
            break
    return [Stacks(each, *_parse(texts[each.pid]), each.pid in silent) for each in processes]


def of_the_crash(folder: str, pid: int | None) -> list[str]:
    """The frames of the exception that ended this process, if one did."""
    return [] if pid is None else _read(Path(protocol.traceback_path(folder, pid))).splitlines()


def _signal(process: Process) -> None:
    """Aims at our reporting thread, which Linux honours. In the program's thread it would cut a sleep short."""
    is_ours = os.path.exists(f"/proc/{process.pid}/task/{process.thread}")
    with suppress(OSError):
        os.kill(process.thread if is_ours else process.pid, protocol.STACK_SIGNAL)


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _parse(text: str) -> tuple[Frames, list[Frames]]:
    """faulthandler lists the newest thread first, and in each the innermost frame first."""
    threads = [tuple(reversed(_FRAME.findall(block))) for block in text.split("\n\n")]
    threads = [frames for frames in threads if frames and not _OUR_THREAD.search(frames[0])]
    return (threads[-1], threads[:-1]) if threads else ((), [])


def describe(taken: Iterable[Stacks]) -> Iterator[str]:
    """The ranks come first, and of those the smallest group, which is most likely the one that is at fault."""
    groups = defaultdict(list)
    for stacks in taken:
        process = stacks.process
        groups[process.worker, process.rank is None, stacks.unresponsive, stacks.main].append(stacks)
    for key, members in sorted(groups.items(), key=lambda item: (item[0][:2], len(item[1]), not item[0][2])):
        worker, _, unresponsive, main = key
        main = main[-_FRAMES_OF_WORKERS:] if worker else main
        note = " (not answering: it holds the GIL, or is stopped)" if unresponsive else ""
        yield f"{_names([each.process for each in members])}{note}:"
        yield from (f"    {frame}" for frame in main or ["no Python stack"])
        for frames in dict.fromkeys(frames for each in members for frames in each.others):
            yield "  another thread:"
            yield from (f"    {frame}" for frame in frames[-_FRAMES_OF_OTHER_THREADS:])


def _names(processes: Sequence[Process]) -> str:
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    named = f"rank{'s' * (len(ranks) > 1)} {_spans(ranks)}"
    several = len(processes) > 1
    if processes[0].worker:
        named = f"{len(processes)} worker{'s' * several}" + f" of {named}" * bool(ranks)
    elif not ranks:
        named = f"{len(processes)} processes" if several else "process"
    return named if several else f"{named}, pid {processes[0].pid}"


def _spans(numbers: Sequence[int]) -> str:
    """Such as `0-2, 5`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
