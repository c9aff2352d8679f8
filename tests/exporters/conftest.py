import os
import subprocess
import sys
import textwrap

import pytest

from support.otlp import GrpcReceiver, HttpReceiver
from support.programs import require
from tapewatch import monitoring


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith("OTEL_") or variable == "TAPEWATCH_METRICS_TOKEN":
            monkeypatch.delenv(variable)


@pytest.fixture
def registry():
    return monitoring.CollectionRegistry()


@pytest.fixture
def watched(metrics, registry):
    with metrics.watch(registry) as view:
        yield view


@pytest.fixture
def jobs(registry):
    """The cell of the counter /app/jobs."""
    return monitoring.Counter("/app/jobs", "Jobs done.", registry=registry).get_cell()


@pytest.fixture
def http():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def rpc():
    with GrpcReceiver() as receiver:
        yield receiver


@pytest.fixture(params=["http", "rpc"])
def receiver(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    )
    subprocess.run([require("openssl"), *command.split()], cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture
def run_script():
    """Runs a program that has `exporters`, `monitoring` and the cell `jobs`, and returns it finished."""

    def run(script, *arguments):
        prelude = (
            "import os, sys, time\n"
            "from tapewatch import exporters, monitoring\n"
            "jobs = monitoring.Counter('/app/jobs', 'Jobs done.').get_cell()\n"
        )
        command = [sys.executable, "-c", prelude + textwrap.dedent(script), *map(str, arguments)]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert finished.returncode == 0, finished.stderr
        assert "Traceback" not in finished.stderr, finished.stderr
        return finished

    return run
