"""Every number on which an alert, or the verdict on a run, depends."""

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
    scrape_gap: int = 180
    """Alerts hold through failed scrapes for this long. A run that is silent for longer has vanished."""
    longest_outage: int = 1800
    """After a longer gap in scraping, a process's old errors count as new."""
    stall: int = 600
    """A run is stalled after this long without a completed step."""
    longest_pause: int = 7200
    """An evaluation or a checkpoint is no stall until it has lasted this long."""
    unresponsive: int = 120
    """A process is unresponsive after this long without a heartbeat. It exceeds any interval of pushing."""
    slow_factor: float = 2
    """Steps are slow at this many times the lowest that the run's mean has been…"""
    slow_floor: float = 0.1
    """…if they also take this long. Shorter ones vary that much with the machine's load."""
    loss_factor: float = 2
    """A loss has diverged when it stays above this many times its lowest mean over a window…"""
    loss_floor: float = 0.1
    """…and this far above it. Near 0, a loss doubles without meaning anything."""
    gradient_spread: float = 100_000_000
    """A layer's gradients vanish when their norm stays this many times below the largest of its model's…"""
    gradient_factor: float = 1000
    """…and explode when it stays this many times above its own weights' norm, and above that of most layers."""
    input_share: float = 0.5
    """A run is input-bound when it waits for data for this share of its time."""
    straggler_share: float = 0.25
    """A rank straggles when its peers wait for this much more of their time than it does."""
    memory_growth: int = 16 * 2**20
    """Bytes by which the low point of tensor memory may rise from one window to the next."""
    resident_growth: int = 64 * 2**20
    """The same for the resident memory of a rank."""
    gpu_idle_share: float = 0.1
    """A GPU is idle when it runs kernels for less than this share of its time."""
    throttled_share: float = 0.25
    """A GPU is throttled when heat or its power supply slow it for this share of its time."""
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
        for name, value in vars(self).items():
            if name.endswith("_share") and value >= 1:
                raise ValueError(f"{name} must be below 1, got {value}")
        if self.loss_factor <= 1:
            raise ValueError(f"loss_factor must be above 1, got {self.loss_factor}")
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
