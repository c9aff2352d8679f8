"""What a page says of the job as a whole, and of each of its ranks."""

import math
from typing import NamedTuple

from ...grafana.thresholds import Thresholds
from ...monitoring import catalogue as c
from ..scrape import Page
from .history import by

_SILENT_AFTER = 15
"""Seconds. A process sends a heartbeat at least every five, and the viewer's clock may be a little off."""


class Rank(NamedTuple):
    name: str
    steps: float | None
    loss: float | None
    cores: float | None
    memory: float | None
    trouble: str


def ending(page: Page) -> tuple[str, str]:
    """The job's state, and how it ended. Both are empty for a process that reports no state."""
    state = next((each.labels.get("state", "") for each in page.of(c.RUN_STATE) if each.value), "")
    facts = [each.labels.get("value", "") for each in page.of(c.RUN_CAUSE)]
    facts += [f"exit code {each.value:g}" for each in page.of(c.RUN_EXIT_CODE) if each.value]
    facts += [f"rank {each.value:g} first" for each in page.of(c.RUN_FIRST_FAILED_RANK)]
    facts += [f"{each.value:g} restart(s)" for each in page.of(c.RUN_RESTARTS) if each.value]
    return state, ", ".join(filter(None, facts))


def troubles(page: Page, now: float) -> dict[str, str]:
    """Who is stalled or silent, by rank. A process that is no rank has the empty name."""
    since = {
        (each.labels.get("rank", ""), each.labels.get("model")): now - each.value
        for each in page.of(c.TRAIN_LAST_PROGRESS)
    }
    running = [
        (each.labels.get("rank", ""), each.labels.get("model"))
        for each in page.of(c.TRAIN_RUNNING)
        if each.value
    ]
    waits = {key: since[key] for key in running if key in since}
    is_paused = any(page.total(c.TRAIN_PHASE, phase=phase) for phase in ("evaluation", "checkpoint"))
    limit = math.inf if is_paused else Thresholds().stall
    if page.total(c.RUN_STALLED):  # The page does not give --stall, so the longest wait stands in for it.
        limit = max(waits.values(), default=0) / 2
    found = {rank: f"stalled: no step for {wait:,.0f} s" for (rank, _), wait in waits.items() if wait > limit}
    for each in page.of(c.PROCESS_HEARTBEAT):
        if (silence := now - each.value) > _SILENT_AFTER:
            found[each.labels.get("rank", "")] = f"stalled: no heartbeat for {silence:,.0f} s"
    return found


def ranks(old: Page, new: Page, now: float) -> list[Rank]:
    """Those in trouble first, and then in the order of their numbers."""
    # Of several models, the one that has taken most steps stands for the ranks, as in the report.
    models = by(new, c.TRAIN_STEPS, "model")
    model = max(sorted(models), key=models.__getitem__, default="")
    steps, losses = by(new, c.TRAIN_STEPS, "rank", model=model), by(new, c.TRAIN_LOSS, "rank", model=model)
    memory, trouble = by(new, c.PROCESS_RESIDENT_MEMORY, "rank"), troubles(new, now)
    before, elapsed = by(old, c.PROCESS_CPU_TIME, "rank"), new.taken - old.taken
    cores = {
        name: (seconds - before[name]) / elapsed
        for name, seconds in by(new, c.PROCESS_CPU_TIME, "rank").items()
        if name in before and elapsed > 0
    }
    names = sorted(
        {*by(new, c.TRAIN_STEPS, "rank"), *memory} - {""},
        key=lambda name: (name not in trouble, len(name), name),
    )
    return [
        Rank(
            name, steps.get(name), losses.get(name), cores.get(name), memory.get(name), trouble.get(name, "")
        )
        for name in names
    ]
