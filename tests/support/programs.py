"""Runs a real program in the background for the length of a `with` block."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest


def require(program):
    """The program's path. Without it the test is skipped, which CI turns into a failure."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def eventually(check, describe, timeout=120, pause=0.02):
    """Polls `check` and returns its first true result. `describe()` says what never happened."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"After {timeout} s: {describe()}")
        time.sleep(pause)
    return result


class Program:
    """A subclass gives `command()`, and `wait_until_ready()` returns once the program answers."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self._log = self.directory / f"{type(self).__name__.lower()}.log"

    def environment(self):
        """None for that of the tests."""

    def __enter__(self):
        command = self.command()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self.environment(),
            )
        try:
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.wait()

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern, timeout=120):
        def find():
            assert self._process.poll() is None, f"{self._process.args[0]} exited:\n{self.log()}"
            return re.search(pattern, self.log())

        return eventually(find, lambda: f"no {pattern!r} in the log:\n{self.log()}", timeout)

    def port_from_log(self):
        """The port that one of the Prometheus project's servers bound when given port 0."""
        return int(self.wait_for_log(r'"Listening on" address=127\.0\.0\.1:(\d+)')[1])
