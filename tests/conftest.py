import gc
import os
import subprocess
import sys
import textwrap

import pytest

from tapewatch.monitoring import CollectionRegistry
from tapewatch.monitoring.testing import Metrics

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow chooses by the CPU whether to use oneDNN, and without it cannot differentiate a dilated convolution.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
# Tests run side by side, and BLAS threads that wait for a busy core slow a small product a hundredfold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _forbid_skipping_in_ci(report):
    """CI installs every program and oracle, so a skip there would hide a test that no longer runs."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"A test may not skip in CI: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skipping_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skipping_in_ci((yield))


def pytest_collection_finish():
    """Otherwise each full collection of garbage would walk through TensorFlow and all the tests."""
    gc.collect()
    gc.freeze()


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
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def live_bytes(registry, watched):
    """Runs the test in a context of its own with the collector off, and gives a reader of its tensors' bytes."""
    import tapewatch.runtime as tw

    gc.disable()
    try:
        with tw.Context(registry):
            yield lambda: watched.value("/tapewatch/tensor/live")
    finally:
        gc.enable()


@pytest.fixture
def new_op():
    """Registers ops for one test, by default of one input like their output. The op suite must not meet them."""
    import tapewatch.runtime as tw
    from tapewatch.runtime.core import registry

    names = []

    def register(name, **fields):
        op = tw.register_op(
            tw.OpDef(name=name, **{"inputs": {"x": "T"}, "infer": lambda x, **_: x, **fields})
        )
        names.append(name)
        return op

    yield register
    for name in names:
        registry._remove(name)
