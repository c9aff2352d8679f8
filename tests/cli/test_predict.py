"""`tapewatch train` on the user's own model and task, and `tapewatch predict` on what it saved."""

import csv
import io

import numpy as np
import pytest

from support.command import run, train

MODEL = """
import tapewatch.runtime as tw
from sizes import WIDTH

def build(data):
    return tw.nn.Sequential([tw.nn.Dense(WIDTH, "tanh"), tw.nn.Dense(data.classes)])

def too_wide(data):
    return tw.nn.Dense(5)

def broken(data):
    return data.no_such_thing

if __name__ == "__main__":
    raise SystemExit("only a script runs this")
"""


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    areas, towns = random.uniform(30, 200, 300), random.choice(["Aa", "=Bb"], 300)
    rows = [f"{a:.1f},{t},{3000 * a + 1e5 * (t == 'Aa'):.2f}\n" for a, t in zip(areas, towns, strict=True)]
    (tmp_path / "houses.csv").write_text("area,town,price\n" + "".join(rows))
    (tmp_path / "net.py").write_text(MODEL)
    (tmp_path / "sizes.py").write_text("WIDTH = 16")
    return tmp_path


def predicted(folder, text):
    (folder / "new.csv").write_text(text)
    done = run("predict", "saved", "new.csv", cwd=folder)
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_a_regression_with_a_model_of_ones_own_predicts_without_its_source(folder):
    options = "--data houses.csv --label price --task regression --model net.py:build --optimizer sgd"
    result = train(*options.split(), "--learning-rate", 0.02, "--save", "saved", cwd=folder)
    assert result["test_accuracy"] is None
    assert 100 < result["test_mae"] < result["test_rmse"] < 10_000
    (folder / "net.py").unlink()
    rows = predicted(folder, "town,area\nAa,100\n=Bb,50\n")
    assert [float(row["price"]) for row in rows] == pytest.approx([400_000, 150_000], rel=0.1)

    (folder / "new.csv").write_text("town,area\nCc,100\n")
    done = run("predict", "saved", "new.csv", cwd=folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert "line 2, column 'town': training saw no 'Cc'" in done.stderr


def test_no_cell_of_the_output_can_become_a_formula(folder):
    train("--data", "houses.csv", "--label", "town", "--model", "net:build", "--save", "saved", cwd=folder)
    notes = ["@SUM(A1)", "-2+3", "a;=1+1", "-1.5", "\x07bell"]
    rows = predicted(folder, "+note,price,area\n" + "".join(f"{note},300000,100\n" for note in notes))
    assert [row["'+note"] for row in rows] == ["'@SUM(A1)", "'-2+3", "a;'=1+1", "-1.5", "\\x07bell"]
    assert {row["town"] for row in rows} == {"'=Bb"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model gone.py:build", "there is no file gone.py"),
        ("--model net.py:biuld", "net.py has no function 'biuld'"),
        ("--model net.py:broken", "no attribute 'no_such_thing' ("),
        ("--model net.py:too_wide", "must give one number for each label, but gave shape (2, 5)"),
        ("--save net.py/saved", "cannot take the model"),
    ],
)
def test_what_would_fail_later_is_refused_before_training(folder, options, message):
    given = f"train --port 0 --data houses.csv --label price --task regression {options}"
    done = run(*given.split(), cwd=folder)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Epoch" not in done.stderr
