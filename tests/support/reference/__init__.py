"""The pages under docs/reference/, which are generated from the code. `make docs` writes them."""

from pathlib import Path

FOLDER = Path(__file__).parents[3] / "docs" / "reference"
_NOTICE = "<!-- `make docs` generates this page from the code. -->"


def pages():
    """Each page's text, by its path. It is the same on every version of Python."""
    from . import api, commands, signals  # They import all of tapewatch, which collecting the tests need not.

    blocks = {
        "commands": commands.page(),
        "metrics": signals.metrics(),
        "alerts": signals.alerts(),
        "drills": signals.drills(),
        **api.pages(),
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, [_NOTICE, *page])) + "\n"
        for name, page in blocks.items()
    }


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in line)} |" for line in lines)
