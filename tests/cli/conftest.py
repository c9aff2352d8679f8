import logging

import pytest
from typer.testing import CliRunner

import tapewatch.runtime as tw
from tapewatch.cli import app


@pytest.fixture
def tapewatch(monkeypatch):
    """Runs a command in this process, which saves a second of imports."""
    logger = logging.getLogger("tapewatch")
    for name in ("handlers", "propagate"):  # The command replaces them.
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def invoke(*arguments):
        with tw.Context():
            return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return invoke
