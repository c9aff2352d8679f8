import gzip
import io
import math
import os
import pty
import select
import socket
import subprocess
import sys
import time

import pytest
from rich.cells import cell_len
from rich.console import Console
from typer.testing import CliRunner

from support.programs import eventually
from tapewatch import exporters
from tapewatch.cli import app, scrape
from tapewatch.cli.scrape import Endpoint, Page, ScrapeError
from tapewatch.cli.top.history import History, quantile
from tapewatch.cli.top.screen import Screen, sparkline
from tapewatch.monitoring import CollectionRegistry, TrainingMonitor
from tapewatch.monitoring import catalogue as c

HOSTILE = "[bold]x[/nope]\x1b]0;t\x07\x9b2J\n:smile:"


def drawn(history, width=80, height=24, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    Console(file=file, width=width, height=height).print(Screen(history, fit_height=True))
    file.seek(0)
    return file.read()


def page(text, at):
    made = Page(text)
    made.taken = at
    return made


def history_of(*texts):
    history = History(Endpoint("127.0.0.1:1"))  # Never read.
    for at, text in enumerate(texts):
        history.add(page(text, 2.0 * at))
    return history


def op(name, quick, slow, seconds):
    series = "tapewatch_op_duration_seconds"
    buckets = {"0.001": quick, "0.002": quick + slow, "+Inf": quick + slow}
    lines = [f'{series}_bucket{{op="{name}",le="{limit}"}} {count}\n' for limit, count in buckets.items()]
    return "".join(lines) + f'{series}_sum{{op="{name}"}} {seconds}\n'


def fill(registry, name):
    monitor = TrainingMonitor(name, registry)
    monitor.record_step(0.01, 32)
    monitor.record_loss(0.25)
    for at in range(30):
        c.OP_DURATION.on(registry).get_cell(f"{name}{at}", name).add(0.002)
        c.OP_ERRORS.on(registry).get_cell(f"{name}{at}", name, "INTERNAL").increase_by(at)
    c.TENSOR_LIVE.on(registry).get_cell(name).set(lambda: 3 * 2**20)


def test_rates_and_quantiles_are_those_between_scrapes():
    examples = 'tapewatch_train_examples_total{{model="m"}} {}\n'.format
    history = history_of(
        examples(100) + op("Add", 9000, 0, 50) + op("Mul", 5, 5, 1) + op("Idle", 1, 0, 99),
        examples(700) + op("Add", 9000, 100, 51) + op("Mul", 25, 5, 4) + op("Idle", 1, 0, 99),
    )
    assert list(history.models["m"].throughputs) == [300]
    (mul, add), are_recent = history.ops()
    assert are_recent
    assert mul == pytest.approx(("Mul", 10, 0.75, 0.0005, 0.00099))
    assert add == pytest.approx(("Add", 50, 0.25, 0.0015, 0.00199))


def test_an_idle_run_shows_its_ops_since_the_start():
    text = drawn(history_of(*[op("Add", 10, 0, 1)] * 2))
    assert "since the start" in text
    assert text.split("Add")[1].split()[:3] == ["0", "500", "µs"]


def test_a_quantile_beyond_the_last_limit_is_that_limit():
    assert quantile(0.99, {1.0: 1, math.inf: 10}) == 1
    assert math.isnan(quantile(0.5, {1.0: 0, math.inf: 0}))


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ([0, 7, 3], "▁█▄"),
        ([2, 2], "▁▁"),
        ([1, math.nan, -math.inf, 2], "▁!!█"),
        ([-1e308, 1e308], "▁█"),
        ([], ""),
    ],
)
def test_sparkline(values, line):
    assert sparkline(values) == line


def test_a_new_process_that_has_counted_further_is_still_a_restart():
    text = (
        'target_info{{service_instance_id="{}"}} 1\ntapewatch_train_examples_total{{model="m"}} {}\n'.format
    )
    history = history_of(text("a", 5), text("b", 9_000_000), text("b", 9_000_020))
    assert (history.restarts, list(history.models["m"].throughputs)) == (1, [10])


def test_it_survives_a_restart_of_the_target(registry):
    fill(registry, "first")
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        history = History(Endpoint(server.url))
        history.update()
    history.update()
    assert "No data" in drawn(history)
    assert "first" in drawn(history)
    TrainingMonitor("second", second := CollectionRegistry())
    with exporters.serve_prometheus(port=server.port, registry=second):
        history.update()
    text = drawn(history)
    assert "restarted 1x" in text
    assert "second" in text
    assert "No data" not in text
    assert "first" not in text


