import json
import math
import subprocess
import sys

import matplotlib.image
import pytest

from tapewatch.cli.train.plot import MAX_SPANS, Plot
from tapewatch.runtime.training import OpTime


def train(*arguments, prelude=""):
    script = f"{prelude}\nfrom tapewatch.cli import main; main()"
    command = [sys.executable, "-c", script, "train", "--port=0", "--epochs=1", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def has_red(path):
    red, green, blue, _ = matplotlib.image.imread(path).transpose(2, 0, 1)
    return ((red > 0.7) & (green < 0.4) & (blue < 0.4)).any()


def test_a_run_is_drawn_with_its_failed_steps(tmp_path):
    fault = "site=op,match=MatMul,error=INTERNAL,after=20,times=1"
    done = train("--plot", tmp_path / "run.png", "--inject", fault, "--on-error=skip", "--json")
    assert json.loads(done.stdout)["failed_steps"] == 1
    assert has_red(tmp_path / "run.png")


@pytest.mark.parametrize(
    ("name", "prelude", "message"),
    [
        ("absent/run.png", "", "cannot write the plot"),
        ("run.doc", "", "ends in .png"),
        ("run.png", "import sys; sys.modules['matplotlib'] = None", '".[plot]"'),
    ],
)
def test_what_would_fail_at_the_end_fails_before_training(tmp_path, name, prelude, message):
    done = train("--plot", tmp_path / name, prelude=prelude)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert message in line


def test_checking_the_path_changes_nothing(tmp_path):
    (tmp_path / "old.png").write_text("kept")
    Plot(tmp_path / "old.png"), Plot(tmp_path / "new.png")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.png": "kept"}


def test_a_long_run_takes_bounded_memory_and_keeps_its_spike(tmp_path):
    plot = Plot(tmp_path / "run.png")
    for step in range(50_001):
        plot.add(99.0 if step == 12_345 else 1.0)
        assert len(plot.spans) <= MAX_SPANS
    assert sum(span.steps for span in plot.spans) == 50_001
    assert sum(span.total for span in plot.spans) == 50_099
    assert [span.high for span in plot.spans if span.high != 1] == [99]
    plot.save([OpTime("MatMul", 1, 1.0)], 0.5)
    assert not has_red(tmp_path / "run.png")


@pytest.mark.parametrize("losses", [[], [None, math.nan], [0.0], [1e38, 1e-38]])
def test_any_run_can_be_drawn_and_an_ops_name_is_not_mathematics(tmp_path, losses):
    plot = Plot(tmp_path / "run.svg")
    for loss in losses:
        plot.add(loss)
    plot.save([OpTime(r"$\nope{$", 1, 0.0)] * len(losses), math.nan)
    assert "Time by op" in (tmp_path / "run.svg").read_text()
