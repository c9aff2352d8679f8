"""Assertions on metrics, whose failures show what did happen."""

import inspect
import math
import time
from collections.abc import Callable
from fnmatch import filter as matching
from functools import partial
from typing import Any, NoReturn

from .. import catalogue
from ..builtin import Builtin
from ..runs import timeline
from . import report
from .prometheus_source import ScrapeSource
from .selection import (
    Selection,
    UnknownNameError,
    builtin_behind,
    builtin_descriptors,
    declared,
    find,
    suggest,
)
from .snapshot import Labels, same
from .sources import RegistrySource
from .subjects import Evidence, autograd_position
from .view import LabelMap, MetricsView, Name

_FUNCTION_TRACES = "/tapewatch/function/traces"
_RECOMPILATIONS = (catalogue.TORCH_RECOMPILATIONS, catalogue.JAX_RECOMPILATIONS)
_MOVED_BY_TIME = (
    *timeline.DERIVED,
    *(each for each in catalogue.BUILTINS if each.name.startswith("/tapewatch/gpu/")),
)
# A test that lets a metric move also lets these move, which only tell the same events in more detail.
_DETAILS = {
    "/tapewatch/op/executions": (
        "/tapewatch/op/flops", "/tapewatch/op/bytes", "/tapewatch/layer/", "/tapewatch/kernel/",
        "/tapewatch/tensor/held",
    ),
    "/tapewatch/tensor/live": ("/tapewatch/tensor/held", "/tapewatch/kernel/"),
    "/tapewatch/train/steps": tuple(
        f"/tapewatch/train/{name}" for name in ("tokens", "flops", "step_flops", "current_step", "planned_steps")
    ),
    "/tapewatch/train/accuracy": ("/tapewatch/train/scalar",),
}  # fmt: skip
_MEASURED_WITH = dict.fromkeys(
    (catalogue.OP_FLOPS.name, catalogue.OP_BYTES.name), catalogue.OP_EXECUTIONS.name
)
_MOVED_BY_A_SCRAPE = (
    "tapewatch_export_",
    *(f"process_{name}" for name in ("cpu_seconds", "open_fds", "resident_memory", "virtual_memory")),
)


class MetricsMismatch(AssertionError):
    """An assertion failed, and its message already lists the series that moved."""


