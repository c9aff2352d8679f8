"""Writes the pages into the folder that is given, and deletes any others there."""

import sys
from pathlib import Path

from . import api, commands, signals

NOTICE = "<!-- `make docs` generates this page from the code. -->"

folder = Path(sys.argv[1])
blocks = {
    "commands": commands.page(),
    "metrics": signals.metrics(),
    "alerts": signals.alerts(),
    "drills": signals.drills(),
    **api.pages(),
}
texts = {folder / f"{name}.md": "\n\n".join(filter(None, [NOTICE, *page])) for name, page in blocks.items()}
for path in {*folder.rglob("*.md")} - {*texts}:
    path.unlink()
for path, text in texts.items():
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
