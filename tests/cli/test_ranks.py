"""`mpiexec -n 2 tapewatch train`."""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from support import command, mpi
from support.prometheus import Prometheus, fetch
from support.supervised import Page
from tapewatch.cli.drill.declaration import SHORT
from tapewatch.grafana.alerts import rule_file

TRAIN = command.COMMAND, "train", "--json", "--port", 0
FOREVER = "--epochs", 10**6


def trained(folder, *arguments, status=0):
    job = mpi.finished(folder, *TRAIN, *arguments)
    assert job.process.returncode == status, job.stderr
    assert "Traceback" not in job.stderr
    return job


def descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            yield int(child)
            yield from descendants(child)


def pid_of(job, rank):
    (pid,) = [
        pid
        for pid in descendants(job.process.pid)
        if f"PMI_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    ]
    return pid


def has_checkpoint(folder):
    return any(re.search(r"-\d+\.safetensors$|-\d+$", path.name) for path in folder.glob("[!.]*"))


def test_two_ranks_match_one_process_and_only_rank_0_reports(tmp_path):
    job = trained(tmp_path, "--epochs", 2, "--metrics-file", "run.prom")
    result, alone = json.loads(job.stdout), command.train("--epochs", 2)
    assert result["steps"] == alone["steps"] == 24
    assert result["loss"] == pytest.approx(alone["loss"], rel=1e-3)
    assert (job.stderr.count("24/24"), job.stderr.count("Test accuracy")) == (1, 1)
    pages = [(tmp_path / f"run.rank{rank}.prom").read_text() for rank in (0, 1)]
    assert [re.search(r'target_info\{.*rank="(\d)"', page)[1] for page in pages] == ["0", "1"]
    examples = [float(re.search(r"\ntapewatch_train_examples_total\S* (\S+)", page)[1]) for page in pages]
    assert sum(examples) == 2 * 1438


@contextmanager
def two_ports():
    """A free port, and a socket that holds the next."""
    while True:
        with ExitStack() as stack:
            second = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            base = second.getsockname()[1] - 1
            with suppress(OSError):
                socket.create_server(("127.0.0.1", base)).close()
                held = stack.pop_all()
                break
    with held:
        yield base


def test_a_rank_serves_on_the_base_port_plus_its_own_and_a_refusal_there_ends_the_job(tmp_path):
    with two_ports() as base:
        job = trained(tmp_path, "--port", base, status=1)
    assert len(job.stderr.splitlines()) == 1
    assert f"rank 1: ExporterError: cannot serve metrics on 127.0.0.1:{base + 1}" in job.stderr


def test_a_rank_that_fails_ends_the_job_and_a_restart_resumes(tmp_path):
    arguments = "--epochs", 2, "--checkpoint-dir", "saved"
    fault = "site=op,match=ResourceApplyAdam,rank=1,error=INTERNAL,after=15"
    failed = json.loads(
        trained(tmp_path, *arguments, "--inject", fault, "--metrics-file=m.prom", status=1).stdout
    )
    assert Page((tmp_path / "m.rank0.prom").read_text()).ending == ("failed", 1, "InternalError", 1)
    assert failed["error"].startswith("rank 1: ResourceApplyAdam: injected fault")
    resumed = json.loads(trained(tmp_path, *arguments).stdout)
    assert (resumed["resumed_at"], resumed["steps"]) == (15, 9)
    assert resumed["loss"] == pytest.approx(command.train("--epochs", 2)["loss"], rel=1e-3)


def test_a_rank_that_is_killed_ends_the_job_and_a_restart_resumes(tmp_path):
    arguments = *TRAIN, *FOREVER, "--checkpoint-dir", "saved"
    with mpi.started(tmp_path, *arguments) as job:
        job.wait_until(lambda: has_checkpoint(tmp_path / "saved"))
        os.kill(pid_of(job, 1), signal.SIGKILL)
        assert job.wait() != 0
    assert "Killed (signal 9)" in job.stdout + job.stderr
    with mpi.started(tmp_path, *arguments) as job:
        assert int(job.wait_for(r"Resuming after step ([\d,]+), from")[1].replace(",", "")) >= 12


@pytest.mark.parametrize(("whom", "number"), [("launcher", signal.SIGINT), ("rank 1", signal.SIGTERM)])
def test_a_signal_stops_both_ranks_at_one_step(tmp_path, whom, number):
    with mpi.started(tmp_path, *TRAIN, *FOREVER, "--metrics-file", "run.prom") as job:
        url = job.wait_for(r"Rank 1 serves (\S+)\n")[1]
        steps = (
            f"{url}?name[]=tapewatch_train_steps_total"  # A rank would wait for a scraper of all to return.
        )
        job.wait_until(lambda: re.search(r"\ntapewatch_train_steps_total\S* [1-9]", fetch(steps)))
        os.kill(job.process.pid if whom == "launcher" else pid_of(job, 1), number)
        status = job.wait()
    result = json.loads(re.search(r"^\{.*", job.stdout, re.MULTILINE)[0])
    assert (result["interrupted"], result["error"]) == (True, None)
    assert whom == "launcher" or status == 128 + number  # A launcher that was signalled picks its own status.
    for page in (tmp_path / f"run.rank{rank}.prom" for rank in (0, 1)):
        assert f'tapewatch_train_steps_total{{model="default"}} {result["steps"]}' in page.read_text()


def test_prometheus_scrapes_both_ranks_and_the_alert_names_the_slow_one(tmp_path):
    targets, rules = tmp_path / "targets.json", tmp_path / "rules.yml"
    rules.write_text(json.dumps(rule_file(SHORT)))
    fault = "rank=1,site=op,match=ResourceApplyAdam,delay=0.3"
    with mpi.started(tmp_path, *TRAIN, *FOREVER, "--file-sd", targets, "--inject", fault) as job:
        slow = job.wait_for(r"Rank 1 serves http://(\S+)/metrics")[1]
        discovery = [{"files": [str(targets)]}]
        with Prometheus(tmp_path / "prometheus", [], [rules], "500ms", file_sd_configs=discovery) as server:
            stepping = server.wait_for("tapewatch_train_steps_total > 0", lambda found: len(found) == 2, 90)
            firing = server.wait_for(
                'ALERTS{alertname="TapewatchStraggler", alertstate="firing"}', timeout=90
            )
    assert {labels["rank"] for labels, _ in stepping} == {"0", "1"}
    assert [(labels["rank"], labels["instance"]) for labels, _ in firing] == [("1", slow)]


def test_without_mpi4py_a_launched_run_refuses_to_train(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    job = mpi.finished(tmp_path, *TRAIN, env={"PYTHONPATH": str(tmp_path)})
    assert (job.process.returncode, job.stdout) == (1, "")
    assert 'pip install ".[mpi]"' in job.stderr


def test_a_fault_for_a_rank_that_does_not_exist_is_refused():
    done = command.run("train", "--port", 0, "--inject", "site=op,nan,rank=1")
    assert done.returncode == 1
    assert "rank must be one number from 0 to 0" in done.stderr
