"""The short account with which a job that did not succeed ends."""

from collections.abc import Iterator, Sequence

from .attempts import Reading
from .outcome import EXIT_CODE, OOM_KILL, Outcome, State

_VERBS = {State.FAILED: "failed", State.KILLED: "was killed", State.INTERRUPTED: "was interrupted"}
_CAUSES = {
    OOM_KILL: "out of memory: the kernel killed a process",
    EXIT_CODE: "it exited with an error status",
}


def account(
    outcome: Outcome, seconds: float, restarts: int, peak_memory: int, readings: Sequence[Reading]
) -> Iterator[str]:
    yield f"the job {_VERBS[outcome.state]} after {seconds:,.1f} s, with exit status {outcome.exit_code}"
    if outcome.state is State.INTERRUPTED:
        return
    rows = [("cause", _CAUSES.get(outcome.cause, outcome.cause))]
    if outcome.rank is not None:
        rows.append(("rank", f"{outcome.rank} failed first"))
    if restarts:
        rows.append(("restarts", str(restarts)))
    rows.append(("peak memory", f"{peak_memory / 1e6:,.0f} MB in the largest process"))
    for steps, loss, step_time in readings:
        shown_loss = "" if loss is None else f"loss {loss:.4g}, "
        rows.append((f"step {steps:,}", f"{shown_loss}{step_time * 1e3:,.2f} ms a step"))
    for name, value in rows:
        yield f"  {name:<12} {value}"
