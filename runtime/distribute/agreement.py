"""How the ranks agree on a failure or a decision. These calls are not ops, so injected faults never hit them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from ..errors import FailedPreconditionError, OpError
from ..execution.context import context, executing_eagerly
from .failure import Failure
from .meters import meters
from .world import World, world

T = TypeVar("T")


@contextmanager
def together(prefer: Callable[[OpError], float] = lambda error: 0) -> Iterator[None]:
    """A block that succeeds on every rank or raises on every rank, after which they are still in step.

    All raise one rank's error, with that rank's number before its message. If several fail, it is the one that
    `prefer` scores highest, and then the lowest rank's. An exception that is no OpError stays as it is on its own
    rank, and is an AbortedError on the others. The block must not catch what a collective raises.
    """
    if not executing_eagerly():
        raise FailedPreconditionError("together() cannot be traced; put it around the function's call")
    job = world()
    if not job.has_peers:
        yield
        return
    job.failures = None
    try:
        yield
        context().executor.wait()
        with meters("barrier").collective("the end of a together() block"):
            pass
    except Exception as error:
        with suppress(Exception):
            context().executor.wait()  # A queued collective comes before the report.
        if job.broken_reason is not None or getattr(error, "_raised_on_all_ranks", False):
            raise
        if job.failures is None:
            job.report(Failure.of(error, job.rank))
        agreed = _agreed(job, error, prefer)
        vars(agreed)["_raised_on_all_ranks"] = True  # For a block around this one.
        if agreed is error:
            raise
        raise agreed from None


def _agreed(job: World, own: Exception, prefer: Callable[[OpError], float]) -> Exception:
    failures, job.failures = job.failures or [], None
    by_rank = {failure.rank: failure for failure in failures}
    is_everywhere = len(failures) == job.size and len({failure.text for failure in failures}) == 1
    if is_everywhere or (job.rank in by_rank and not isinstance(own, OpError)):
        return own
    chosen = max(failures, key=lambda failure: (failure.code is None, prefer(failure.as_error())))
    error = own if chosen.rank == job.rank else chosen.as_error()
    error.args = (f"rank {chosen.rank}: {chosen.text}",)
    return error


def any_rank(purpose: str, vote: bool) -> bool:
    """Whether any rank votes for something, such as to stop."""
    if not world().has_peers:
        return vote
    with meters("barrier").collective(purpose, number=vote) as votes:
        return any(votes)


def from_each_rank(purpose: str, value: T) -> list[T]:
    """Every rank's small, picklable value."""
    if not world().has_peers:
        return [value]
    with meters("barrier").collective(purpose):
        return world().gather(value)