@pytest.mark.parametrize(("width", "encoding"), [(80, "utf-8"), (80, "ascii"), (40, "utf-8"), (200, "utf-8")])
@pytest.mark.parametrize("name", [HOSTILE, "模型" * 100], ids=["hostile", "wide"])
def test_labels_stay_text_and_the_view_fits(registry, name, width, encoding):
    fill(registry, name)
    with exporters.serve_prometheus(
        port=0, registry=registry, resource={"tapewatch.run.name": name}
    ) as server:
        history = History(Endpoint(server.url))
        history.update()
    lines = drawn(history, width, 24, encoding).removesuffix("\n").split("\n")
    assert len(lines) <= 24
    assert all(line.isprintable() and cell_len(line) <= width for line in lines)
    if name is HOSTILE and width == 200:
        assert r"[bold]x[/nope]\x1b]0;t\x07\x9b2J\n:smile:29" in "".join(lines)


def test_odd_numbers_are_drawn():
    names = [
        "train_loss",
        "train_examples_total",
        "tensor_live_bytes",
        "op_errors_total",
        "train_steps_total",
        "train_running",
        "train_time_left_seconds",
        "train_last_progress_timestamp_seconds",
        "process_heartbeat_timestamp_seconds",
        "process_resident_memory_bytes",
        "run_exit_code",
    ]
    for number in ("NaN", "+Inf", "-1"):
        text = "".join(f'tapewatch_{name}{{rank="0",model="m"}} {number}\n' for name in names) + op(
            "Add", math.nan, 1, number
        )
        assert "memory" in drawn(history_of(text, text))


def job_of(ranks, cpu_time=0, stalled=0, last_step=0, silent=None):
    now = time.time()
    each = [
        'train_steps_total{{model="m",rank="{rank}"}} 40',
        'train_running{{model="m",rank="{rank}"}} 1',
        'train_loss{{model="m",rank="{rank}"}} {rank}',
        'train_last_progress_timestamp_seconds{{model="m",rank="{rank}"}} {progress}',
        'process_heartbeat_timestamp_seconds{{role="main",rank="{rank}"}} {heartbeat}',
        'process_cpu_time_seconds_total{{role="main",rank="{rank}"}} {cpu_time}',
        'process_resident_memory_bytes{{role="main",rank="{rank}"}} 1048576',
        'process_resident_memory_bytes{{role="worker",rank="{rank}"}} 2097152',
    ]
    lines = ['run_state{state="running"} 1', 'run_state{state="failed"} 0', f"run_stalled {stalled}"]
    for rank in range(ranks):
        # A heartbeat in the future stays fresh however long the test takes.
        heartbeat = now - 100 if rank == silent else now + 3600
        figures = {"rank": rank, "progress": now - last_step, "heartbeat": heartbeat, "cpu_time": cpu_time}
        lines += [line.format(**figures) for line in each]
    return "".join(f"tapewatch_{line}\n" for line in lines)


def test_ranks_are_shown_apart_and_their_steps_do_not_add():
    history = history_of(job_of(2), job_of(2, cpu_time=3))
    lines = [" ".join(line.split()) for line in drawn(history).splitlines()]
    assert {"job running", "m running step 40", "0 40 0 150% 3.0 MiB", "1 40 1 150% 3.0 MiB"} <= {*lines}
    assert list(history.models["m"].losses) == [0.5, 0.5]


def test_a_run_that_counts_no_examples_shows_its_steps_a_second():
    def at(steps):
        line = 'tapewatch_train_{}_total{{model="m",rank="{}"}} {}\n'.format
        return "".join(line("steps", rank, steps) + line("examples", rank, 0) for rank in (0, 1))

    assert drawn(history_of(at(10), at(50))).split("steps/s")[1].split()[0] == "20"


def test_the_silent_rank_of_many_is_in_sight():
    lines = drawn(history_of(job_of(64, silent=41))).splitlines()
    assert len(lines) <= 24
    assert [line.split()[0] for line in lines if "no heartbeat for" in line] == ["41"]
    assert "and 57 more ranks" in lines


@pytest.mark.parametrize(
    ("text", "is_stalled"),
    [
        (lambda: job_of(1, last_step=30), False),
        (lambda: job_of(1, last_step=30, stalled=1), True),
        (lambda: job_of(1, last_step=700), True),
        (lambda: job_of(1, last_step=700) + 'tapewatch_train_phase{phase="evaluation",rank="1"} 1\n', False),
    ],
)
def test_a_stall_is_shown(text, is_stalled):
    assert ("stalled: no step for" in drawn(history_of(text()))) == is_stalled


