"""The progress bar of `tapewatch train`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..terminal import console


@contextmanager
def progress_bar(
    epochs: int, steps_per_epoch: int, done: int = 0
) -> Iterator[Callable[[float | None], None]]:
    """Gives the function to call after each step. Without a terminal, it prints a line for each tenth of the run."""
    out, total = console(stderr=True), epochs * steps_per_epoch
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()

    def on_step(loss: float | None) -> None:
        nonlocal done
        done += 1
        text = f"Epoch {-(-done // steps_per_epoch)}/{epochs}  " + (
            "skipped" if loss is None else f"loss {loss:.4f}"
        )
        if out.is_terminal:
            progress.update(task, completed=done, description=text)
        elif done * 10 // total > (done - 1) * 10 // total:
            out.print(f"{text}  {done}/{total}")

    with Progress(*columns, console=out, disable=not out.is_terminal, refresh_per_second=5) as progress:
        task = progress.add_task("Starting", total=total, completed=min(done, total))
        yield on_step
