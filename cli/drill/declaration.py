"""What a drill is made of."""

import importlib.util
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...grafana.promql import Metric
from ...grafana.thresholds import Thresholds
from ...monitoring import CollectionRegistry
from ..scrape import Page

if TYPE_CHECKING:
    from .run import Run

Script = Callable[["Run"], None]

# Only times are shortened, and with them the limits that are an amount for each window. They stay long enough
# that a busy machine, which can hold a process up for seconds, fires nothing.
SHORT = Thresholds(
    window=8,
    sustained=10,
    error_window=30,
    scrape_gap=15,
    longest_outage=120,
    stall=20,
    unresponsive=20,
    memory_growth=4 * 2**20,
    resident_growth=8 * 2**20,
)


@dataclass(frozen=True)
class Sign:
    """What a fault does to a metric."""

    metric: Metric
    seen: Callable[[Page, Page], str | None]
    """From the pages before the fault and now: what happened, or None if it has not yet."""


@dataclass(frozen=True)
class Drill:
    name: str
    fault: str
    script: Script
    signs: Sequence[Sign]
    """Each must show on one target at least."""
    alert: str | None = None
    silent: bool = False
    """No alert at all may fire."""
    targets: int = 1
    """How many processes run the script, each with an endpoint of its own."""
    launcher: Sequence[str] = ()
    """The start of a command that starts them all, such as `mpiexec -n 2`. Without one they start singly."""
    needs: Sequence[str] = ()
    """Optional modules without which the drill is skipped."""
    prepare: Script | None = None
    """What happens before Prometheus first sees the run."""
    supervised: bool = False
    """The script runs under `tapewatch run`, which serves its metrics."""
    flags: Sequence[str] = ()
    """Further flags for `tapewatch run`."""
    vanishes: bool = False
    """The fault ends every process of the drill."""

    def missing(self) -> list[str]:
        modules = [module for module in self.needs if importlib.util.find_spec(module) is None]
        return modules + [program for program in self.launcher[:1] if shutil.which(program) is None]


class Drills(dict[str, Drill]):
    """A module's drills, by name."""

    def declare(self, fault: str, *signs: Sign, **options: Any) -> Callable[[Script], Script]:
        """Decorates a script, after which the drill is named. `options` are the other fields of Drill."""

        def add(script: Script) -> Script:
            name = script.__name__.replace("_", "-")
            self[name] = Drill(name, fault, script, signs, **options)
            return script

        return add


def rises(metric: Metric, by: float = 1, **labels: str) -> Sign:
    def seen(before: Page, now: Page) -> str | None:
        old, new = before.total(metric, **labels), now.total(metric, **labels)
        return f"{old:,.0f} to {new:,.0f}" if new - old >= by else None

    return Sign(metric, seen)


def falls(metric: Metric) -> Sign:
    def seen(before: Page, now: Page) -> str | None:
        old, new = before.total(metric), now.total(metric)
        return f"{old:g} to {new:g}" if new < old else None

    return Sign(metric, seen)


def not_finite(metric: Metric) -> Sign:
    def seen(before: Page, now: Page) -> str | None:
        old, new = before.total(metric), now.total(metric)
        return f"{old:.3g} to {new}" if math.isfinite(old) and not math.isfinite(new) else None

    return Sign(metric, seen)


def older_than(moment: Metric, seconds: float) -> Sign:
    def seen(before: Page, now: Page) -> str | None:
        ages = [time.time() - sample.value for sample in now.of(moment)]
        return f"{max(ages):.0f} s ago" if max(ages, default=0) > seconds else None

    return Sign(moment, seen)


def slower_than(sampler: Metric, seconds: float, samples: int = 3) -> Sign:
    """Several samples above a bucket's limit, since a busy machine can hold up one."""

    def slow(page: Page) -> float:
        return page.total(sampler, "_count") - page.total(sampler, "_bucket", le=str(seconds))

    def seen(before: Page, now: Page) -> str | None:
        count = slow(now) - slow(before)
        return f"{count:.0f} over {seconds:g} s" if count >= samples else None

    if seconds not in sampler.on(CollectionRegistry()).descriptor.bucket_limits:
        raise ValueError(f"{seconds} is no bucket limit of {sampler.name}")
    return Sign(sampler, seen)
