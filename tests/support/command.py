"""Runs the `tapewatch` command as a user would."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("tapewatch"))


def run(*arguments, **options):
    command = [COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def train(*arguments, status=0, **options):
    """The JSON result of a run on a free port."""
    done = run("train", "--port", 0, "--json", *arguments, **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


@contextmanager
def training(*arguments):
    """A run in the background, with `.url` once it serves. `.stdout.readline()` waits for its result."""
    command = [COMMAND, "train", "--port", "0", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            first = process.stderr.readline()
            found = re.fullmatch(r"Metrics at (http://(127\.0\.0\.1:\d+)/metrics)\n", first)
            assert found, first
            process.url, process.address = found.groups()
            yield process
        finally:
            process.kill()
