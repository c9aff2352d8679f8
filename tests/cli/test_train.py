import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from support.command import COMMAND, run, train, training
from support.otlp import GrpcReceiver, HttpReceiver
from support.prometheus import Prometheus, Pushgateway, fetch, promtool_check_metrics
from support.supervised import Page
from tapewatch.monitoring.testing import Metrics
from tapewatch.runtime.training import Trainer

STEPS = "/tapewatch/train/steps"
MODEL_THAT_EXITS = """
import itertools, sys
import tapewatch.runtime as tw

def build(data):
    calls = itertools.count()
    return tw.nn.Sequential([tw.training.mlp(data), lambda x: x if next(calls) < 9 else sys.exit({})])
"""


def test_the_default_run_reaches_96_percent_and_shows_where_the_time_went():
    done = run("train", "--port", 0)
    assert done.returncode == 0
    assert done.stderr.startswith("Metrics at http://127.0.0.1:")
    lines = done.stdout.splitlines()
    assert ["MatMul", f"{504 * 8 + 2 * 3:,}"] in [line.split()[:2] for line in lines]
    assert lines[-2].startswith("Trained for 504 steps")
    assert float(lines[-1].split()[2].rstrip("%,")) >= 96
    assert "leaves out" not in done.stderr


def test_the_command_keeps_no_figures_of_past_epochs(tapewatch, monkeypatch):
    fit, histories = Trainer.fit, []
    monkeypatch.setattr(Trainer, "fit", lambda *arguments: histories.append(fit(*arguments)))
    assert tapewatch("train", "--port", 0, "--epochs", 2).exit_code == 0
    assert histories == [{}]


def test_a_compiled_run_learns_and_says_that_the_table_leaves_out_its_steps():
    done = run("train", "--port", 0, "--json", "--device", "XLA_CPU:0", "--epochs", 2)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test_accuracy"] > 0.8
    assert "The table leaves out the compiled steps" in done.stderr


def test_the_same_seed_gives_the_same_result_traced_or_not():
    def result(*arguments):
        summary = train("--epochs", 2, "--batch-size", 100, *arguments)
        return summary["steps"], summary["test_accuracy"], summary["loss"]

    first = result("--seed", 5)
    assert first[0] == 30
    assert first == result("--seed", 5) == result("--seed", 5, "--traced")
    assert first != result("--seed", -6)