def test_an_ending_is_shown():
    text = """tapewatch_run_state{state="killed"} 1
tapewatch_run_cause_info{value="oom_kill"} 1
tapewatch_run_exit_code 137
tapewatch_run_first_failed_rank 3
"""
    view = drawn(history_of(text))
    assert "killed  oom_kill, exit code 137, rank 3 first" in view
    assert "errors  none" in view


def test_a_number_beyond_any_float_gets_one_message():
    with pytest.raises(ScrapeError, match="too large"):
        history_of(f"tapewatch_train_steps_total {10**400}\n")


def test_once_prints_one_view_with_a_token(registry):
    fill(registry, "mine")
    with exporters.serve_prometheus(port=0, registry=registry, token="secret") as server:
        arguments = ["top", f"127.0.0.1:{server.port}", "--once", "--interval=0.05"]
        result = CliRunner().invoke(app, arguments, env={"TAPEWATCH_METRICS_TOKEN": "secret"})
        refused = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    for text in ("mine  running  step 1", "0.25", "tensors 3.0 MiB", "29  op/errors  "):
        assert text in result.stdout
    assert (refused.exit_code, "HTTP 401" in refused.stderr) == (1, True)


def test_once_fails_without_a_target():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = CliRunner().invoke(app, ["top", f"127.0.0.1:{unheard.getsockname()[1]}", "--once"])
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: cannot read")


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://[", "127.0.0.1:port", "a b"])
def test_a_bad_url_gets_one_message(url):
    result = CliRunner().invoke(app, ["top", url])
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: URL must be")


@pytest.mark.parametrize(
    ("text", "message"), [("<html>hi</html>", "text format"), ("up 1\n", "no tapewatch")]
)
def test_another_kind_of_page_is_refused(text, message):
    with pytest.raises(ScrapeError, match=message):
        history_of(text)


def test_a_page_cannot_unzip_without_bound(monkeypatch):
    monkeypatch.setattr(scrape, "MAX_PAGE_BYTES", 2**20)
    with pytest.raises(ScrapeError, match="larger than 1 MiB"):
        scrape._unzipped(gzip.compress(bytes(2**21)))


def test_in_a_terminal_it_draws_until_stopped_and_puts_the_screen_back(registry):
    fill(registry, "mine")
    ours, theirs = pty.openpty()
    output = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0.1)[0]:
            output.extend(os.read(ours, 65536))
        return text in output

    with exporters.serve_prometheus(port=0, registry=registry) as server:
        command = [sys.executable, "-m", "tapewatch.cli", "top", server.url]
        child = subprocess.Popen(command, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"})
        try:
            eventually(lambda: shows(b"examples/s"), lambda: output, 60)
            child.terminate()
            eventually(lambda: shows(b"\x1b[?1049l"), lambda: output, 60)
            assert child.wait(60) == 0
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_the_layers_that_took_most_time_between_scrapes_come_first():
    def layers(**seconds):
        line = 'tapewatch_layer_time_seconds_total{{root="net",layer="{}",phase="forward"}} {}\n'.format
        norm = 'tapewatch_layer_gradient_norm{root="net",layer="head"} 0.125\n'
        return "".join(line(*each) for each in seconds.items()) + norm

    shown = drawn(history_of(layers(stem=100, head=1), layers(stem=101, head=4)), height=40)
    rows = [line.split() for line in shown.splitlines() if "net/" in line]
    assert rows == [["75.0%", "-", "0.125", "net/head"], ["25.0%", "-", "-", "net/stem"]]


@pytest.mark.parametrize(("norms", "shown"), [((0.5, 0.25), "0.5"), ((0.5, "NaN"), "nan")])
def test_a_layers_gradient_norms_do_not_add_over_ranks(norms, shown):
    text = 'tapewatch_layer_time_seconds_total{root="net",layer="(root)",phase="forward"} 1\n'
    for rank, norm in enumerate(norms):
        text += f'tapewatch_layer_gradient_norm{{root="net",layer="(root)",rank="{rank}"}} {norm}\n'
    assert ["100.0%", "-", shown, "net"] in map(str.split, drawn(history_of(text), height=40).splitlines())


def test_two_models_steps_and_losses_do_not_add_in_a_ranks_row():
    text = "".join(
        f'tapewatch_train_{name}{{model="{model}",rank="0"}} {value}\n'
        for name, values in (("steps_total", (10, 50)), ("loss", (3, 0.5)))
        for model, value in zip(("generator", "critic"), values, strict=True)
    )
    assert ["0", "50", "0.5", "-", "-"] in map(str.split, drawn(history_of(text), height=40).splitlines())
