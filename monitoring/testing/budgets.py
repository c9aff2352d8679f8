"""Budgets on work and memory. They follow from shapes and not from clocks, so a busy machine cannot fail them."""

import os
import weakref
from pathlib import Path

from .. import catalogue as c
from . import baselines, report
from .assertions import Assertions, MetricsMismatch
from .selection import UnknownNameError, suggest
from .sources import RegistrySource
from .view import LabelMap

_BY_LAYER = {"root", "layer", "phase"}


class Metrics(Assertions):
    """What has happened to the metrics of `source` since this object was made.

    `source` is a CollectionRegistry (the default one if left out), a prometheus-client registry, an
    OpenTelemetry InMemoryMetricReader, or a URL to scrape. In a `with` statement the object sees that block
    only, and can still be asked afterwards.

    A tapewatch name such as `/tapewatch/train/steps` also finds its exported form. In sources other than a
    registry of ours, built-in metrics count as declared once any one of them appears. They show a metric as it is
    exported: a bool gauge is 0 or 1, a string gauge has its text in a label, a percentile sampler needs
    `quantile=`, and a series whose callback failed is missing, and reads 0. A scrape sends no token, and
    `assert_only_changed` overlooks what it moves itself: `tapewatch_export_*`, and the process's CPU time, memory
    and open files. A URL is scraped at each reading, with no proxy, and a metric with no series yet cannot be
    asked for by label. `_total` is optional. Summaries and exponential histograms have no quantiles. An
    OpenTelemetry instrument is unknown until its first measurement, and reading consumes the reader's deltas.

    Ops, devices and passes are known once the runtime is imported; a process that only scrapes it catches wrong
    capitals in those that have a series. A `torch_op` must be one that PyTorch has. A `model`, `function`, `gpu`
    or scalar's `name` must have been used by then; give `function=` the `tw.function` itself, or its qualified
    name. A reading also fails if its series may be in the overflow cell, if its callback raised, or if the metric
    object belongs to another registry. What a cell counted goes with it, so read it before `remove_cell`. A
    string or bool gauge needs every label.

    Labels follow the positional arguments. A label named like a keyword, such as `count`, goes in the mapping.

    - `assert_delta(name, expected)`, `assert_value(name, expected)`: The reading equals `expected`. Fractions may
      differ by one part in 10⁹; `pytest.approx` works too.
    - `assert_samples(name, count=, sum=)`: The sampler took that many samples, with that sum.
    - `assert_quantile(name, q, at_least=, at_most=)`: The buckets prove that quantile `q`, from 0 to 1, is within
      the bounds.
    - `assert_only_changed(*names)`: No other metric moved. A name may hold `*`. With no names, nothing moved. It
      overlooks GPUs, and a run's phases, goodput, progress and utilization, which move with time.
    - `assert_at_most(name, budget)`: The delta is within the budget.
    - `assert_ops_at_most(budget)`: No more ops of the runtime ran than that; `op=` selects one type.
    - `assert_no_retrace()`: `/tapewatch/function/traces` grew for no `reason` but `first_call`, and neither
      `torch.compile` nor JAX recompiled a function; `function=` selects one function. Each new `tw.function(f)`
      has a first call, so to catch one made in a loop, use `assert_at_most`.
    - `wait_for(condition, timeout=5)`: Within `timeout` seconds, `condition()` returns something true, or returns
      nothing after calling the assertions above. After a plain `assert`, return `True`.

    A quantile is never interpolated. If its bucket straddles a bound, the assertion fails and says that the
    buckets are too coarse, so choose bounds that are bucket limits. A percentile sampler answers for the
    percentiles that it keeps, and only if its window holds just the test's samples.

    `assert_ops_at_most`, `assert_flops_at_most` and `assert_bytes_at_most` take `op=`, or a `layer=` with `root=`
    and `phase=`. A layer's budget covers the layers within it, and a misspelled layer fails.
    `assert_peak_memory_at_most` bounds the bytes that tensors made during the test held at once or, with
    `layer=`, what that layer saved for the backward pass. `assert_baseline(tolerance=0.05)` allows 5%.

    `/tapewatch/tensor/live` also falls when the collector frees an earlier test's garbage. For exact bytes, run
    the test under `tw.Context(registry)` with a private registry, and watch that.
    """

    _baseline_file: Path | None = None
    _updates_baselines = False

    def __init__(self, source: object = None) -> None:
        super().__init__(source)
        self._watch_memory()

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._stop_watching_memory()
        super().__exit__(error_type, *details)

    def reset(self) -> None:
        """Watches from now on, as after a warm-up. The metrics themselves are left alone."""
        super().reset()
        self._stop_watching_memory()
        self._watch_memory()

    def watch(self, source: object = None) -> "Metrics":
        """A new view that starts now, of another source or else of the same."""
        view = Metrics(self._origin if source is None else source)
        view._baseline_file, view._updates_baselines = self._baseline_file, self._updates_baselines
        return view

    def assert_ops_at_most(self, budget: int, labels: LabelMap = None, /, **more: object) -> None:
        """No more than `budget` ops ran: of all types, of one `op=`, or in one `layer=` and those within it."""
        __tracebackhide__ = True
        self._assert_work(c.OP_EXECUTIONS.name, c.LAYER_EXECUTIONS.name, budget, {**(labels or {}), **more})

    def assert_flops_at_most(self, budget: float, labels: LabelMap = None, /, **more: object) -> None:
        """Likewise for floating-point operations."""
        __tracebackhide__ = True
        self._assert_work(c.OP_FLOPS.name, c.LAYER_FLOPS.name, budget, {**(labels or {}), **more})

    def assert_bytes_at_most(self, budget: float, labels: LabelMap = None, /, **more: object) -> None:
        """Likewise for the bytes that ops read and wrote."""
        __tracebackhide__ = True
        self._assert_work(c.OP_BYTES.name, c.LAYER_BYTES.name, budget, {**(labels or {}), **more})

    def assert_peak_memory_at_most(self, budget: float, labels: LabelMap = None, /, **more: object) -> None:
        """The tensors made since this view began never held more bytes at once.

        With `layer=` or `root=`, it is what that layer and those within it saved for the backward pass instead.
        """
        __tracebackhide__ = True
        if wanted := {**(labels or {}), **more}:
            name = c.LAYER_SAVED_ACTIVATIONS.name
            if not self._select(name, None, {}).family.series:
                self._check_seen("No backward pass has saved anything.")
            self._check_budget(sum(self.total(name, each) for each in self._within(wanted)), budget)
            return
        peak = self._peak_memory()
        self._assertions += 1
        if peak > budget:
            row = "peak memory", f"<= {report.show(budget)}", report.show(peak)
            raise MetricsMismatch(f"Over budget\n{report.comparison([row])}")

    def assert_baseline(self, path: str | os.PathLike[str] | None = None, *, tolerance: float = 0.0) -> None:
        """Op counts, FLOPs, bytes and peak memory are those in a file, to within that share of each.

        The `metrics` fixture names the file after the test. `pytest --update-baselines` writes it.
        """
        __tracebackhide__ = True
        file = self._baseline_file if path is None else Path(path)
        if file is None:
            raise TypeError("assert_baseline needs a file's path, except on the metrics fixture")
        self._assertions += 1
        figures = baselines.figures(self._changes(self._read()), self._peak_memory())
        if self._updates_baselines:
            baselines.write(file, figures)
        elif rows := baselines.differences(baselines.read(file), figures, tolerance):
            advice = "If that is meant, run pytest --update-baselines."
            raise MetricsMismatch(f"The work differs from {file}. {advice}\n{report.comparison(rows)}")

    def _assert_work(self, by_op: str, by_layer: str, budget: float, labels: dict[str, object]) -> None:
        __tracebackhide__ = True
        if not labels.keys() & _BY_LAYER:
            self.assert_at_most(by_op, budget, labels)
            return
        # An optimizer's op is shared among layers, and the shares of a whole number need not add up to one exactly.
        actual = round(sum(self.delta(by_layer, each) for each in self._within(labels)), 3)
        if not actual:
            self._check_seen(self._evidence().why_unseen(c.OP_EXECUTIONS.name))
        self._check_budget(actual, budget)

    def _check_budget(self, actual: float, budget: float) -> None:
        __tracebackhide__ = True
        row = " with the layers within", f"<= {report.show(budget)}", report.show(actual)
        self._check(actual <= budget, "Over budget", row)

    def _within(self, labels: dict[str, object]) -> list[dict[str, object]]:
        """The labels for each layer within the one asked for, that one last."""
        __tracebackhide__ = True
        if "layer" not in labels:
            return [labels]
        series = self._select(c.LAYER_EXECUTIONS.name, None, {}).family.series
        roots = [each for each in map(dict, series) if each["root"] == labels.get("root", each["root"])]
        layer, paths = str(labels["layer"]), {each["layer"] for each in roots}
        if not (found := sorted(path for path in paths if f"{path}/".startswith(f"{layer}/"))):
            raise UnknownNameError(f"No layer is named {layer!r} so far.{suggest(layer, paths, cutoff=0)}")
        return [{**labels, "layer": path} for path in reversed(found)]

    def _watch_memory(self) -> None:
        """The runtime adds each new buffer's bytes to the tallies that it finds in the registry."""
        self._tally = [0, 0]  # Bytes held now, and at most.
        tallies = self._source.registry._memory_tallies if isinstance(self._source, RegistrySource) else {}
        tallies[id(self._tally)] = self._tally
        self._stop_watching_memory = weakref.finalize(self, tallies.pop, id(self._tally), None)

    def _peak_memory(self) -> int:
        __tracebackhide__ = True
        if not isinstance(self._source, RegistrySource):
            raise TypeError("the peak of a block is known only in this process, from a CollectionRegistry")
        self._select(c.OP_EXECUTIONS.name, None, {})
        if not self._tally[1]:
            self._check_seen(
                "No tensor of tapewatch's runtime was made, and other frameworks' are not counted."
            )
        return self._tally[1]
