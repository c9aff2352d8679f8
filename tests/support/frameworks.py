"""What the tests of the adapters share."""

import os
import runpy
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tapewatch.monitoring.phase_names import PHASES
from tapewatch.runtime.training import load_digits

TRAIN = "/tapewatch/train/"
# A framework's import makes most of a million objects, and collecting garbage among them took a quarter of the time.
_START_CASES = """
import gc, sys
gc.disable()
import pytest

class FreezeImports:
    def pytest_collection_finish(self):
        gc.freeze()
        gc.enable()

sys.modules.update(dict.fromkeys({hidden!r}))
sys.exit(pytest.main(plugins=[FreezeImports()]))
"""


def require_modules(*names):
    """Skips without importing, since a child process does that. CI turns the skip into a failure."""
    for name in names:
        if find_spec(name) is None:
            pytest.skip(f"{name} is not installed")


def environment(**variables):
    return {**os.environ, "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "PYTEST_ADDOPTS": "", **variables}


def run_cases(*arguments, hidden=(), **variables):
    """The `hidden` modules cannot be imported there."""
    start = _START_CASES.format(hidden=hidden)
    command = [sys.executable, "-c", start, "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=900,
        cwd=Path(__file__).parents[2],
        env=environment(**variables),
    )
    assert done.returncode == 0, done.stdout + done.stderr


def digits(count=200):
    examples = load_digits().train
    return np.float32(examples.features[:count] / 16).reshape(-1, 64), examples.labels[:count]


def run_example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")


def counts(metrics, *names):
    return [metrics.delta(TRAIN + name) for name in names]


def gauge(metrics, name, **labels):
    return metrics.value(TRAIN + name, model="default", **labels)


def faults(metrics, **labels):
    return metrics.delta("/tapewatch/adapter/errors", **labels)


def logged(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tapewatch.adapters"]


def phase_times(metrics, **labels):
    """The phases that have taken any time."""
    times = {phase: metrics.delta(TRAIN + "phase_time", phase=phase, **labels) for phase in PHASES}
    return {phase: round(seconds, 6) for phase, seconds in times.items() if abs(seconds) > 1e-6}


class FakeClock:
    """Stands in for `time.perf_counter`, and moves only when told to."""

    def __init__(self, monkeypatch):
        self.now = float(round(time.perf_counter()))
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def sleep(self, seconds):
        self.now += seconds
