"""However a job ends, the metrics and the closing account say how."""

import os
import re
import signal
import sys

import pytest

from support.command import run
from support.frameworks import environment, require_modules
from support.otlp import HttpReceiver
from support.prometheus import promtool_check_metrics
from support.supervised import finished, python, started, until
from tapewatch.jobs.attempts import Attempts
from tapewatch.jobs.oom import OomKills
from tapewatch.jobs.outcome import Outcome, State

TRAINS = """
monitor = monitoring.TrainingMonitor()
for step in range(1, 4):
    monitor.record_loss(1 / step)
    monitor.record_step(0.25 * step, examples=8)
    flush()
"""


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [
        ("pass", ("succeeded", 0, None)),
        ("sys.excepthook = lambda *_: None; 1 / 0", ("failed", 1, "ZeroDivisionError")),
        ("sys.exit(137)", ("failed", 137, "exit_code")),
        ("os._exit(4)", ("failed", 4, "exit_code")),
        ("os.kill(os.getpid(), signal.SIGKILL)", ("killed", 137, "SIGKILL")),
        ("raise KeyboardInterrupt", ("interrupted", 130, "SIGINT")),
    ],
)
def test_each_ending_is_told_apart_and_stops_the_run(tmp_path, last_line, ending):
    page = finished(tmp_path, TRAINS + last_line).page
    assert page.ending == (*ending, None)
    assert [page.value(f"train_{name}") for name in ("steps_total", "running")] == [3, 0]
    assert page.by("process_heartbeat_timestamp_seconds", "role") == {}


def test_a_failure_ends_with_an_account(tmp_path):
    job = finished(tmp_path, f"{TRAINS}held = b'x' * 200_000_000\nraise MemoryError")
    account, _ = job.said.split("tapewatch: verdict: failed\n")
    first, cause, memory, *steps = re.findall(r"^tapewatch: +(.*)", account, re.MULTILINE)[1:]
    assert re.fullmatch(r"the job failed after [\d.]+ s, with exit status 1", first)
    assert cause.split() == ["cause", "MemoryError"]
    assert 200 <= int(re.fullmatch(r"peak memory +(\d+) MB in the largest process", memory)[1]) < 400
    assert steps[-1] == "step 3       loss 0.3333, 750.00 ms a step"
    assert len(steps) == 3
    promtool_check_metrics(job.page.text)


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [("raise OSError", ("failed", 1, "OSError")), ("os.kill(os.getpid(), 9)", ("killed", 137, "SIGKILL"))],
)
def test_a_shell_between_hides_nothing(tmp_path, last_line, ending):
    job = finished(tmp_path, ["sh", "-c", '"$@"; exit $?', "sh", *python(tmp_path, last_line)])
    assert job.page.ending == (*ending, None)


@pytest.mark.parametrize(
    ("number", "handler", "ending"),
    [
        (signal.SIGINT, "lambda *_: sys.exit(1)", ("interrupted", 1, "SIGINT")),
        (signal.SIGTERM, "lambda *_: sys.exit(0)", ("interrupted", 0, "SIGTERM")),
        (signal.SIGHUP, "signal.SIG_DFL", ("killed", 129, "SIGHUP")),
    ],
)
def test_only_ctrl_c_and_a_clean_stop_count_as_interrupted(tmp_path, number, handler, ending):
    script = f"signal.signal({number}, {handler}); say('ready')\nwhile True: time.sleep(0.05)"
    with started(tmp_path, script) as job:
        job.line()
        job.send_signal(number)
        assert job.finish().ending == (*ending, None)


@pytest.mark.parametrize(
    ("failure", "ending"),
    [
        ("raise ValueError", ("failed", 1, "ValueError")),
        ("raise SystemExit(3)", ("failed", 1, "exit_code")),
        ("os.kill(os.getpid(), signal.SIGKILL)", ("killed", 1, "SIGKILL")),
    ],
)
def test_the_rank_that_failed_is_not_one_that_it_brought_down(tmp_path, failure, ending):
    """Rank 0 notices the loss of its peer even before that has ended, and the launcher terminates rank 1."""
    script = f"""
        if RANK is None:
            waiting = launch(1)
            launch(0).wait()
            launch(2).wait()
            while not os.path.exists("waits"):
                time.sleep(0.05)
            waiting.terminate()
            waiting.wait()
            raise ChildProcessError
        flush()
        if RANK == "0":
            raise RuntimeError("Connection closed by peer [127.0.0.1]:1")
        if RANK == "1":
            open("waits", "w").close()
            time.sleep(600)
        {failure}
    """
    job = finished(tmp_path, script)
    assert job.page.ending == (*ending, 2)
    assert re.search(r"rank +2 failed first", job.said)


def test_torchruns_restarts_are_counted_and_no_count_falls(tmp_path):
    require_modules("torch")
    script = """
        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        count(10)
        flush()
        open(f"began-{attempt}-{RANK}", "w").close()
        while len([name for name in os.listdir() if name.startswith(f"began-{attempt}")]) < 2:
            time.sleep(0.05)
        if RANK == str(attempt % 2):
            raise [KeyError, IndexError][attempt]
        time.sleep(600)
    """
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        *rendezvous,
        "--nproc-per-node=2",
        "--max-restarts=1",
    )
    # On Kubernetes, torchrun itself is given a RANK, which is its host's number.
    page = finished(tmp_path, [*torchrun, python(tmp_path, script)[1]], env=environment(RANK="0")).page
    assert page.ending == ("failed", 1, "IndexError", 1)
    assert page.value("run_restarts_total") == 1
    assert page.by("app_items_total", "rank") == {"0": 20, "1": 20}


