"""Says what most needs attention in a run, by the alerts' thresholds.

An alert watches windows of minutes. A run that is too short for those is judged on parts of its own length.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from ...monitoring.layers import NONE
from ...monitoring.phase_names import WORK
from ...monitoring.thresholds import Thresholds
from ..outcome import EXIT_CODE, OOM_KILL, State
from .tables import layer_name, layers, ops
from .training import Training, split
from .units import duration, number, ratio, share, size

# No alert watches these two shares.
_COMPILE_SHARE, _CHECKPOINT_SHARE = 0.5, 0.25
_LEAST_COMPILE_SECONDS = 1.0
"""A few traces that take less, as those that save a model do, are not worth a verdict however short the run."""
_FEWEST_WINDOWS, _FEWEST_LOSSES = 4, 3
"""A run is divided into at least this many windows, and a window needs this many losses."""


class Finding(NamedTuple):
    verdict: str
    evidence: list[str]
    advice: list[str]


def findings(training: Training, limits: Thresholds) -> list[Finding]:
    """All that hold, the gravest first. There are none for a job that neither failed nor took a step."""
    found = list(_failed(training))
    if training.steps:
        for check in _diverged, _input_bound, _straggler, _compile_bound, _checkpoint_bound, _memory_growth:
            found.extend(check(training, limits))
        return found or [_compute_bound(training)]
    return found


def _failed(training: Training) -> Iterator[Finding]:
    record, ending = training.record, training.record.ending
    when = f"after {training.steps:,} step{'s' * (training.steps != 1)}"
    if ending is None:
        if not record.is_open:
            yield Finding(
                "failed",
                [f"The record stops {when} and {duration(training.last.time)}, without an ending."],
                [
                    "See the system's log. Unless the run is still going on another host, tapewatch itself was "
                    "killed, the host went down or the disk filled."
                ],
            )
        return
    if ending.state not in (State.FAILED, State.KILLED):
        return
    verb = "failed" if ending.state == State.FAILED else "was killed"
    cause = {EXIT_CODE: "", OOM_KILL: " by the kernel, for want of memory,"}.get(
        ending.cause, f" ({ending.cause})"
    )
    evidence = [f"The job {verb}{cause} {when}, with exit status {ending.exit_code}."]
    if ending.rank is not None:
        evidence.append(f"Rank {ending.rank} failed first.")
    own = [frame for frame in ending.traceback if "-packages/" not in frame] or ending.traceback
    evidence += [f"It was raised in {frame.removeprefix('File ')}." for frame in own[-1:]]
    if ending.cause in (OOM_KILL, "MemoryError", "OutOfMemoryError", "ResourceExhaustedError"):
        advice = "Use a smaller batch or fewer loader workers, and see which layers keep most activations."
    elif ending.cause in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL"):
        advice = (
            "Compiled code crashed. Run the job with PYTHONFAULTHANDLER=1 to see the line that called it."
        )
    elif ending.state == State.KILLED:
        advice = "Find what sent the signal, such as a scheduler's time limit or a preemption."
    else:
        advice = "Read the error's message in the job's output."
    yield Finding("failed", evidence, [advice])


def _diverged(training: Training, limits: Thresholds) -> Iterator[Finding]:
    evidence: list[str] = []
    for rank in training.ranks:
        for name in "loss", "gradient_norm":
            if not math.isfinite(value := training.last.ranks[rank].gauges.get(name, 0)) and not evidence:
                evidence.append(f"The last {name.replace('_', ' ')}{_of(rank)} was {number(value)}.")
    losses = training.losses()
    windows = _windows(training, limits, len(losses) // _FEWEST_LOSSES)
    if evidence:
        lost = [steps for steps, loss in losses if not math.isfinite(loss)]
        evidence += [f"The loss was no longer finite by step {steps:,.0f}." for steps in lost[:1]]
    elif (bad := max(training.whole(rank).totals["nonfinite"] for rank in training.ranks)) and _still_bad(
        training
    ):
        evidence.append(f"A loss or a gradient was not finite {bad:,.0f} time(s), also near the run's end.")
    elif windows > 1:
        parts = [[loss for _, loss in part if math.isfinite(loss)] for part in split(losses, windows)]
        best = min((sum(loss / len(part) for loss in part) for part in parts if part), default=math.inf)
        # Even the last window's lowest loss must be high, so that noise and spikes do not count.
        lately = min(parts[-1], default=-math.inf)
        if lately > best + max((limits.loss_factor - 1) * abs(best), limits.loss_floor):
            evidence.append(
                f"The loss averaged {number(best)} at its best, and ended above {number(lately)}."
            )
    if evidence:
        rows = [row for row in layers(training) if row["gradient_norm"] is not None]
        if broken := [row for row in rows if not math.isfinite(row["gradient_norm"])]:
            evidence.append(f"{len(broken)} of {len(rows)} layers had gradients that were not finite.")
        elif rows:
            row = max(rows, key=lambda row: row["gradient_norm"])
            evidence.append(
                f"The largest gradient norm was {number(row['gradient_norm'])}, in {layer_name(row)}."
            )
        advice = ["Lower the learning rate, or clip the gradients.", "Check the inputs for NaN and outliers."]
        yield Finding("diverged", evidence, advice)


def _still_bad(training: Training) -> bool:
    """A run that skipped a bad step long ago, and went on, has not diverged."""
    earlier = [each for each in training.samples if training.steps_at(each) <= training.steps * 0.75][-1:]
    before, after = (
        sum(rank.totals.get("nonfinite", 0) for sample in samples for rank in sample.ranks.values())
        for samples in (earlier, [training.last])
    )
    return after > before


def _windows(training: Training, limits: Thresholds, most: int) -> int:
    """The number of windows into which to divide the run."""
    return min(max(int(training.last.time / limits.window), _FEWEST_WINDOWS), most)


def _input_bound(training: Training, limits: Thresholds) -> Iterator[Finding]:
    spans = [training.warm(rank).totals for rank in training.ranks]
    waiting, stepping, steps = (
        sum(each[key] for each in spans) for key in ("data_wait", "step_time", "steps")
    )
    if (part := ratio(waiting, waiting + stepping) or 0) > limits.input_share:
        yield Finding(
            "input_bound",
            [
                f"The run waited for data {share(part)} of the time. The limit is {share(limits.input_share)}.",
                f"A step waited {duration(ratio(waiting, steps))} and worked {duration(ratio(stepping, steps))}.",
            ],
            ["Load with more workers, and prefetch.", "Decode the data once, and keep it on a local disk."],
        )


def _straggler(training: Training, limits: Thresholds) -> Iterator[Finding]:
    spans = {rank: training.warm(rank) for rank in training.ranks if rank}
    waits = {rank: min(ratio(span.totals["peer_wait"], span.seconds) or 0, 1) for rank, span in spans.items()}
    if len(waits) > 1:
        slowest = min(waits, key=waits.__getitem__)
        own = waits.pop(slowest)
        if (peers := fmean(waits.values())) - own > limits.straggler_share:
            yield Finding(
                "straggler",
                [
                    f"Rank {slowest} kept its peers waiting {share(peers)} of the time, and waited {share(own)} itself."
                ],
                [
                    f"Compare rank {slowest}'s share of the data, its loader and its device with its peers'.",
                    "Look for work that only one rank does, such as logging.",
                ],
            )


def _compile_bound(training: Training, limits: Thresholds) -> Iterator[Finding]:
    """Over the whole run, since compiling is what a warm-up consists of."""
    span = training.whole(training.lead or "")
    # A loop that reports no phases has its compilations inside its steps, or before the first.
    seconds = max(span.phases["compile"], span.totals["compile_time"])
    count, part = span.totals["compilations"], ratio(seconds, max(span.seconds, seconds)) or 0
    if part > _COMPILE_SHARE and (seconds >= _LEAST_COMPILE_SECONDS or count > limits.retraces):
        advice = "Keep the compiled programs in a cache on disk, or do not compile so short a run."
        if count > limits.retraces:
            advice = (
                "Pad the inputs to a few shapes, pass numbers as tensors, and make each function only once."
            )
        times = f", in {count:,.0f} compilation(s)" if count else ""
        evidence = (
            f"Tracing and compiling took {duration(seconds)}{times}. That is {share(part)} of the training."
        )
        yield Finding("compile_bound", [evidence], [advice])


def _checkpoint_bound(training: Training, limits: Thresholds) -> Iterator[Finding]:
    span = max(map(training.whole, training.ranks), key=lambda span: span.phases["checkpoint"])
    if (part := ratio(span.phases["checkpoint"], span.seconds) or 0) > _CHECKPOINT_SHARE:
        yield Finding(
            "checkpoint_bound",
            [
                f"Checkpoints took {duration(span.phases['checkpoint'])}, which is {share(part)} of the training."
            ],
            ["Save less often.", "Save in the background, or to a faster disk."],
        )


def _memory_growth(training: Training, limits: Thresholds) -> Iterator[Finding]:
    """The low point must rise three times in a row. Data that is loaded once, or a cache that fills, does not."""
    # One sample for each count of steps, or a pause would look like a plateau. The last may follow the exit.
    firsts = {training.steps_at(sample): sample.time for sample in reversed(training.samples)}
    during = {time for steps, time in firsts.items() if steps < training.steps}
    for kind, name, limit in (
        ("tensors", "Tensor memory", limits.memory_growth),
        ("resident", "Resident memory", limits.resident_growth),
    ):
        for rank, series in training.memory(kind).items():
            series = [point for point in series if point[0] in during]
            if (windows := _windows(training, limits, len(series))) < _FEWEST_WINDOWS:
                continue
            parts = split(series, windows)[-_FEWEST_WINDOWS:]
            lows, seconds = (
                [min(size for _, size in part) for part in parts],
                parts[-1][0][0] - parts[0][0][0],
            )
            needed = limit * max(seconds / (len(parts) - 1) / limits.window, 1)
            if all(later - earlier > needed for earlier, later in pairwise(lows)):
                growth = f"rose steadily from {size(lows[0])} to {size(lows[-1])} in {duration(seconds)}"
                advice = (
                    "Look for a list or a cache that keeps each step's tensors. Keep float(loss), not loss."
                )
                yield Finding("memory_growth", [f"{name}{_of(rank)} {growth}."], [advice])
                return


def _compute_bound(training: Training) -> Finding:
    span = training.warm(training.lead or "")
    work = ratio(sum(span.phases[phase] for phase in WORK), span.seconds) or 0
    waiting = ratio(span.phases["data"], span.seconds) or 0
    evidence = [
        f"Steps took {share(work)} of the time, and waiting for data {share(waiting)}. No limit was passed."
    ]
    advice = ["Use a larger batch, a compiled step or a faster device."]
    advice[:0] = _where_to_begin(training)
    for phase, where, remedy in (
        ("evaluation", "in evaluations", "Evaluate less often, or on less data."),
        (
            "other",
            "between steps",
            "See what the loop does between steps, such as logging or unmeasured loading.",
        ),
    ):
        if (part := ratio(span.phases[phase], span.seconds) or 0) > work:
            evidence.append(f"More time than in steps, {share(part)}, passed {where}.")
            advice.insert(0, remedy)
    return Finding("compute_bound", evidence, advice)


def _where_to_begin(training: Training) -> list[str]:
    """The costliest layer or, if more time passes outside any layer than in that, the costliest op."""
    for row in layers(training)[:1]:
        if row["share"] and (row["root"], row["layer"]) != (NONE, NONE):
            return [f"Begin with {layer_name(row)}, which takes {share(row['share'])} of the layers' time."]
    return [
        f"Begin with {row['op']}, which takes {share(row['share'])} of the ops' time."
        for row in ops(training)[:1]
        if row["share"]
    ]


def _of(rank: str) -> str:
    return rank and f" of rank {rank}"
