"""The supervisor's fault sites: a snapshot that arrives damaged, a GPU that is lost, and a full disk.

The drills reach them through `tapewatch run --inject`, an option that its help leaves out.
"""

from collections.abc import Iterable
from dataclasses import dataclass

SITES = ("snapshot", "gpu", "record")


@dataclass
class Fault:
    """Spares the first `after` events, and then hits `times` of them, or all."""

    after: int = 0
    times: int | None = None
    seen: int = 0

    def hits(self) -> bool:
        self.seen += 1
        return self.seen > self.after and (self.times is None or self.seen <= self.after + self.times)


def parse(texts: Iterable[str]) -> dict[str, Fault]:
    """Faults such as `site=snapshot,after=2,times=1`, by site."""
    faults = {}
    for text in texts:
        settings = dict(item.replace(" ", "").partition("=")[::2] for item in text.split(","))
        site = settings.pop("site", None)
        if site not in SITES:
            raise ValueError(f"in the fault {text!r}, site must be {' or '.join(SITES)}")
        if site in faults:
            raise ValueError(f"site={site} is given twice")
        if not all(key in ("after", "times") and value.isdecimal() for key, value in settings.items()):
            raise ValueError(f"the fault {text!r} may have only after=N and times=N beside its site")
        faults[site] = Fault(**{key: int(value) for key, value in settings.items()})
    return faults
