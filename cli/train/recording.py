"""The record and the verdict of `tapewatch train`, which trains in the process that records it."""

from contextlib import ExitStack
from pathlib import Path

from ...jobs.outcome import Outcome
from ...jobs.record.recorder import Recorder
from ...jobs.report.conclusion import conclude
from ...monitoring import CollectionRegistry
from ...monitoring.processes.protocol import frames_of
from ...monitoring.runs import restarts
from ...monitoring.runs.timeline import marks_of
from ..terminal import say
from .ranks import Rank


class Recording:
    """Only the first rank records, and it sees only itself."""

    def __init__(self, folder: Path | None, name: str | None, rank: Rank, stack: ExitStack) -> None:
        self._recorder = None
        # `tapewatch run` gives a verdict of its own.
        if not rank.label and (folder is not None or not restarts.is_supervised()):
            registry = CollectionRegistry.default()
            self._recorder = Recorder(registry, lambda _, model: marks_of(model, registry), folder, say)
            stack.callback(self._recorder.close)
            self._recorder.start(["tapewatch train"], name)

    def end(self, outcome: Outcome, error: BaseException | None) -> None:
        if self._recorder is not None:
            self._recorder.end(outcome, frames_of(error) if error else ())
            conclude(self._recorder, _say_each)


def _say_each(*lines: str) -> None:
    for line in lines:
        say(line)
