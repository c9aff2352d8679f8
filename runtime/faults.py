"""Makes the runtime fail on purpose, so that a failure's path and its metrics can be proved."""

import fnmatch
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..monitoring import catalogue
from .core.registry import did_you_mean, registered_ops
from .errors import Code, FailedPreconditionError, InvalidArgumentError, OpError
from .execution.context import context
from .execution.fault_set import Fault
from .graph.passes import registry as passes

__all__ = ["Fault", "FaultNeverFiredError", "inject", "installed", "parse"]

_CODES = {code.name: code for code in Code if code is not Code.OK}
_SETTINGS: dict[str, Any] = {
    "site": str, "match": str, "error": str, "nan": {"true": True, "1": True, "false": False, "0": False}.__getitem__,
    "delay": float, "after": int, "times": int, "probability": float, "seed": int, "layer": str,
}  # fmt: skip


class FaultNeverFiredError(FailedPreconditionError, AssertionError):
    """A block ended without its fault having had any effect, so surviving it proved nothing."""


def inject(
    site: str,
    match: str | None = None,
    *,
    error: str | Code | type[OpError] | None = None,
    nan: bool = False,
    delay: float = 0.0,
    after: int = 0,
    times: int | None = None,
    probability: float = 1.0,
    seed: int = 0,
    must_fire: bool = True,
    layer: str | None = None,
) -> AbstractContextManager[Fault]:
    """A context manager in whose block, and in every thread of the current context, matching events go wrong.

    `match` is a name or a glob; None is everything. The first `after` matches are spared, and of the rest each is
    hit with `probability`, up to `times` in all. It gives the Fault, whose `fired` counts the hits. Leaving the
    block with none raises FaultNeverFiredError, unless `must_fire` is False. `layer`, a path such as
    `blocks/3` or a glob, keeps a fault at the site `op` or `gradient` to that layer and those within it.

    `error` is any status code. As from a real kernel, UNAVAILABLE becomes INTERNAL unless the op communicates.
    `nan` turns floating-point results into NaN, and `delay` sleeps for that many seconds, alone or before another
    effect. The same `seed` hits the same events. These are the sites:

    - `op` matches an op type, or a part of a fused op, and acts before the kernel.
    - `gradient` matches the forward op, and acts at its derivative rule, in either mode.
    - `pass` matches a pass, which runs at a function's first call. It takes no `nan`.
    - `function` matches a traced function, with or without its module, and acts at a call. `nan` hits the float
      arguments or, if there are none, the results.
    - `allocator` matches an op type, and refuses its kernel's first request for 1 KiB or more. It takes only
      `error=RESOURCE_EXHAUSTED`.
    - `pool` matches an op type whose kernel shares work among threads. A `delay` stops a thread in mid-task, and
      `error=RESOURCE_EXHAUSTED` refuses the threads. The op succeeds.
    - `executor` matches an op type, and acts when an async executor reaches the op.
    - `device` matches a device such as `CPU:1`, and acts at each op on it and each copy to it. A custom device
      takes no `nan`.
    - `data` matches a data set's stage, and acts at each element of an iterator that is made after the fault.
    - `file` matches an operation, a path or its last name, such as `sync`, `gs://*` or `*.safetensors`. It takes
      no `nan`.
    - `sample` matches `gradients`, `dead_units` or `activations`, and fails that sample of the layers. It takes
      no `nan`.

    Which events a fault hits is decided when they are submitted, in program order. It reaches functions that are
    already traced, without a retrace; while a `gradient` fault is set, those with a tape in them run unoptimized.
    With no fault set, the machinery costs an op nothing. An unknown site, op, pass, device or code is refused at
    once.
    """
    fault = Fault(site, match, _code(error), bool(nan), delay, after, times, probability, seed, layer)
    return installed(_checked(fault), must_fire)


@contextmanager
def installed(fault: Fault, must_fire: bool = True) -> Iterator[Fault]:
    """Like `inject`, for a fault from `parse`."""
    faults = context()._faults
    faults.add(fault)
    try:
        yield fault
    finally:
        faults.remove(fault)
    if must_fire and fault._chosen and not fault.fired:
        context().executor._drain()  # The op that it chose may still be queued.
    if must_fire and not fault.fired:
        raise FaultNeverFiredError(f"the fault {fault} never fired: {_why_not(fault)}")


