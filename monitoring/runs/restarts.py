"""What a rank leaves for the process that takes its place, and for its supervisor's record."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import ranks
from .marks import Mark, in_unix_time


class Attempt(NamedTuple):
    """A rank's training so far, with that of all earlier attempts."""

    furthest_step: int
    run_time: float
    kept_time: float
    last_seen: float
    """Unix time."""


_folder: Path | None = None
_process_began: float | None = None


def supervised(folder: str | os.PathLike[str]) -> None:
    """Called as a supervised process starts. `folder` is on a local disk, and outlives the job's processes."""
    global _folder, _process_began
    _folder, _process_began = Path(folder), time.time()


def is_supervised() -> bool:
    return _folder is not None


def is_restart() -> bool:
    """Whether torchrun says so. A run that begins at step 0 is otherwise taken for a new one."""
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"


def take_time_before_start(earlier: Attempt | None) -> float:
    """The seconds for which the job has not trained. Only the process's first run is charged with them."""
    global _process_began
    began, _process_began = _process_began, None
    if began is None:
        return 0.0
    return max(time.time() - min(began, earlier.last_seen if earlier else began), 0.0)


def load(model: str) -> Attempt | None:
    if _folder is not None:
        with suppress(OSError, ValueError, TypeError):
            step, *times = json.loads(_path(_folder, "attempt", ranks.rank(), model).read_bytes())
            return Attempt(int(step), *map(float, times))
    return None


def save(model: str, attempt: Attempt) -> None:
    _save("attempt", model, attempt)


def save_marks(model: str, origin: float, marks: list[Mark]) -> None:
    _save("marks", model, (origin, marks))


def load_marks(folder: str, rank: int | None, model: str) -> list[Mark]:
    """Those of the rank's latest attempt, in Unix time."""
    try:
        return in_unix_time(*json.loads(_path(Path(folder), "marks", rank, model).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []


def _save(kind: str, model: str, content: object) -> None:
    """The folder goes when the supervisor does, and the job trains on."""
    if _folder is not None:
        path = _path(_folder, kind, ranks.rank(), model)
        draft = path.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            draft.write_text(json.dumps(content))
            draft.replace(path)


def _path(folder: Path, kind: str, rank: int | None, model: str) -> Path:
    return folder / f"{kind}-{rank}-{hashlib.sha256(model.encode()).hexdigest()[:16]}.json"


def _forget_the_start() -> None:
    """The time before a fork is the parent's."""
    global _process_began
    _process_began = _process_began and time.time()


os.register_at_fork(after_in_child=_forget_the_start)
