"""Time by layer inside a compiled function, from a profile of one call now and then."""

import functools
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import jax

from ....monitoring import catalogue
from ...execution.context import Context
from .executable import Executable
from .lowering import SCOPE_PREFIX
from .tally import Place, Tally

T = TypeVar("T")
FIRST_CALL = 10
"""Earlier calls are slower than those that follow, and a function that is called only a few times is not worth it."""
_MIN_PAUSE, _PAUSE_PER_SECOND = 60.0, 100
_INSTRUCTION = re.compile(
    rf'^\s*(?:ROOT )?%(\S+) = (.*) metadata={{op_name="[^"]*{SCOPE_PREFIX}(\d+)', re.MULTILINE
)


class Sampler:
    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._calls, self._not_before = 0, 0.0

    def is_due(self) -> bool:
        self._calls += 1
        return self._calls >= FIRST_CALL and time.monotonic() >= self._not_before

    def sample(self, context: Context, tally: Tally, start: Callable[[], T]) -> T:
        """Calls `start` and waits for the device, under the profiler if that is to be had."""
        stream, folder = self._executable.stream, None
        guarded = functools.partial(context._samples._guarded, context._faults, "profiles")
        stream.drain()
        began = time.monotonic()
        try:
            with guarded():
                folder = _start_profiler()
            result = start()
            stream.drain()
        finally:
            if folder is not None:
                with guarded(), folder:
                    jax.profiler.stop_trace()
                    self._record(context, tally, Path(folder.name))
            now = time.monotonic()
            self._not_before = now + max(_MIN_PAUSE, _PAUSE_PER_SECOND * (now - began))
        return result

    def _record(self, context: Context, tally: Tally, folder: Path) -> None:
        # The CPU's events do not carry scopes, so the module's own text says which node each instruction came from.
        found = _INSTRUCTION.findall(self._executable.compiled.as_text())
        nodes = {
            name: int(at) for name, text, at in found if not re.search(r" (while|conditional|call)\(", text)
        }
        seconds: dict[Place, float] = defaultdict(float)
        for instruction, duration in _events(folder):
            for place, share in tally.places[nodes[instruction]] if instruction in nodes else ():
                seconds[place] += share * duration
        gauge = catalogue.LAYER_SAMPLED_TIME.on(context.registry)
        for place, total in seconds.items():
            gauge.get_cell(*place).set(total)


def _start_profiler() -> "tempfile.TemporaryDirectory[str] | None":
    """None if the user is profiling, which comes first."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    folder = tempfile.TemporaryDirectory(prefix="tapewatch-profile-")
    try:
        jax.profiler.start_trace(folder.name, profiler_options=options)
    except RuntimeError:
        folder.cleanup()
        return None
    return folder


def _events(folder: Path) -> Iterator[tuple[str, float]]:
    for path in folder.rglob("*.xplane.pb"):
        for plane in jax.profiler.ProfileData.from_file(str(path)).planes:
            for event in (event for line in plane.lines for event in line.events):
                if instruction := dict(event.stats).get("hlo_op"):
                    yield instruction, event.duration_ns * 1e-9
