"""Draws a History. All text from the endpoint goes through `_text`, which leaves it no way to act."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

from ...grafana.promql import Metric
from ...jobs.report.tables import layer_name
from ...monitoring import catalogue as c
from ...monitoring.catalogue.failures import FAILURES
from ...monitoring.layers import NONE
from ..scrape import Page
from ..terminal import printable
from . import job
from .history import History, Model, by, steps

_MODELS, _RANKS, _OPS, _ERRORS = 3, 8, 12, 5
_LAYERS, _HEIGHT_FOR_LAYERS = 5, 30
_STATES = {"running": "green", "succeeded": "green", "interrupted": "yellow"}
_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"


class Screen:
    """With `fit_height`, the ops take the lines that the rest leaves."""

    def __init__(self, history: History, fit_height: bool = False) -> None:
        self._history, self._fit_height = history, fit_height

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        history, plain = self._history, options.ascii_only
        lines = [
            self._title(),
            *([_text(f"No data: {history.problem}", "bold red")] if history.problem else []),
        ]
        if not history.pages:
            yield from _fitted(lines, options)
            return
        page, blank = history.pages[-1], Text(" ")
        lines += _job(page)
        for name, model in list(history.models.items())[:_MODELS]:
            lines += [blank, *_model(name, model, page, options.max_width, plain)]
        if len(history.models) > _MODELS:
            lines.append(_text(f"and {len(history.models) - _MODELS:,} more models", "dim"))
        below = [blank, _memory(page), *_errors(page)]
        layers = list(_layers(history.pages[0], page))
        if layers and (not self._fit_height or console.height >= _HEIGHT_FOR_LAYERS):
            below = [blank, *layers, *below]
        # The ranks' blank line and heading, the ops' likewise, and one op.
        room = console.height - len(lines) - len(below) - 5 if self._fit_height else math.inf
        if ranks := job.ranks(history.pages[0], page, time.time()):
            lines += [blank, *_ranks(ranks, int(max(min(room, _RANKS), 2)))]
        rows = console.height - len(lines) - len(below) - 2 if self._fit_height else _OPS
        yield from _fitted([*lines, blank], options)
        yield self._ops(max(rows, 1), plain)
        yield from _fitted(below, options)

    def _title(self) -> Text:
        history = self._history
        targets = history.pages[-1].samples.get("target_info", ()) if history.pages else ()
        run = [
            _text(f"  {name}", "bold")
            for each in targets[:1]
            if (name := each.labels.get("tapewatch_run_name"))
        ]
        restarts = [_text(f"  restarted {history.restarts}x", "yellow")] if history.restarts else []
        return Text.assemble(
            ("tapewatch top", "bold"), _text(f"  {history.endpoint.name}", "dim"), *restarts, *run
        )

    def _ops(self, rows: int, plain: bool) -> Table | Text:
        ops, are_recent = self._history.ops()
        if not ops:
            return _text("No op has run on tapewatch's own runtime.", "dim")
        title = "op" if are_recent else "op (idle, so since the start)"
        numbers = [
            Column(name, justify="right", width=8, no_wrap=True) for name in ("runs/s", "p50", "p99", "time")
        ]
        name = Column(title, no_wrap=True, ratio=1, overflow="crop" if plain else "ellipsis")
        table = Table(name, *numbers, box=None, pad_edge=False, expand=True)
        for op in ops[:rows]:
            times = (_duration(op.median), _duration(op.p99))
            cells = op.name, _amount(op.per_second), *times, f"{op.share:.1%}"
            table.add_row(*(_text(_in_ascii(cell) if plain else cell) for cell in cells))
        return table


def sparkline(values: Sequence[float], blocks: str = _BLOCKS, from_zero: bool = False) -> str:
    """A character for each value, and `!` for one that is not finite."""
    # Halved, so that no difference overflows.
    finite = [value / 2 for value in values if math.isfinite(value)]
    low, high = min([*finite, 0] if from_zero else finite, default=0), max(finite, default=0)
    return "".join(
        blocks[round((value / 2 - low) / ((high - low) or 1) * (len(blocks) - 1))]
        if math.isfinite(value)
        else "!"
        for value in values
    )


def _job(page: Page) -> Iterator[Text]:
    state, facts = job.ending(page)
    parts = [_text(state, _STATES.get(state, "bold red"))] if state else []
    parts += [_text(facts)] if facts else []
    troubles = job.troubles(page, time.time())
    if troubles or page.total(c.RUN_STALLED):
        parts.append(_text(troubles.get("", "stalled"), "bold red"))
    if parts:
        yield Text.assemble(("job     ", "bold"), Text("  ").join(parts))


def _ranks(ranks: Sequence[job.Rank], rows: int) -> Iterator[Text]:
    def line(*cells: str) -> str:
        return "{:<6}{:>10}{:>11}{:>7}{:>13}  ".format(*cells)

    def cell(value: float | None, form: Callable[[float], str]) -> str:
        return "-" if value is None else form(value)

    yield Text(line("rank", "steps", "loss", "CPU", "memory"), "bold")
    shown = ranks if len(ranks) <= rows else ranks[: rows - 1]
    for rank in shown:
        figures = line(
            rank.name,
            cell(rank.steps, "{:,.0f}".format),
            cell(rank.loss, "{:.4g}".format),
            cell(rank.cores, "{:.0%}".format),
            cell(rank.memory, _size),
        )
        yield Text.assemble(_text(figures), _text(rank.trouble, "bold red"))
    if len(shown) < len(ranks):
        yield _text(f"and {len(ranks) - len(shown):,} more ranks", "dim")


def _model(name: str, model: Model, page: Page, width: int, plain: bool) -> Iterator[Text]:
    running = page.total(c.TRAIN_RUNNING, model=name)

    def of_ranks(metric: Metric, **labels: str) -> list[float]:
        return [each.value for each in page.of(metric, model=name, **labels)]

    step = max(of_ranks(c.TRAIN_CURRENT_STEP), default=steps(page, name))
    facts = [
        f"step {step:,.0f}" + "".join(f" of {last:,.0f}" for last in of_ranks(c.TRAIN_PLANNED_STEPS)[:1])
    ]
    if running and (left := of_ranks(c.TRAIN_TIME_LEFT)):
        facts += [f"{max(left) / 60:,.0f} min left"]
    if epochs := max(of_ranks(c.TRAIN_EPOCHS), default=0):  # Many loops never tell of one.
        facts += [f"{epochs:,.0f} epochs"]
    for split in ("train", "validation", "test"):
        if shares := of_ranks(c.TRAIN_ACCURACY, split=split):
            facts += [f"{split} {sum(shares) / len(shares):.1%}"]
    state = ("  running", "green") if running else ("  ended", "dim")
    label = _text(name, "bold")
    label.truncate(24, overflow="ellipsis")
    yield Text.assemble(label, state, "  ", "  ".join(facts))
    counts_examples = any(of_ranks(c.TRAIN_EXAMPLES)) or not steps(page, name)
    speed = ("examples/s", model.throughputs) if counts_examples else ("steps/s", model.step_rates)
    for title, values, colour in ("loss", model.losses, "cyan"), (*speed, "magenta"):
        is_loss, shown = values is model.losses, list(values)[-max(width - 22, 1) :]
        latest = "-" if not shown else f"{shown[-1]:.4g}" if is_loss else _amount(shown[-1])
        line = sparkline(shown, _ASCII_BLOCKS if plain else _BLOCKS, from_zero=not is_loss)
        style = "bold red" if shown and not math.isfinite(shown[-1]) else ""
        yield Text.assemble(f"{title:<10}", (f"{latest:>10}  ", style), (line, colour))


def _layers(earlier: Page, page: Page) -> Iterator[Text]:
    """The layers that took the most time lately or, if the run is idle, since its start."""
    now, before = _by_layer(page, c.LAYER_TIME, sum), _by_layer(earlier, c.LAYER_TIME, sum)
    times = Counter(now) - Counter(before) or +Counter(now)
    if times.keys() <= {(NONE, NONE)}:
        return
    # As in the report, a gauge is that of the rank on which it is highest.
    saved = _by_layer(page, c.LAYER_SAVED_ACTIVATIONS, _highest)
    norms = _by_layer(page, c.LAYER_GRADIENT_NORM, _highest)
    yield Text(f"{'time':>6}{'saved':>11}{'gradient':>10}  layer", "bold")
    for key, seconds in times.most_common(_LAYERS):
        size = _size(saved[key]) if saved.get(key) else "-"
        norm = f"{norms[key]:.3g}" if key in norms else "-"
        name = layer_name({"root": key[0], "layer": key[1]})
        yield _text(f"{seconds / times.total():>6.1%}{size:>11}{norm:>10}  {name}")


def _by_layer(
    page: Page, metric: Metric, combine: Callable[[list[float]], float]
) -> dict[tuple[str, str], float]:
    values = defaultdict(list)
    for sample in page.of(metric):
        values[sample.labels.get("root", ""), sample.labels.get("layer", "")].append(sample.value)
    return {key: combine(each) for key, each in values.items()}


def _highest(values: list[float]) -> float:
    return math.nan if any(map(math.isnan, values)) else max(values)


def _memory(page: Page) -> Text:
    peaks = by(page, c.TENSOR_PEAK, "device")
    own = page.samples.get("process_resident_memory_bytes", ())[:1]
    parts = [f"process {_size(each.value)}" for each in own]
    if any(page.of(c.RUN_SNAPSHOTS)):  # The page is a supervisor's, whose own memory is not the job's.
        parts = [f"job {_size(page.total(c.PROCESS_RESIDENT_MEMORY))}"]
    for device, live in by(page, c.TENSOR_LIVE, "device").items():
        parts.append(f"{device} tensors {_size(live)}, peak {_size(peaks.get(device, live))}")
    return Text.assemble(("memory  ", "bold"), _text("; ".join(parts) or "not reported"))


def _errors(page: Page) -> Iterator[Text]:
    found = [(sample, metric) for metric in FAILURES for sample in page.of(metric) if sample.value > 0]
    if not found:
        yield Text.assemble(("errors  ", "bold"), ("none", "green"))
    found.sort(key=lambda pair: -pair[0].value)
    shown = found if len(found) <= _ERRORS else found[: _ERRORS - 1]
    for at, (sample, metric) in enumerate(shown):
        what = f"  {metric.name.removeprefix('/tapewatch/')}  {' '.join(sample.labels.values())}"
        count = (f"{_amount(sample.value):>6}", "bold red")
        yield Text.assemble(("        " if at else "errors  ", "bold"), count, _text(what))
    if len(shown) < len(found):
        yield _text(f"        and {len(found) - len(shown):,} more", "dim")


def _fitted(lines: Sequence[Text], options: ConsoleOptions) -> Iterator[Text]:
    for line in lines:
        if options.ascii_only:
            line.plain = _in_ascii(line.plain)
        line.truncate(options.max_width, overflow="crop" if options.ascii_only else "ellipsis")
        yield line


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text[:500]), style)


def _in_ascii(text: str) -> str:
    return text.replace("µ", "u").encode("ascii", "replace").decode()


def _amount(number: float) -> str:
    for limit, letter in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if number >= limit:
            return f"{number / (1e3 if letter == 'k' else limit):.1f}{letter}"
    return f"{number:.1f}" if number < 10 and number % 1 else f"{number:,.0f}"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _size(count: float) -> str:
    power = next((power for power in (3, 2) if count >= 1024**power), 1)
    return f"{count / 1024**power:,.1f} {'KMG'[power - 1]}iB"
