"""The manual's Python runs, as does that of the released manual. Its links lead somewhere, and the examples learn."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/guides/*.md"))]
RELEASED = sorted(ROOT.glob("tests/fixtures/manual/*.txt"))
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_examples(code, folder):
    for framework in {"torch", "jax", "keras"} & set(re.findall(r"^import (\w+)", code, re.MULTILINE)):
        if not find_spec(framework):
            pytest.skip(f"{framework} is not installed")
    (folder / "test_page.py").write_text(code)
    has_tests = re.search(r"^def test_", code, re.MULTILINE)
    python(*(["-m", "pytest", "-q"] if has_tests else []), "test_page.py", cwd=folder)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, tmp_path):
    run_examples("\n\n".join(BLOCK.findall(page.read_text())), tmp_path)


@pytest.mark.parametrize("page", RELEASED, ids=lambda page: page.stem)
def test_the_examples_of_the_released_manual_still_run(page, tmp_path):
    run_examples(page.read_text(), tmp_path)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    paths = [page.relative_to(ROOT) for page in PAGES[1:] if page.name != "index.md"]
    assert [path for path in paths if f"({path})" not in readme] == []


def test_the_reference_pages_are_current(tmp_path):
    python("-m", "support.reference", tmp_path, cwd=ROOT / "tests")
    expected, found = (
        {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.md")}
        for folder in (tmp_path, ROOT / "docs" / "reference")
    )
    stale = [name for name in {*expected, *found} if expected.get(name) != found.get(name)]
    assert stale == [], "run `make docs`"


@pytest.mark.parametrize(
    "command", [["train_digits.py", "0"], ["own_loop.py"]], ids=lambda command: command[0]
)
def test_the_digit_examples_reach_96_percent(command, tmp_path):
    output = python(ROOT / "examples" / command[0], *command[1:], cwd=tmp_path)
    assert float(re.search(r"Test accuracy ([\d.]+)%", output)[1]) >= 96
