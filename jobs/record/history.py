"""Keeps a history within a size, by making it coarser as the run gets longer."""


class History:
    """Encoded lines at about even spacing. The first and the latest are always among them."""

    def __init__(self, max_lines: int, max_bytes: int) -> None:
        self._max_lines, self._max_bytes = max_lines, max_bytes
        self._kept: list[tuple[float, bytes]] = []
        self._latest: list[bytes] = []
        self._spacing, self._size = 0.0, 0

    def add(self, time: float, line: bytes) -> None:
        if self._kept and time < self._kept[-1][0] + self._spacing:
            self._latest = [line]
            return
        self._kept.append((time, line))
        self._latest, self._size = [], self._size + len(line)
        if len(self._kept) > 2 and (len(self._kept) > self._max_lines or self._size > self._max_bytes):
            self._thin()

    def lines(self) -> list[bytes]:
        return [line for _, line in self._kept] + self._latest

    def _thin(self) -> None:
        first, *between, last = self._kept
        self._spacing = (last[0] - first[0]) / (len(self._kept) // 2)
        self._kept = [first]
        for time, line in between:
            if time > self._kept[-1][0] + self._spacing * 0.9:  # Lines never come at exactly even times.
                self._kept.append((time, line))
        self._kept = [*self._kept[: len(between)], last]
        self._size = sum(len(line) for _, line in self._kept)
