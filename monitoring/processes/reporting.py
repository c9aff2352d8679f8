"""Has a process and its descendants report to a receiver, from their start until however they end."""

import atexit
import functools
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from ..ending import OPEN_RUNS
from ..registry import CollectionRegistry
from . import protocol
from .imports import after_import
from .sender import Sender, ask

_WAIT_BEFORE_TERMINATING = 1.0


class Destination(NamedTuple):
    folder: str
    registry: CollectionRegistry
    rank: Callable[[], int | None] = lambda: None


_destination: Destination | None = None
_sender: Sender | None = None
_parents_runs: set[int] = set()


def start(folder: str, rank: Callable[[], int | None] = lambda: None) -> bool:
    """Reports from this process, and says whether it does. Under two receivers, the inner one comes first."""
    if _destination is not None:
        return False
    direct_children(Destination(folder, CollectionRegistry.default(), rank))
    # How multiprocessing starts a worker, its fork server and its resource tracker.
    _connect(helper=any(word.startswith("from multiprocessing.") for word in sys.orig_argv), forked=False)
    return _sender is not None


def direct_children(destination: Destination | None) -> Destination | None:
    """Says where processes that are forked from now on report, and gives where they did before."""
    global _destination
    _install_hooks()
    earlier, _destination = _destination, destination
    return earlier


def _connect(helper: bool, forked: bool) -> None:
    global _sender
    _sender = None
    if _destination is not None:
        with suppress(OSError, RuntimeError):  # The receiver has gone, or no file or thread is left.
            _sender = Sender(*_destination, helper=helper, forked=forked)
            _watch_the_ending()
            # From 3.12, Python would warn of the sender's thread at each fork. A child uses none of its state.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def _after_fork() -> None:
    global _parents_runs
    if _sender is not None:
        _sender.close()
    _parents_runs = set(map(id, OPEN_RUNS))
    _connect(helper=True, forked=True)


def _finish() -> None:
    if _sender is not None and _sender.pid == os.getpid():
        for run in list(OPEN_RUNS):
            if id(run) not in _parents_runs:
                with suppress(Exception):
                    run.close()
        _sender.finish()


@functools.cache
def _install_hooks() -> None:
    os.register_at_fork(after_in_child=_after_fork)
    after_import("multiprocessing.popen_fork", _flush_before_terminating)


@functools.cache
def _watch_the_ending() -> None:
    exit_now, waitpid = os._exit, os.waitpid

    @functools.wraps(exit_now)
    def finish_and_exit(status: int) -> NoReturn:
        """Forked workers end here, which skips atexit."""
        try:
            _finish()
        finally:
            exit_now(status)

    @functools.wraps(waitpid)
    def wait_and_note(pid: int, options: int, /) -> tuple[int, int]:
        """Only its parent learns how a process ended, and a rank's parent is the launcher."""
        try:
            pid, status = waitpid(pid, options)
        except BaseException as error:
            _drop_our_frame(error)
            raise
        if _sender is not None and pid and status and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            _sender.reaped.append((pid, os.waitstatus_to_exitcode(status)))
        return pid, status

    atexit.register(_finish)
    os._exit, os.waitpid = finish_and_exit, wait_and_note
    os.execv, os.execve = _flushing_first(os.execv), _flushing_first(os.execve)
    after_import("multiprocessing.process", _note_exceptions)


def _flushing_first(execute: Callable[..., NoReturn]) -> Any:
    """An exec skips atexit too. It ends no run, because it may fail and let the program go on."""

    @functools.wraps(execute)
    def flush_and_execute(*arguments: Any, **options: Any) -> NoReturn:
        if _sender is not None and _sender.pid == os.getpid():
            _sender.flush()
        try:
            execute(*arguments, **options)
        except BaseException as error:
            _drop_our_frame(error)
            raise

    return flush_and_execute


def _note_exceptions(module: Any) -> None:
    """multiprocessing catches what a process raises, so the interpreter never sees it."""
    run = module.BaseProcess.run

    @functools.wraps(run)
    def run_and_note(process: object) -> None:
        try:
            run(process)
        except BaseException as error:
            if _sender is not None:
                # torch.multiprocessing.spawn catches the exception too, and exits while it handles it.
                _sender.exception = error.__context__ if isinstance(error, SystemExit) else error
            _drop_our_frame(error)
            raise

    module.BaseProcess.run = run_and_note


def _flush_before_terminating(module: Any) -> None:
    """Leaving the block of `with Pool()` terminates workers that have only just finished their tasks."""
    terminate = module.Popen.terminate

    @functools.wraps(terminate)
    def flush_and_terminate(child: Any) -> None:
        if _destination is not None and child.returncode is None:
            with suppress(OSError):
                ask(_destination.folder, [child.pid], protocol.FLUSH, _WAIT_BEFORE_TERMINATING)
        terminate(child)

    module.Popen.terminate = flush_and_terminate


def _drop_our_frame(error: BaseException) -> None:
    """So that the program prints the traceback that it would print unwatched."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