def test_ranks_that_torch_spawns_are_told_apart_without_any_variable(tmp_path):
    require_modules("torch")
    script = """
        import torch

        def main(rank):
            torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            count(rank + 1)
            flush()
            torch.distributed.barrier()
            if rank == 1:
                raise FloatingPointError
            time.sleep(600)

        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    page = finished(tmp_path, script, env=environment(GLOO_SOCKET_IFNAME="lo")).page
    assert page.by("app_items_total", "rank") == {"0": 1, "1": 2}
    assert page.ending == ("failed", 1, "FloatingPointError", 1)


def test_a_shell_loop_restarts_but_a_second_stage_and_an_exec_do_not(tmp_path):
    script = f"""{TRAINS}
if sys.argv[1] == "exec":
    os.execv(sys.executable, [sys.executable, __file__, "0"])
sys.exit(int(sys.argv[1]))
"""
    stages = '"$@" 0; "$@" exec; "$@" raises; "$@" 0'
    page = finished(tmp_path, ["sh", "-c", stages, "sh", *python(tmp_path, script)]).page
    assert (page.ending[0], page.value("run_restarts_total"), page.value("train_steps_total")) == (
        "succeeded",
        1,
        15,
    )


@pytest.mark.parametrize("execute", ["os.execlp('true', 'true')", "os.execlpe('true', 'true', os.environ)"])
def test_what_was_counted_just_before_an_exec_arrives(tmp_path, execute):
    script = f"""
        flush()
        count(2)
        try:
            os.execv("missing", ["missing"])
        except FileNotFoundError as error:
            assert error.__traceback__.tb_next is None
            count(3)
        {execute}
    """
    page = finished(tmp_path, script).page
    assert (page.ending[0], page.value("app_items_total")) == ("succeeded", 5)


def test_an_endpoint_that_was_scraped_stays_until_the_ending_has_been(tmp_path):
    with started(tmp_path, "input(); sys.exit(5)") as job:
        assert job.scrape().ending == ("running", None, None, None)
        job.tell()
        until(lambda: "Waiting for the ending to be scraped" in job.said)
        assert job.scrape().ending == ("failed", 5, "exit_code", None)
        assert job.wait(60) == 5


def test_ctrl_c_ends_the_lingering_and_keeps_the_jobs_status(tmp_path):
    with started(tmp_path, ["false"], "--linger", 600) as job:
        until(lambda: "for 600 s more" in job.said)
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 1


def test_the_ending_and_the_ranks_are_pushed_over_otlp(tmp_path):
    with HttpReceiver() as receiver:
        flags = "--otlp-endpoint", receiver.url, "--run-name", "first"
        finished(tmp_path, f"{TRAINS}os.kill(os.getpid(), 9)", *flags, env={**os.environ, "RANK": "5"})
        assert receiver.total("tapewatch.train.steps", model="default", rank="5") == 3
        assert receiver.total("tapewatch.run.state", state="killed") == 1
        assert receiver.total("tapewatch.process.cpu_time", role="main", rank="5") > 0
        assert receiver.resources()[-1]["tapewatch.run.name"] == "first"
        assert "rank" not in receiver.resources()[-1]


def test_a_job_that_cannot_start_does_not_stay_running_in_its_exports():
    with HttpReceiver() as receiver:
        done = run("run", "--port", 0, "--otlp-endpoint", receiver.url, "--pushgateway", "ftp://x", "true")
        assert done.returncode == 1
        assert [receiver.total("tapewatch.run.state", state=each) for each in ("running", "failed")] == [0, 1]


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/jobs/7\n", "jobs/7/memory.events"),
        ("0::/jobs/7/step\n", "jobs/7/memory.events"),
        ("0::/seen/from/the/host\n", "memory.events"),
        ("5:cpu:/\n4:memory:/jobs/7\n0::/\n", "memory/jobs/7/memory.oom_control"),
    ],
)
def test_a_kill_for_memory_is_named_where_the_cgroup_tells(tmp_path, groups, file):
    for path, text in (
        ("proc/self/cgroup", groups),
        (f"sys/fs/cgroup/{file}", "oom_kill_disable 0\noom_kill 4\n"),
    ):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    kills = OomKills(tmp_path)
    assert Attempts().judge(1, -9, None, kills.happened_lately()) == Outcome(State.KILLED, 137, "SIGKILL")
    (tmp_path / path).write_text("oom_kill_disable 0\noom_kill 5\n")
    assert Attempts().judge(1, -9, None, kills.happened_lately()) == Outcome(State.KILLED, 137, "oom_kill")
    # The process that was killed was another job's.
    assert Attempts().judge(1, 2, None, kills.happened_lately()) == Outcome(State.FAILED, 2, "exit_code")


def test_without_a_cgroup_no_kill_is_for_memory(tmp_path):
    assert not OomKills(tmp_path).happened_lately()
