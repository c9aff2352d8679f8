"""What `tapewatch train` does differently under `mpiexec`."""

import json
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar
from urllib.parse import urlsplit

import typer

from ...jobs.outcome import EXIT_CODE
from ...monitoring import ranks
from ..interrupts import Interrupts
from ..terminal import fail, say

if TYPE_CHECKING:
    from ...runtime.faults import Fault

T = TypeVar("T")
_URLS_SHOWN = 8


class Rank:
    """This process's place in the job. The constructor joins the job."""

    def __init__(self) -> None:
        from ...runtime import distribute, errors

        try:
            self.number, self.size = distribute.rank(), distribute.size()
        except errors.OpError as error:
            fail(error)
        self.is_first, self._local = self.number == 0, distribute.local_rank()
        self.label = self.number if self.size > 1 else None
        """What tells this process's metrics from its peers'."""
        # Under torchrun each process trains alone, but they still cannot share a port or a file.
        if self.size == 1 and (ranks.world_size() or 1) > 1:
            self.label, self._local = ranks.rank(), ranks.local_rank() or 0

    def say(self, text: str) -> None:
        """For what is true of the whole job, and so needs saying once."""
        if self.is_first:
            say(text)

    def fail(self, error: Exception) -> NoReturn:
        """For an error that every rank has."""
        if self.is_first:
            fail(error)
        raise typer.Exit(1)

    def port(self, base: int) -> int:
        return base and base + self._local

    def file(self, path: Path) -> Path:
        """`run.prom` becomes `run.rank1.prom`."""
        if self.label is None or not path.name:
            return path
        return path.with_name(f"{path.stem}.rank{self.label}{path.suffix}")

    def fault(self, text: str) -> tuple["Fault", bool]:
        """A fault whose text may hold `rank=N`, and whether it is for this rank."""
        from ...runtime import errors, faults

        items = [(item, *map(str.strip, item.partition("=")[::2])) for item in text.split(",")]
        named = [value for _, key, value in items if key == "rank"]
        if len(named) > 1 or not all(rank.isdecimal() and int(rank) < self.size for rank in named):
            raise errors.InvalidArgumentError(
                f"in the fault {text!r}, rank must be one number from 0 to {self.size - 1}"
            )
        fault = faults.parse(",".join(item for item, key, _ in items if key != "rank"))
        return fault, not named or int(named[0]) == self.number

    def announce(self, url: str, file_sd: Path | None, run_name: str | None) -> None:
        """Tells the user, and Prometheus if asked, where each rank serves."""
        urls = _exchange("the exchange of addresses", _reachable(url))
        if self.is_first and file_sd is not None:
            _write_targets(file_sd, urls, run_name)
        self.say(f"Metrics at {url}")
        for number, other in enumerate(urls[1:_URLS_SHOWN], 1):
            self.say(f"Rank {number} serves {other}")
        if self.size > _URLS_SHOWN:
            self.say(f"{self.size - _URLS_SHOWN} more ranks serve too. --file-sd lists them all.")

    def any_was_interrupted(self, interrupts: Interrupts) -> bool:
        return any(_exchange("the count of interrupts", interrupts.received))

    def wait_for_all(self) -> None:
        _exchange("the last delivery of metrics", None)

    def settle(self, failure: str | None, signal: int) -> tuple[str | None, int]:
        """The first failure of any rank, and the highest signal that one received."""
        ends = _exchange("the end of training", (failure, signal))
        texts = [text for text, _ in ends]
        if len(set(texts)) > 1:
            failure = next(f"rank {number}: {text}" for number, text in enumerate(texts) if text)
        return failure, max(number for _, number in ends)

    def blame(self, failure: str | None, cause: str | None) -> tuple[str | None, int | None]:
        """The cause of the failure that was settled on, and its rank, unless all ranks met it alike."""
        causes = _exchange("the cause of the ending", cause)
        if failure is None:
            return None, None
        named = re.match(r"(?:rank (\d+): )+", failure) if self.size > 1 else None
        rank = int(named[1]) if named else None
        return causes[rank or 0] or cause or EXIT_CODE, rank


def _exchange(purpose: str, value: T) -> list[T]:
    from ...runtime.distribute.agreement import from_each_rank

    return from_each_rank(purpose, value)


def _reachable(url: str) -> str:
    """A server on every interface goes by its host's name."""
    parts = urlsplit(url)
    if parts.hostname not in ("0.0.0.0", "::"):
        return url
    return parts._replace(netloc=f"{socket.gethostname()}:{parts.port}").geturl()


def _write_targets(path: Path, urls: Sequence[str], run_name: str | None) -> None:
    """Prometheus watches the file, so it must never see half of one."""
    from ...runtime import io

    run = {} if run_name is None else {"run": run_name}
    groups = [
        {"targets": [url.netloc], "labels": {"rank": str(number), **run, "__scheme__": url.scheme}}
        for number, url in enumerate(map(urlsplit, urls))
    ]
    with io.atomic_writer(path) as file:
        file.append(json.dumps(groups, indent=2).encode() + b"\n")