def test_a_real_prometheus_finds_the_steps_and_products_that_the_model_implies(tmp_path):
    with (
        training("--epochs", 3, "--linger", 300) as process,
        Prometheus(tmp_path, [process.address]) as server,
    ):
        steps = 3 * -(-1438 // 128)
        assert json.loads(process.stdout.readline())["steps"] == steps
        server.wait_for('tapewatch_train_accuracy{split="test"}')
        # A scrape that times out on a busy machine hides every series until the next.
        assert [value for _, value in server.wait_for("tapewatch_train_steps_total")] == [steps]
        # A step has three products forward and five backward. The 359 test images take two batches.
        for series in ("tapewatch_op_executions_total", "tapewatch_op_duration_seconds_count"):
            assert server.wait_for(f'sum({series}{{op="MatMul"}})') == [({}, 8 * steps + 2 * 3)]
        promtool_check_metrics(fetch(process.url))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_prints_the_summary_so_far_and_sends_the_last_interval(number):
    with HttpReceiver() as receiver, training("--epochs", 10**6, "--otlp-endpoint", receiver.url) as process:
        scraped = Metrics(process.url)
        scraped.wait_for(lambda: scraped.total(STEPS) > 20, timeout=60)
        fetch(process.url, {"User-Agent": "once"})  # Its interval is unknown, so the run waits long for it.
        process.send_signal(number)
        result = json.loads(process.stdout.readline())
        assert Page(fetch(process.url, {"User-Agent": "once"})).ending[1:3] == (128 + number, number.name)
        _, err = process.communicate(timeout=120)
        assert (process.returncode, result["interrupted"]) == (128 + number, True)
        assert f"Interrupted after {result['steps']:,} steps" in err
        assert "Traceback" not in err
        assert result["test_accuracy"] > 0.5
        assert receiver.total("tapewatch.train.steps") == result["steps"]
        state = "interrupted" if number == signal.SIGINT else "killed"
        assert receiver.total("tapewatch.run.state", state=state) == 1


def test_every_route_gets_the_final_counts_and_the_runs_name(tmp_path):
    file = tmp_path / "run.prom"
    with GrpcReceiver() as receiver, Pushgateway(tmp_path) as gateway:
        routes = ["--otlp-endpoint", receiver.url, "--otlp-protocol", "grpc", "--pushgateway", gateway.url]
        train("--epochs", 1, *routes, "--metrics-file", file, "--run-name", 'first "try"')
        assert receiver.total("tapewatch.train.steps") == 12
        assert receiver.resources()[-1]["tapewatch.run.name"] == 'first "try"'
        assert Metrics(f"{gateway.url}/metrics").total(STEPS) == 12
    assert 'tapewatch_train_steps_total{model="default"} 12.0' in file.read_text()
    assert Page(file.read_text()).ending == ("succeeded", 0, None, None)
    assert r'tapewatch_run_name="first \"try\""' in file.read_text()


def test_the_standard_variable_turns_pushing_on():
    with HttpReceiver() as receiver:
        train("--epochs", 1, env={**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url})
        assert receiver.total("tapewatch.train.steps") == 12


def test_a_dead_receiver_costs_one_warning_and_not_the_run():
    with HttpReceiver(listening=False) as receiver:
        environment = {**os.environ, "OTEL_EXPORTER_OTLP_TIMEOUT": "300"}
        done = run("train", "--port", 0, "--epochs", 1, "--otlp-endpoint", receiver.url, env=environment)
    assert done.returncode == 0
    assert done.stderr.count("Warning: ") == 1


def test_one_silent_receiver_does_not_hold_up_the_last_push_to_another():
    both_asked = threading.Barrier(2)
    met = set()

    class AnswersOnceBothAreAsked(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            with suppress(threading.BrokenBarrierError):
                both_asked.wait(8)
                met.add(self.command)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        do_PUT = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), AnswersOnceBothAreAsked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            train("--epochs", 1, "--otlp-endpoint", url, "--pushgateway", url)
        finally:
            server.shutdown()
    assert met == {"POST", "PUT"}


def test_when_a_fault_stops_the_run_its_metrics_are_pushed_and_still_served():
    fault = "site=op,match=MatMul,error=INTERNAL,after=20"
    with (
        HttpReceiver() as receiver,
        training("--inject", fault, "--otlp-endpoint", receiver.url, "--linger", 300) as process,
    ):
        result = json.loads(process.stdout.readline())
        assert (result["steps"], result["error"]) == (
            2,
            "MatMul: injected fault at op MatMul\n"
            "In layer layers/3 of sequential, in the backward pass, from the built-in trainer [INTERNAL]",
        )
        assert receiver.total("tapewatch.op.errors", op="MatMul", code="INTERNAL") == 1
        assert Metrics(process.url).total("/tapewatch/faults/injected", site="op", effect="error") == 1
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 1


@pytest.mark.parametrize(
    "fault",
    [
        "site=op,match=MatMul,error=INTERNAL,after=20,times=2",
        "site=gradient,match=Mean,nan,after=1,times=2",
        "site=pass,match=fusion,error=ABORTED,times=2",
        "site=function,error=UNAVAILABLE,after=3,times=2",
        "site=executor,match=GlobalNorm,error=CANCELLED,times=2",
    ],
)
def test_failed_steps_can_be_skipped_at_every_site(fault):
    result = train("--epochs", 1, "--inject", fault, "--on-error", "skip")
    assert (result["steps"], result["failed_steps"], result["error"]) == (10, 2, None)


def test_a_run_in_which_nothing_worked_or_no_fault_fired_is_no_success():
    assert "never fired" in train("--epochs", 1, "--inject", "site=op,match=Tanh,nan", status=1)["error"]
    every_step = ["--inject", "site=op,match=Relu,nan", "--on-error", "skip"]
    assert train("--epochs", 1, *every_step, status=1)["error"] == "every step failed"


def test_a_diverging_run_says_where_it_began():
    result = train("--learning-rate", 1e30, status=1)
    assert result["steps"] == 1
    assert "It began where MatMul(float32[128,256], float32[256,128]) gave" in result["error"]
    assert "at step 2, in layer layers/2 of sequential, in the forward pass" in result["error"]
    assert result["loss"] is None


@pytest.fixture
def refused(tapewatch):
    def only_line(*arguments):
        done = tapewatch("train", "--port", 0, "--json", *arguments)
        assert (done.exit_code, done.stdout) == (1, "")
        (line,) = done.stderr.splitlines()
        return line

    return only_line


def test_a_run_that_cannot_start_does_not_stay_running_in_its_exports(tmp_path):
    done = run("train", "--port", 0, "--metrics-file", "m.prom", "--file-sd", "no/sd.json", cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert Page((tmp_path / "m.prom").read_text()).ending == ("failed", 1, "NotFoundError", None)


@pytest.mark.parametrize(
    ("code", "ending"), [(3, ("failed", 3, "exit_code")), (None, ("succeeded", 0, None))]
)
def test_a_model_that_exits_still_gives_the_run_its_ending(tmp_path, code, ending):
    (tmp_path / "net.py").write_text(MODEL_THAT_EXITS.format(code))
    done = run("train", "--port", 0, "--model", "net.py:build", "--metrics-file", "m.prom", cwd=tmp_path)
    assert done.returncode == ending[1]
    assert Page((tmp_path / "m.prom").read_text()).ending == (*ending, None)


def test_a_busy_port_gets_one_message(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port}" in refused("--port", port)


@pytest.mark.parametrize(
    ("arrays", "arguments", "message"),
    [
        (None, [], "data.npz: No such file or directory [NOT_FOUND]"),
        (
            {"x": np.ones((9, 2)), "y": [0, 1] * 4 + [-1]},
            [],
            "label -1 of training example 8 is out of range",
        ),
        ({"x": np.ones((9, 2)), "y": [0, 1]}, [], "needs 9 labels"),
        ({"x": np.ones((9, 2), complex), "y": [0] * 9}, [], "must be real numbers"),
        ({"x": np.ones((9, 2)), "y": [0] * 9}, ["--model", "cnn"], "the CNN needs images"),
    ],
)
def test_data_that_does_not_fit_gets_one_message(refused, tmp_path, arrays, arguments, message):
    path = tmp_path / "data.npz"
    if arrays:
        np.savez(path, **arrays)
    assert message in refused("--data", path, *arguments)


def test_columns_can_be_ignored_in_a_table_and_nowhere_else(refused, tmp_path):
    path = tmp_path / "ship.csv"
    path.write_text("Fare,Ticket,Berth,Survived\n" + "7,A/5,1,0\n70,113,2,1\n8,114,B,0\n" * 4)
    options = ["--data", path, "--label", "survived", "--ignore", "ticket"]
    assert "column 'Berth'" in refused(*options)
    assert train(*options, "--ignore", "berth")["test_accuracy"] == 1
    assert "the data is the built-in digits" in refused("--ignore", "ticket")


def test_a_truncated_file_is_named_and_its_name_cannot_act_on_the_terminal(refused, tmp_path):
    path = tmp_path / "[red]\x1b[2J.npz"
    np.savez(path, x=np.ones((9, 2)), y=[0] * 9)
    path.write_bytes(path.read_bytes()[:200])
    message = refused("--data", path)
    assert r"[red]\x1b[2J.npz" in message
    assert "truncated" in message


def test_the_summary_is_printed_where_the_output_is_ascii():
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = run("train", "--port", 0, "--epochs", 1, "--batch-size", 2000, env=environment)
    assert (done.returncode, "Trained for 1 step in" in done.stdout) == (0, True)


def test_a_misspelled_fault_is_refused_before_anything_runs(refused):
    assert "Did you mean 'MatMul'" in refused("--inject", "site=op,match=Matmul,nan")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--epochs", 0],
        ["--learning-rate", "nan"],
        ["--linger", -1],
        ["--otlp-protocol", "grpc"],
        ["--batch-size", 0],
        ["--checkpoint-keep", 2],
        ["--tls-key", "key.pem"],
    ],
)
def test_an_impossible_option_is_named(tapewatch, arguments):
    done = tapewatch("train", "--port", 0, *arguments)
    assert done.exit_code == 2
    assert arguments[0] in done.stderr


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


