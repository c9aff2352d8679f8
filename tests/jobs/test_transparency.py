"""A job cannot tell that it is watched."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import termios

import psutil
import pytest

from support.command import run
from support.supervised import finished, python, started, until


def test_input_output_arguments_descriptors_and_status_are_those_of_a_bare_run(tmp_path):
    script = """
        import multiprocessing, threading
        def fail():
            raise KeyError("in a child")
        child = multiprocessing.get_context("fork").Process(target=fail)
        child.start()
        child.join()
        os.write(int(sys.argv[1]), b"through")
        print(sys.stdin.read(), sys.argv[2:], sys.path, threading.active_count())
        print([signal.getsignal(number) for number in range(1, 23)], signal.pthread_sigmask(signal.SIG_BLOCK, []))
        print([name for name in ("numpy", "torch", "tapewatch.runtime") if name in sys.modules])
        sys.exit(7)
    """
    readable, writable = os.pipe()
    command = [*python(tmp_path, script), str(writable), "--port", "$HOME", "two words", "--help"]
    options = {"pass_fds": [writable], "preexec_fn": None}
    bare = subprocess.run(command, input="text", capture_output=True, text=True, timeout=60, **options)
    with started(tmp_path, command, **options) as job:
        output, _ = job.communicate("text", timeout=60)
    os.close(writable)
    with open(readable, "rb") as pipe:
        assert pipe.read() == b"through" * 2
    assert (job.returncode, output) == (7, bare.stdout)
    assert [
        line for line in job.said.splitlines() if not line.startswith("tapewatch: ")
    ] == bare.stderr.splitlines()


def test_the_users_own_sitecustomize_runs_too(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MARK = 'theirs'")
    script = "import sitecustomize; print(sitecustomize.MARK); count()"
    job = finished(tmp_path, script, env={**os.environ, "PYTHONPATH": str(tmp_path / "own")})
    assert (job.output, job.page.value("app_items_total")) == ("theirs\n", 1)


def test_a_python_without_tapewatch_runs_as_usual_and_one_line_says_so(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    job = finished(tmp_path, [tmp_path / "bare/bin/python", "-c", "print('ran')"], env=environment)
    assert (job.output, job.page.ending) == ("ran\n", ("succeeded", 0, None, None))
    assert job.said.splitlines()[1:] == [
        "tapewatch: no Python with tapewatch has started, so only the outcome and process metrics are known"
    ]


def test_a_command_that_is_not_python_has_its_outcome_and_process_metrics(tmp_path):
    with started(tmp_path, ["sh", "-c", "yes | head -1; read line; exit 3"]) as job:
        assert job.line() == "y"
        names = "tapewatch_process_resident_memory_bytes", "tapewatch_process_alive"
        until(lambda: job.scrape(*names).value("process_alive", role="main") == 1)
        assert job.scrape(*names).value("process_resident_memory_bytes", role="main") > 0
        assert job.finish().ending == ("failed", 3, "exit_code", None)
    assert "Broken pipe" not in job.said  # `yes` got SIGPIPE, which Python itself ignores.


def test_a_script_without_a_first_line_for_its_interpreter_runs_as_in_a_shell(tmp_path):
    (script := tmp_path / "train.sh").write_text('echo "$1"')
    script.chmod(0o755)
    assert finished(tmp_path, [script, "two words"]).output == "two words\n"


COUNTS_SIGNALS = """
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    say("ready", sys.stdin.isatty())
    while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
        say(signal.Signals(number).name)
