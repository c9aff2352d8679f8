"""The process in which a drill trains: `python -m tapewatch.cli.drill.run MODULE NAME FOLDER`.

It talks to the rehearsal through files in FOLDER, which works under any launcher. It writes its address to
`PID.target`, trains well until `go` appears, then runs the drill's script. It slows down once `shown` appears,
and lives while `alive` is fresh.
"""

import gc
import importlib
import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ... import exporters
from ... import runtime as tw
from ...monitoring import TrainingMonitor
from ...runtime.distribute.agreement import any_rank

PACE = 0.1
"""The pause between steps, which lets all the drills share a small machine. No metric times it."""
_IDLE_PACE = 0.5
"""Before the fault, and once it has shown. This leaves the cores to the drills that are still at work."""
_ORPHANED_AFTER = 60


class Run:
    """What a script trains with. `folder` is for its files, and is removed afterwards."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = tw.training.load_digits()
        self.model = tw.training.mlp(self.data)
        self.optimizer = tw.optimizers.Adam()
        self.monitor = TrainingMonitor()

    def trainer(self, **options: Any) -> tw.training.Trainer:
        return tw.training.Trainer(
            self.model, self.optimizer, on_error="skip", monitor=self.monitor, **options
        )

    def train(
        self,
        steps: int | None = None,
        *,
        each_step: Callable[[], object] = lambda: None,
        data_delay: float = 0,
        wrong_labels: bool = False,
        pace: float = PACE,
        **options: Any,
    ) -> None:
        """Trains, by default for good, and skips the steps that fail. `options` are the Trainer's."""
        trainer = self.trainer(**options)
        self.monitor.start()
        for x, y in self.monitor.batches(itertools.islice(self._batches(data_delay), steps)):
            with suppress(tw.errors.OpError):
                trainer.step(x, tw.random.uniform(y.shape, 0, 10, y.dtype) if wrong_labels else y)
            each_step()
            time.sleep(_IDLE_PACE if pace and (self.folder / "shown").exists() else pace)

    def leak(self, bytes_a_second: float, allocate: Callable[[int], object]) -> None:
        """Trains for good, and keeps what `allocate(size)` gives."""
        kept: list[object] = []
        start, size = time.monotonic(), 2**18

        def keep() -> None:
            # By the clock, so that a slow machine leaks as fast, and up to an amount that harms no machine.
            while len(kept) * size < min(bytes_a_second * (time.monotonic() - start), 400 * 2**20):
                kept.append(allocate(size))

        self.train(each_step=keep)

    def _batches(self, delay: float) -> Iterator[tuple[tw.Tensor, tw.Tensor]]:
        while True:
            for batch in self.data.train.batches(128):
                if delay:
                    time.sleep(delay)
                yield batch


def _end_with_the_rehearsal(folder: Path) -> None:
    with suppress(OSError):
        while time.time() - (folder / "alive").stat().st_mtime < _ORPHANED_AFTER:
            time.sleep(0.2)
    os._exit(0)  # The main thread may be in a fault that never returns.


def _serve(is_rank: bool) -> str:
    resource = {"rank": tw.distribute.rank()} if is_rank else {}
    return f"127.0.0.1:{exporters.serve_prometheus(port=0, resource=resource).port}"


def _supervisors_address(folder: Path) -> str:
    """It says where it serves before it starts its job."""
    return str(re.findall(r"http://(127\.0\.0\.1:\d+)", (folder / "0.log").read_text())[0])


def _import(modules: Iterable[str]) -> None:
    """Before training, where a slow import would look like a stall."""
    gc.disable()  # Searching PyTorch's new objects for garbage would take a third of its import.
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def main(module: str, name: str, folder: Path) -> None:
    threading.Thread(target=_end_with_the_rehearsal, args=(folder,), daemon=True).start()
    drill, run = importlib.import_module(module).DRILLS[name], Run(folder)
    _import(drill.needs)
    address = _supervisors_address(folder) if drill.supervised else _serve(bool(drill.launcher))
    run.train(3)
    if drill.prepare is not None:
        drill.prepare(run)
    draft = folder / f"{os.getpid()}.draft"
    draft.write_text(address)
    draft.rename(draft.with_suffix(".target"))
    while not any_rank("the start of the drill", (folder / "go").exists()):
        run.train(1, pace=_IDLE_PACE)
    drill.script(run)
    threading.Event().wait()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
