"""Scripts as TensorFlow's users write them print the same on TensorFlow and, with the import changed, on tapewatch."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
SEPARATOR = "--- next script ---"

# TensorFlow's own printing does not go through sys.stdout, so the output is taken from the process.
ON_TENSORFLOW = f"""
import runpy, sys
for path in sys.argv[1:]:
    runpy.run_path(path, run_name="__main__")
    print({SEPARATOR!r})
"""


def with_our_import(source):
    source = source.replace("import tensorflow as tf", "import tapewatch.runtime as tf")
    return re.sub(r"^from tensorflow\b", "from tapewatch.runtime", source, flags=re.MULTILINE)


def test_scripts_print_what_they_do_on_tensorflow(tmp_path, capsys):
    """It is one test, so that a run on several workers starts TensorFlow only once."""
    pytest.importorskip("tensorflow")
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(tmp_path)}
    command = [sys.executable, "-u", "-c", ON_TENSORFLOW, *SCRIPTS]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=tmp_path, timeout=1200
    )
    assert done.returncode == 0, done.stderr
    *outputs, _ = done.stdout.split(SEPARATOR)
    assert len(outputs) >= 10
    for script, expected in zip(SCRIPTS, outputs, strict=True):
        (tmp_path / script.name).write_text(with_our_import(script.read_text()))
        with tw.Context():
            capsys.readouterr()
            runpy.run_path(str(tmp_path / script.name), run_name="__main__")
            actual = capsys.readouterr().out
            assert NUMBER.sub(" ", actual).split() == NUMBER.sub(" ", expected).split(), script.name
            ours, theirs = (np.array(NUMBER.findall(text), float) for text in (actual, expected))
            assert len(theirs) > 3
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-4, err_msg=script.name)