"""


def test_a_signal_arrives_once_whether_sent_by_the_terminal_to_the_group_or_to_the_supervisor(tmp_path):
    keyboard, terminal = os.openpty()

    def take_the_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    with started(tmp_path, COUNTS_SIGNALS, stdin=terminal, preexec_fn=take_the_terminal) as job:
        assert job.line() == "ready True"
        for name, send in [
            ("SIGINT", lambda: os.write(keyboard, b"\x03")),
            ("SIGINT", lambda: os.kill(job.pid, signal.SIGINT)),
            ("SIGTERM", lambda: os.killpg(job.pid, signal.SIGTERM)),
            ("SIGTERM", lambda: os.kill(job.pid, signal.SIGTERM)),
        ]:
            send()
            assert job.line() == name
            # The supervisor passes signals on in order, so a second copy would come before this one.
            job.send_signal(signal.SIGUSR1)
            assert job.line() == "SIGUSR1"
        job.send_signal(signal.SIGUSR2)
        job.finish()
    os.close(keyboard)
    os.close(terminal)
    assert (job.returncode, job.output) == (0, "")


def test_a_job_in_a_group_of_its_own_gets_the_signal_that_was_sent_to_ours(tmp_path):
    with started(tmp_path, "os.setpgid(0, 0); say('ready'); sys.stdin.read()") as job:
        job.line()
        os.killpg(job.pid, signal.SIGTERM)
        job.wait(60)
        assert job.finish().ending == ("killed", 143, "SIGTERM", None)


def test_a_signal_that_nohup_ignores_stays_ignored(tmp_path):
    script = "print(signal.getsignal(signal.SIGHUP).name)"
    job = finished(tmp_path, script, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert job.output == "SIG_IGN\n"


def test_nothing_is_left_behind(tmp_path):
    script = """
        say(os.environ["PYTHONPATH"].split(os.pathsep)[0])
        say(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        sys.stdin.read()
    """
    with started(tmp_path, script) as job:
        folder, _ = job.line(), job.line()
        assert os.stat(folder).st_mode & 0o777 == 0o700
        everything = psutil.Process(job.pid).children(recursive=True)
        assert job.finish().ending[0] == "succeeded"
        assert [each for each in everything if each.is_running()] == []
    assert not os.path.exists(folder)
    assert "ended 1 process that the job left running" in job.said


def test_the_job_goes_on_when_the_supervisor_is_killed(tmp_path):
    script = """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        say(os.environ["PYTHONPATH"].split(os.pathsep)[0])
        input()
        count()
        if os.fork() == 0:
            os._exit(0)
        say(os.wait()[1], subprocess.run([sys.executable, "-c", "pass"]).returncode)
        from tapewatch.monitoring.processes import reporting
        reporting._finish()
        say("done")
    """
    with started(tmp_path, script, env={**os.environ, "TMPDIR": "/tmp"}) as job:
        folder = job.line()
        job.kill()
        job.wait()
        job.tell()
        assert job.stdout.read() == "0 0\ndone\n"
    subprocess.run(["rm", "-r", folder], check=True)
    assert len(job.said.splitlines()) == 1


def test_a_stuck_supervisor_never_stalls_the_job_and_loses_nothing(tmp_path):
    script = """
        cells = monitoring.Counter("/app/wide", "More than a socket's buffer holds.", "key")
        say("ready")
        input()
        for _ in range(2):
            for key in range(1000):
                cells.get_cell(f"{key:>1000}").increase_by(1)
            flush()
        say("went on")
        input()
        flush()
    """
    with started(tmp_path, script) as job:
        job.line()
        job.send_signal(signal.SIGSTOP)
        job.tell()
        assert job.line() == "went on"
        job.send_signal(signal.SIGCONT)
        name = "app_wide_total"
        until(lambda: list(job.scrape(name).by(name, "key").values()) == [2] * 1000)
        job.tell()
        assert job.finish().ending[0] == "succeeded"


def test_nothing_is_written_to_a_descriptor_that_the_job_has_closed_and_reused(tmp_path):
    script = """
        import socket
        from tapewatch.monitoring.processes import reporting
        flush()
        with reporting._sender._lock:
            os.closerange(3, 100)
            pairs = [socket.socketpair() for _ in range(5)]
        count()
        reporting._finish()
        for one, other in pairs:
            one.send(b"a"), other.send(b"b")
            assert (one.recv(99), other.recv(99)) == (b"b", b"a")
    """
    assert finished(tmp_path, script).returncode == 0


def test_a_long_temporary_folder_does_not_overflow_the_sockets_path(tmp_path):
    (long := tmp_path / ("x" * 120)).mkdir()
    assert (
        finished(tmp_path, "count()", env={**os.environ, "TMPDIR": str(long)}).page.value("app_items_total")
        == 1
    )


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--port", "busy"], 1, "the port is in use"),
        (["--stall", "nan"], 2, "must be 0 or more"),
        (["--stal", "1"], 2, "unrecognized arguments: --stal"),
        (["--tls-key", "key"], 2, "--tls-key needs --tls-cert"),
        (["--inject", "site=op"], 2, "site must be snapshot or gpu"),
        (["--port", 0, "--pushgateway", "ftp://x"], 1, "must be an http or https URL"),
        (["--port", 0, "no-such-command"], 127, "cannot run no-such-command"),
        (["--port", 0, __file__], 126, "Permission denied"),
    ],
)
def test_what_is_wrong_is_refused_before_the_job_starts(tmp_path, flags, status, words):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        flags = [busy.getsockname()[1] if flag == "busy" else flag for flag in flags]
        done = run("run", *flags, "touch", tmp_path / "began")
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr
    assert not (tmp_path / "began").exists()


def test_the_supervisor_imports_nothing_heavy(run_python):
    script = """
        import sys
        from tapewatch.cli import main
        sys.argv[1:] = ["run", "--port", "0", "true"]
        try:
            main()
        except SystemExit as end:
            heavy = "numpy", "opentelemetry", "rich", "tapewatch.runtime", "typer", "urllib3", "wrapt"
            print(end.code, [name for name in heavy if name in sys.modules])
    """
    assert run_python(script) == "0 []"


def test_the_version_is_the_installed_one():
    from importlib.metadata import version

    assert run("--version").stdout == f"tapewatch {version('tapewatch')}\n"