class Assertions(MetricsView):
    """The assertions that hold for any metric. `Metrics` adds the budgets of the runtime."""

    _assertions = 0  # How many have been made, by which `wait_for` knows a condition that asserts.

    def __init__(self, source: object = None) -> None:
        super().__init__(source)
        self._autograd_began, self._autograd_ended = autograd_position(), 0

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._autograd_ended = autograd_position()
        super().__exit__(error_type, *details)

    def reset(self) -> None:
        """Watches from now on, as after a warm-up. The metrics themselves are left alone."""
        super().reset()
        self._autograd_began = autograd_position()

    def assert_delta(self, name: Name, expected: object, labels: LabelMap = None, /, **more: object) -> None:
        __tracebackhide__ = True
        actual = self.delta(name, labels, **more)
        self._check(
            _equal(actual, expected), "Wrong change", ("", report.show(expected), report.show(actual))
        )

    def assert_value(self, name: Name, expected: object, labels: LabelMap = None, /, **more: object) -> None:
        __tracebackhide__ = True
        actual = self.value(name, labels, **more)
        self._check(_equal(actual, expected), "Wrong value", ("", report.show(expected), report.show(actual)))

    def assert_samples(
        self,
        name: Name,
        labels: LabelMap = None,
        /,
        *,
        count: object = None,
        sum: object = None,
        **more: object,
    ) -> None:
        """A sampler took `count` samples, or samples that total `sum`, or both."""
        __tracebackhide__ = True
        if count is None and sum is None:
            raise TypeError("assert_samples needs count=, sum= or both")
        samples = self.samples(name, labels, **more)
        parts = [(" count", count, samples.num), (" sum", sum, samples.sum)]
        checks = [part for part in parts if part[1] is not None]
        rows = [(part, report.show(expected), report.show(actual)) for part, expected, actual in checks]
        self._check(all(_equal(actual, expected) for _, expected, actual in checks), "Wrong samples", *rows)

    def assert_quantile(
        self,
        name: Name,
        quantile: float,
        labels: LabelMap = None,
        /,
        *,
        at_least: float = -math.inf,
        at_most: float = math.inf,
        **more: object,
    ) -> None:
        """Passes only if the buckets prove it, so give bounds that are bucket limits."""
        __tracebackhide__ = True
        given = {">=": at_least, "<=": at_most}
        expected = " and ".join(f"{sign} {report.show(x)}" for sign, x in given.items() if not math.isinf(x))
        if not expected:
            raise TypeError("assert_quantile needs at_least=, at_most= or both")
        samples, part = self.samples(name, labels, **more), f" quantile {quantile}"
        if not samples.num:
            self._fail("No quantile", (part, expected, "no samples"))
        low, high = samples.quantile_bounds(quantile)
        disproved = high < at_least or low > at_most or low == at_most < high
        actual = report.show(low) if low == high else f"{report.show(low)} to {report.show(high)}"
        title = "Wrong quantile" if disproved else "The buckets are too coarse to prove this quantile"
        self._check(at_least <= low <= high <= at_most, title, (part, expected, actual))

    def assert_at_most(self, name: Name, budget: float, labels: LabelMap = None, /, **more: object) -> None:
        """The metric's `delta` is within a budget. It fails if nothing was there to measure it."""
        __tracebackhide__ = True
        actual = self.delta(name, labels, **more)
        if (
            not actual
            and self._latest
            and (builtin := builtin_behind(self._source, self._latest[0].family.name))
        ):
            self._check_seen(self._evidence().why_unseen(_MEASURED_WITH.get(builtin.name, builtin.name)))
        self._check(actual <= budget, "Over budget", ("", f"<= {report.show(budget)}", report.show(actual)))

    def assert_no_retrace(self, labels: LabelMap = None, /, **more: object) -> None:
        """No function, or not the one that `function=` names, was traced or compiled but for its first call."""
        __tracebackhide__ = True
        traces = self._select(_FUNCTION_TRACES, labels, more)
        changes = traces.family.changes_since(self._baseline.get(traces.family.name))
        retraces = sum(
            n for key, n in changes if traces.labels <= key and ("reason", "first_call") not in key
        )
        self._note(traces, retraces)
        self._check(not retraces, "Retraced", (" after the first call", "0", report.show(retraces)))
        for metric in _RECOMPILATIONS:
            if (selection := self._builtin(metric, traces.labels)) and (count := self._change(selection)):
                self._note(selection, count)
                self._fail("Recompiled", ("", "0", report.show(count)))
        if not traces.labels:
            self._check_seen(self._evidence().why_no_retraces())

    def assert_only_changed(self, *names: Name) -> None:
        """No metric moved but, perhaps, these. A name may be a pattern such as `/tapewatch/op/*`."""
        __tracebackhide__ = True
        self._assertions += 1
        snapshot = self._read()
        known = declared(self._source, snapshot)
        allowed = set()
        for name in map(self._name, names):
            if "*" not in name:
                allowed.add(find(self._source, snapshot, name).name)
            elif matches := matching(known, name) or matching(known, self._exported_pattern(name)):
                allowed.update(matches)
            else:
                raise UnknownNameError(f"No metric matches {name!r}.{suggest(name, known)}")
        exported = {name: self._source.exported_name(each) for name, each in builtin_descriptors().items()}
        details = tuple(
            name for main, names in _DETAILS.items() if exported[main] in allowed for name in names
        )
        allowed.update(
            exported[name] for name in exported if name.startswith(details) and "errors" not in name
        )
        allowed.update(exported[each.name] for each in _MOVED_BY_TIME)
        if isinstance(self._source, ScrapeSource):
            allowed.update(name for name in snapshot if name.startswith(_MOVED_BY_A_SCRAPE))
        rows = sorted(
            (report.series_name(family, labels), "no change", report.show_change(family, change))
            for family, labels, change in self._changes(snapshot)
            if family.name not in allowed
        )
        if rows:
            raise MetricsMismatch(f"Other metrics changed\n{report.comparison(rows)}")

    def wait_for(self, condition: Callable[[], object], timeout: float = 5.0, interval: float = 0.01) -> None:
        """Calls `condition` until it returns something true, or None after `assert_…` calls on this object.

        It is called at least once. A metric not declared yet, or a failed scrape, is also worth another try.
        """
        __tracebackhide__ = True
        if not callable(condition):
            raise TypeError(
                f"wait_for takes a function, such as lambda: metrics.delta(...) > 0; got {condition!r}"
            )
        if not 0 <= timeout < math.inf:
            raise ValueError(f"timeout must be a finite number of seconds, got {timeout}")
        deadline, title = time.monotonic() + timeout, f"Still not so after {timeout:g} s"
        while True:
            expired = time.monotonic() >= deadline
            self._latest, assertions = None, self._assertions
            try:
                result = condition()
            except (AssertionError, ConnectionError) as error:
                if expired:
                    kind = (
                        type(error)
                        if isinstance(error, MetricsMismatch | UnknownNameError)
                        else AssertionError
                    )
                    raise kind(f"{title}: {error}") from None
            else:
                if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
                    getattr(result, "close", bool)()
                    raise TypeError(f"wait_for needs a plain function, but this one returned {result!r}")
                # None is what passing assertions return, but also what `if done: return True` does.
                if result or (result is None and self._assertions > assertions):
                    return
                if expired:
                    hint = ": the condition returned None, which counts only after metrics.assert_…()"
                    self._fail_waiting(title + hint * (result is None))
            time.sleep(max(0.0, min(interval, deadline - time.monotonic())))

    def changes(self) -> str:
        """A table of the series that moved."""
        first = self._latest[0].family.name if self._latest else ""
        return report.movements(self._changes(self._read()), first)

    def _exported_pattern(self, pattern: str) -> str:
        spellings = self._source.spellings(pattern.replace("*", "STAR"))
        return spellings[0].replace("STAR", "*") if spellings else pattern

    def _builtin(self, metric: Builtin[Any], labels: Labels = frozenset()) -> Selection | None:
        name = self._source.exported_name(builtin_descriptors()[metric.name])
        family = self._read(name).get(name)
        return Selection(family, labels) if family is not None and family.series else None

    def _evidence(self) -> Evidence:
        def read(how: Callable[[Selection], Any], metric: Builtin[Any], **labels: str) -> Any:
            selection = self._builtin(metric, frozenset(labels.items()))
            return how(selection) if selection else 0

        is_local = isinstance(self._source, RegistrySource)
        autograd_now = autograd_position() if self._final is None else self._autograd_ended
        return Evidence(
            delta=partial(read, self._change),
            total=partial(read, Selection.current),
            has_series=lambda metric: self._builtin(metric) is not None,
            is_this_process=is_local,
            autograd_ran=is_local and autograd_now != self._autograd_began,
        )

    def _check_seen(self, why_not: str | None) -> None:
        __tracebackhide__ = True
        if why_not is not None:
            raise MetricsMismatch(
                f"This assertion could not have seen its subject. {why_not}\n\n{self.changes()}"
            )

    def _check(self, holds: bool, title: str, *rows: tuple[str, str, str]) -> None:
        __tracebackhide__ = True
        self._assertions += 1
        if not holds:
            self._fail(title, *rows)

    def _fail_waiting(self, title: str) -> NoReturn:
        __tracebackhide__ = True
        if self._latest is None:
            raise MetricsMismatch(f"{title}\n{self.changes()}")
        self._fail(title, ("", "the condition to hold", report.show(self._latest[1])))

    def _fail(self, title: str, *rows: tuple[str, str, str]) -> NoReturn:
        """Each row is a part of the latest reading, what was expected of it, and what it was."""
        __tracebackhide__ = True
        assert self._latest is not None
        selection, _ = self._latest
        series = report.series_name(selection.family, selection.labels)
        table = report.comparison([(series + part, expected, actual) for part, expected, actual in rows])
        raise MetricsMismatch(f"{title}\n{table}\n\n{self.changes()}")


def _equal(actual: Any, expected: Any) -> bool:
    """The difference of two running totals carries their rounding, unless they are whole numbers."""
    numbers = isinstance(actual, float) and isinstance(expected, int | float)
    if numbers and (actual % 1 or expected % 1) and math.isclose(actual, expected, rel_tol=1e-9):
        return True
    return same(actual, expected)
