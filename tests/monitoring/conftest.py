import subprocess
import sys
import textwrap

import pytest

from tapewatch.monitoring import CollectionRegistry
from tapewatch.monitoring.testing import Metrics


@pytest.fixture
def registry():
    return CollectionRegistry()


@pytest.fixture
def watched(registry):
    return Metrics(registry)


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a process of its own, where a hang or a crash fails one test only."""

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout.strip()

    return run
