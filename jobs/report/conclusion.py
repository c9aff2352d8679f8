"""What follows the end of a run: the verdict on the terminal, and the report beside the record."""

from collections.abc import Callable
from pathlib import Path

from ...monitoring.thresholds import Thresholds
from ..record.folder import REPORT_NAME, SUMMARY_NAME, replace
from ..record.recorder import Recorder
from .summary import Summary, as_json, in_brief, summarize
from .training import Training


def conclude(recorder: Recorder, say: Callable[..., None]) -> None:
    """Never raises, so that the job keeps its exit status."""
    with recorder.guarded("report"):
        training = Training(recorder.record())
        summary = summarize(training, Thresholds())
        if training.steps:  # Of any other job, its ending says all that is known.
            say(*in_brief(summary))
        if recorder.folder is not None and recorder.is_written:
            say(f"report: {write(recorder.folder, training, summary)}")


def write(folder: Path, training: Training, summary: Summary) -> Path:
    replace(folder / SUMMARY_NAME, [as_json(summary).encode(), b"\n"])
    from .page import render  # Its libraries take longer to import than all of the supervisor.

    replace(folder / REPORT_NAME, [render(training, summary).encode()])
    return folder / REPORT_NAME