def parse(text: str) -> Fault:
    """A fault from `site=op,match=MatMul,error=INTERNAL,after=2`. A bare `nan` is `nan=true`."""
    settings: dict[str, Any] = {}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (
            part.strip() for part in ("nan=true" if item.strip() == "nan" else item).partition("=")
        )
        if key not in _SETTINGS or key in settings:
            problem = "is given twice" if key in settings else f"is none of {', '.join(_SETTINGS)}"
            hint = "" if key in settings else did_you_mean(key, _SETTINGS)
            raise InvalidArgumentError(f"in the fault {text!r}, {key!r} {problem}.{hint}")
        try:
            settings[key] = _SETTINGS[key](value.lower() if key == "nan" else value)
        except (KeyError, ValueError):
            raise InvalidArgumentError(f"in the fault {text!r}, {key} cannot be {value!r}") from None
    if "site" not in settings:
        raise InvalidArgumentError(
            f"the fault {text!r} needs a site, as in site=op,match=MatMul,error=INTERNAL"
        )
    return _checked(Fault(**{**settings, "error": _code(settings.get("error"))}))


def _code(error: Any) -> Code | None:
    code = getattr(error, "error_code", error)
    name = code.name if isinstance(code, Code) else code
    if name is not None and not (isinstance(name, str) and name.upper() in _CODES):
        raise InvalidArgumentError(
            f"error must be one of {', '.join(_CODES)}, got {name!r}.{did_you_mean(name, _CODES)}"
        )
    return None if name is None else _CODES[name.upper()]


def _checked(fault: Fault) -> Fault:
    sites = sorted(catalogue.LABEL_VALUES["site"])
    if fault.site not in sites:
        raise InvalidArgumentError(
            f"site must be one of {', '.join(sites)}, got {fault.site!r}.{did_you_mean(fault.site, sites)}"
        )
    number = int | float
    rules = {
        "delay must be a number of seconds, 0 or more": (
            isinstance(fault.delay, number) and 0 <= fault.delay < threading.TIMEOUT_MAX
        ),
        "a fault needs an effect: error, nan or delay": fault.error or fault.nan or fault.delay,
        "error and nan exclude each other": not (fault.error and fault.nan),
        "a pass computes no tensor, so nan cannot affect it": not (fault.nan and fault.site == "pass"),
        "a file holds no tensor, so nan cannot affect it": not (fault.nan and fault.site == "file"),
        "a sample gives no tensor, so nan cannot affect it": not (fault.nan and fault.site == "sample"),
        "the allocator can only refuse memory, which is error=RESOURCE_EXHAUSTED": fault.site != "allocator"
        or (fault.error is Code.RESOURCE_EXHAUSTED and not fault.delay),
        "the pool takes either a delay or error=RESOURCE_EXHAUSTED": fault.site != "pool"
        or (not fault.nan and fault.error is (None if fault.delay else Code.RESOURCE_EXHAUSTED)),
        "layer must be a path or a glob, at the site op or gradient": fault.layer is None
        or (isinstance(fault.layer, str) and fault.layer and fault.site in ("op", "gradient")),
        "after must be a whole number, 0 or more": isinstance(fault.after, int) and fault.after >= 0,
        "times must be a whole number, 1 or more": (
            fault.times is None or (isinstance(fault.times, int) and fault.times >= 1)
        ),
        "probability must be from 0 to 1": isinstance(fault.probability, number)
        and 0 <= fault.probability <= 1,
        "match must be a name or a glob": fault.match is None
        or (isinstance(fault.match, str) and fault.match),
    }
    for rule, holds in rules.items():
        if not holds:
            raise InvalidArgumentError(f"{rule}; got {fault}")
    # What these sites match need not exist yet.
    if fault.match is not None and fault.site not in ("function", "sample", "file", "data"):
        kind = fault.site if fault.site in ("pass", "device") else "op"
        names = {
            "pass": passes.names,
            "device": lambda: [d.label for d in context().devices],
            "op": registered_ops,
        }
        known = list(names[kind]())
        if not any(fnmatch.fnmatchcase(name, fault.match) for name in known):
            raise InvalidArgumentError(
                f"no {kind} matches {fault.match!r}.{did_you_mean(fault.match, known)}"
            )
    return fault


def _why_not(fault: Fault) -> str:
    if not fault._seen:
        return "nothing matched it"
    if fault._chosen and fault.site in ("allocator", "pool"):
        return f"what it matched was too small to use the {fault.site}, or kernels have one thread"
    if fault._chosen:
        return "what it matched gave no floating-point value to turn into NaN"
    return f"it spared all {fault._seen} of its matches"
