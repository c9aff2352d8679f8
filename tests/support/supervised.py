"""Runs a script under `tapewatch run`, and reads what was exported."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress

from prometheus_client.parser import text_string_to_metric_families

from .command import COMMAND
from .prometheus import fetch

PRELUDE = """\
import os, signal, subprocess, sys, time
from tapewatch import monitoring

def count(amount=1):
    monitoring.Counter("/app/items", "Items.").get_cell().increase_by(amount)

def flush():
    from tapewatch.monitoring.processes import protocol, sender
    assert not sender.ask(os.environ["PYTHONPATH"].split(os.pathsep)[0], [os.getpid()], protocol.FLUSH, 60)

def launch(rank, *arguments):
    return subprocess.Popen([sys.executable, __file__, *arguments], env={**os.environ, "RANK": str(rank)})

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

RANK = os.environ.get("RANK")
"""


class Page:
    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def by(self, name, label, **labels):
        """The values of a metric, by one label. A series without that label is under None."""
        return {
            each.labels.get(label): each.value
            for each in self.samples
            if each.name in (name, f"tapewatch_{name}") and labels.items() <= each.labels.items()
        }

    def value(self, name, **labels):
        return self.by(name, "rank", **labels).get(labels.get("rank"))

    @property
    def ending(self):
        """The state, the exit code, the cause and the rank that failed first."""
        (state,) = (state for state, value in self.by("run_state", "state").items() if value)
        cause = next(iter(self.by("run_cause_info", "value")), None)
        return state, self.value("run_exit_code"), cause, self.value("run_first_failed_rank")


def python(folder, script):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(script))
    return [sys.executable, str(folder / "job.py")]


def command_line(folder, command, flags=()):
    own = ["--port", "0", "--metrics-file", str(folder / "run.prom"), *map(str, flags)]
    return [COMMAND, "run", *own, "--", *(python(folder, command) if isinstance(command, str) else command)]


def _default_signals():
    """A shell makes the jobs that it runs in the background ignore some."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.05)
    return result


class Job(subprocess.Popen):
    """`line()` waits for the job's next line of output, and `finish()` for its end."""

    def __init__(self, folder, command, flags, **options):
        self._folder = folder
        with open(folder / "stderr", "w") as errors:
            defaults = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "cwd": folder}
            defaults |= {"text": True, "start_new_session": True, "preexec_fn": _default_signals}
            super().__init__(command_line(folder, command, flags), **defaults | options)

    @property
    def said(self):
        return (self._folder / "stderr").read_text()

    @property
    def url(self):
        return until(lambda: re.search(r"tapewatch: metrics at (\S+)\n", self.said))[1]

    def line(self):
        return self.stdout.readline().strip()

    def tell(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def scrape(self, *names):
        """The supervisor does not wait for a scraper that asks only for some names."""
        query = "&".join(f"name[]={name}" for name in names)
        return Page(fetch(f"{self.url}?{query}"))

    def finish(self):
        self.output = self.communicate(timeout=180)[0]
        return Page((self._folder / "run.prom").read_text())


@contextmanager
def started(folder, command, *flags, **options):
    """`command` is a list of words, or the text of a script."""
    with Job(folder, command, flags, **options) as job:
        try:
            yield job
        finally:
            job.terminate()  # So that it removes its folder.
            with suppress(subprocess.TimeoutExpired):
                job.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def finished(folder, command, *flags, **options):
    with started(folder, command, *flags, **options) as job:
        job.page = job.finish()
    assert job.page.value("run_exit_code") == job.returncode, job.said
    return job
