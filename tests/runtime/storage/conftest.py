import logging

import pytest

import tapewatch.runtime as tw


@pytest.fixture(autouse=True)
def _own_random_state_and_faults(monkeypatch):
    # A command that ran earlier in this process keeps the log to itself.
    monkeypatch.setattr(logging.getLogger("tapewatch"), "propagate", True)
    with tw.Context():
        tw.random.set_seed(0)
        yield
