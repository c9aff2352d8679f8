"""The settings that scripts make at their start, as under `tf.config`.

- `list_physical_devices`, `list_logical_devices` and `get_visible_devices` in `tw.config`: The context's devices.
- `tw.config.run_functions_eagerly`, `functions_run_eagerly`: Whether `tw.function` is switched off.
- `tw.config.threading`: The number of threads that one op may use.
- `set_visible_devices`, `set_soft_device_placement`, `experimental.set_memory_growth`,
  `experimental.enable_op_determinism`; `tw.autograph.set_verbosity`: Accepted, with no effect.

`tw.__version__` is tapewatch's version.
"""

from collections.abc import Sequence
from typing import NamedTuple

from . import missing
from .backends.cpu.native import _threads
from .errors import ArgumentValueError
from .execution.context import context
from .graph import Function

__all__ = [
    "experimental", "functions_run_eagerly", "get_visible_devices", "list_logical_devices", "list_physical_devices",
    "run_functions_eagerly", "set_soft_device_placement", "set_visible_devices", "threading",
]  # fmt: skip


class _Device(NamedTuple):
    name: str
    device_type: str


def list_logical_devices(device_type: str | None = None) -> list[_Device]:
    """The current context's devices. `tw.device` takes their names."""
    found = [_Device(f"/device:{each.label}", each.label.partition(":")[0]) for each in context().devices]
    return [each for each in found if device_type in (None, each.device_type)]


def list_physical_devices(device_type: str | None = None) -> list[_Device]:
    """The CPU counts once, however many logical devices it has."""
    return [
        _Device(each.name.replace("/device:", "/physical_device:"), each.device_type)
        for each in list_logical_devices(device_type)
        if each.device_type != "CPU" or each.name.endswith(":0")
    ]


get_visible_devices = list_physical_devices


def set_visible_devices(devices: _Device | Sequence[_Device], device_type: str | None = None) -> None:
    """No op leaves the CPU unless the program asks for it, so hiding a device changes nothing."""
    for each in [devices] if isinstance(devices, _Device) else devices:
        if each not in list_physical_devices():
            raise ArgumentValueError(f"{each!r} is not one of list_physical_devices()")


def set_soft_device_placement(enabled: bool) -> None:
    """Has no effect: asking for a device that does not exist is always an error."""


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every `tw.function` call its Python function directly, for debugging."""
    Function._runs_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    return Function._runs_eagerly


def _set_threads(num_threads: int) -> None:
    """0 keeps the number that was chosen from the cores."""
    if num_threads < 0:
        raise ArgumentValueError(f"the number of threads cannot be {num_threads}")
    _threads.set_count(num_threads or _threads.count())


threading = missing.Namespace(
    _path="config.threading",
    set_intra_op_parallelism_threads=_set_threads,
    get_intra_op_parallelism_threads=_threads.count,
    # Ops run one at a time.
    set_inter_op_parallelism_threads=lambda num_threads: None,
    get_inter_op_parallelism_threads=lambda: 1,
)
experimental = missing.Namespace(
    _path="config.experimental",
    list_physical_devices=list_physical_devices,
    list_logical_devices=list_logical_devices,
    set_visible_devices=set_visible_devices,
    # Memory is always taken as it is needed, and ops always give the same results for the same seed.
    set_memory_growth=lambda device, enable: None,
    enable_op_determinism=lambda: None,
)


missing.explain_in(__name__)
