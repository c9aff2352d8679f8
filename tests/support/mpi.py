"""Runs real MPI jobs on this machine. MPI is never started in the process of the tests."""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from .programs import eventually, require

# Shared memory and loopback only, for both of the network layers that MPICH's wheel holds.
LOCAL = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "HYDRA_IFACE": "lo", "HYDRA_LAUNCHER": "fork"}
DEADLINE = 120


class Job:
    """Its output goes to files, so that a full pipe cannot pass for a hang."""

    def __init__(self, folder, ranks, command, env):
        beside = Path(sys.executable).with_name("mpiexec")
        launcher = beside if beside.exists() else require("mpiexec")
        self._out, self._err = folder / "job.out", folder / "job.err"
        settings = {key: value for key, value in {**os.environ, **LOCAL, **env}.items() if value is not None}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                [launcher, "-n", str(ranks), *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder,
                env=settings,
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait_until(self, check):
        def passed():
            has_ended = self.process.poll() is not None
            result = check()
            assert result or not has_ended, f"the job has ended:\n{self.stdout}{self.stderr}"
            return result

        return eventually(passed, lambda: self.stdout + self.stderr, DEADLINE)

    def wait_for(self, pattern):
        return self.wait_until(lambda: re.search(pattern, self.stderr))

    def wait(self):
        """The exit status."""
        eventually(lambda: self.process.poll() is not None, lambda: f"a hang:\n{self.stderr}", DEADLINE)
        return self.process.returncode


@contextmanager
def started(folder, *command, ranks=2, env=None):
    """A job in the background. None in `env` unsets a variable."""
    job = Job(folder, ranks, command, env or {})
    try:
        yield job
    finally:
        job.process.kill()  # Its proxy notices, and kills the ranks.
        job.process.wait()


def script(folder, text):
    """The command for a script that has `np`, `tw` and `dist` imported."""
    header = "import numpy as np\nimport tapewatch.runtime as tw\nfrom tapewatch.runtime import distribute as dist\n"
    (folder / "job.py").write_text(header + textwrap.dedent(text))
    return sys.executable, "job.py"


def finished(folder, *command, **options):
    with started(folder, *command, **options) as job:
        job.wait()
    return job
