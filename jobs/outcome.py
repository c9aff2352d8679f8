"""How a job ended, and the metrics that say so."""

import signal
import time
from dataclasses import dataclass
from enum import StrEnum

from ..monitoring import CollectionRegistry, catalogue

EXIT_CODE, OOM_KILL = "exit_code", "oom_kill"


class State(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    KILLED = "killed"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Outcome:
    state: State
    exit_code: int
    cause: str = ""
    rank: int | None = None


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def stopped_by(number: int, exit_code: int) -> Outcome:
    """Ctrl-C is the user's own doing. SIGTERM and SIGHUP cut a job short, unless it takes them as a clean end."""
    deliberate = number == signal.SIGINT or exit_code == 0
    return Outcome(State.INTERRUPTED if deliberate else State.KILLED, exit_code, signal_name(number))


def ended_by(error: BaseException) -> Outcome:
    """The outcome of a process that does not catch this error."""
    if not isinstance(error, SystemExit):
        return Outcome(State.FAILED, 1, type(error).__name__)
    status = error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    return Outcome(State.FAILED, status, EXIT_CODE) if status else Outcome(State.SUCCEEDED, 0)


class RunMetrics:
    """Says that the job is running from when it is made."""

    def __init__(self, registry: CollectionRegistry | None = None) -> None:
        self._registry = registry
        catalogue.RUN_START.on(registry).get_cell().set(time.time())
        self._show(State.RUNNING)

    def end(self, outcome: Outcome) -> None:
        registry = self._registry
        catalogue.RUN_END.on(registry).get_cell().set(time.time())
        catalogue.RUN_EXIT_CODE.on(registry).get_cell().set(outcome.exit_code)
        if outcome.cause:
            catalogue.RUN_CAUSE.on(registry).get_cell().set(outcome.cause)
        if outcome.rank is not None:
            catalogue.RUN_FIRST_FAILED_RANK.on(registry).get_cell().set(outcome.rank)
        self._show(outcome.state)

    def _show(self, current: State) -> None:
        for state in State:
            catalogue.RUN_STATE.on(self._registry).get_cell(state.value).set(state is current)