@pytest.mark.parametrize("open_log", [closed_pipe, lambda: open("/dev/full", "w")], ids=["pipe", "disk"])  # noqa: SIM115
def test_a_run_goes_on_when_its_progress_cannot_be_written(open_log):
    with open_log() as log:
        command = [COMMAND, "train", "--port", "0", "--json", "--epochs", "2"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, timeout=120)
    assert (done.returncode, json.loads(done.stdout)["steps"]) == (0, 24)


def test_a_run_under_nohup_outlives_its_terminal():
    command = ["nohup", COMMAND, "train", "--port", "0", "--json"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        assert process.stderr.readline().startswith(b"Metrics at")
        process.send_signal(signal.SIGHUP)
        output, _ = process.communicate(timeout=120)
    assert (process.returncode, json.loads(output)["steps"]) == (0, 504)


def test_rows_without_a_label_are_left_out_on_request(tmp_path):
    rows = [f"{number},{'' if number % 10 == 0 else 'ab'[number % 2]}" for number in range(100)]
    (table := tmp_path / "table.csv").write_text("\n".join(["x,kind", *rows]))
    arguments = "--data", table, "--label", "kind", "--epochs", 1, "--batch-size", 1
    assert "--drop-missing-labels" in run("train", "--port", 0, *arguments).stderr
    assert train(*arguments, "--drop-missing-labels")["steps"] == 72


def test_a_process_that_torchrun_started_has_a_file_and_a_rank_of_its_own(tmp_path):
    environment = {**os.environ, "RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4"}
    train("--epochs", 1, "--metrics-file", tmp_path / "run.prom", env=environment)
    assert Page((tmp_path / "run.rank3.prom").read_text()).by("target_info", "rank") == {"3": 1}
