"""Every number on which an alert depends."""

import math
from dataclasses import dataclass, fields, replace
from typing import Self


@dataclass(frozen=True)
class Thresholds:
    """Times are in seconds."""

    window: int = 300
    """Rates and means are taken over this long. It should hold four scrapes or more."""
    sustained: int = 600
    """How long a trend must last. It exceeds `window`, so that one spike cannot fire an alert."""
    error_window: int = 600
    """An error keeps its alert firing for this long, even if the process has died of it."""
    longest_outage: int = 1800
    """After a longer gap in scraping, a process's old errors count as new."""
    stall: int = 600
    """A run is stalled after this long without a completed step."""
    slow_factor: float = 2
    """Steps are slow at this many times the run's mean…"""
    slow_floor: float = 0.1
    """…if they also take this long. Shorter ones vary that much with the machine's load."""
    input_share: float = 0.5
    """A run is input-bound when it waits for data for this share of its time."""
    straggler_share: float = 0.25
    """A rank straggles when its peers wait for this much more of their time than it does."""
    memory_growth: int = 16 * 2**20
    """Bytes by which the low point of tensor memory may rise from one window to the next."""
    retraces: int = 10
    """Traces of one function in a window, other than its first."""
    traces: int = 100
    """The same with first calls, of which a sweep over many models has a few."""
    runbook: str = "docs/runbook.md"
    """Where the alerts' links lead."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str) and not 0 < value < math.inf:
                raise ValueError(f"{name} must be a finite number above 0, got {value}")
        if self.sustained <= self.window:
            raise ValueError(f"sustained ({self.sustained}) must be longer than window ({self.window})")
        if self.input_share >= 1:
            raise ValueError(f"input_share must be below 1, got {self.input_share}")
        if self.straggler_share >= 1:
            raise ValueError(f"straggler_share must be below 1, got {self.straggler_share}")
        if "{{" in self.runbook:
            raise ValueError("runbook may not hold '{{', which Prometheus would run as a template")

    def changed(self, settings: list[str]) -> Self:
        """With each of `settings`, such as `stall=120`, applied."""
        kinds = {field.name: field.type for field in fields(self)}
        changes = {}
        for setting in settings:
            name, _, text = setting.partition("=")
            kind = kinds.get(name)
            if not callable(kind):
                raise ValueError(f"{name!r} is none of {', '.join(kinds)}")
            try:
                changes[name] = kind(text)
            except ValueError:
                raise ValueError(
                    f"{name} must be a {'whole ' if kind is int else ''}number, got {text!r}"
                ) from None
        return replace(self, **changes)
