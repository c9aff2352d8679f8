"""What is asked of NVML about one GPU, and how its answers become metrics in base units."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from .. import catalogue
from ..builtin import Builtin

# NVML's return codes.
NO_PERMISSION, NOT_FOUND, TIMEOUT, FUNCTION_NOT_FOUND, GPU_IS_LOST = 4, 6, 10, 13, 15
NO_DRIVER = (9, 12)  # DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND
ABSENT = (3, FUNCTION_NOT_FOUND, 21, 22)  # Also NOT_SUPPORTED, NO_DATA, VGPU_ECC_NOT_SUPPORTED
LOST = (GPU_IS_LOST, 16)  # Also RESET_REQUIRED

_MEMORY_V2 = 0x02000028
_CLOCKS = {"sm": 1, "memory": 2}
_ECC_KINDS = {"corrected": 0, "uncorrected": 1}
_DIE_SENSOR = _SINCE_DRIVER_LOAD = 0
# The bit 0x1 is left out: it says only that the GPU is idle.
_THROTTLE_BITS = {
    "clock_setting": 0x2 | 0x100,
    "power_cap": 0x4,
    "hardware": 0x8,
    "sync_boost": 0x10,
    "thermal": 0x20 | 0x40,
    "power_brake": 0x80,
}


class Series(NamedTuple):
    metric: Builtin[Any]
    labels: tuple[str, ...] = ()


Query = Callable[[], dict[Series, float]]


def queries(nvml: Any, handle: Any, instances: list[Any]) -> Iterator[Query]:
    """Each can fail apart from the others. A counter's value is NVML's own total."""

    def single(metric: Builtin[Any], ask: Callable[[Any], float], scale: float, *labels: str) -> Query:
        return lambda: {Series(metric, labels): ask(handle) * scale}

    def with_arguments(name: str, *arguments: int) -> Callable[[Any], float]:
        return lambda device: getattr(nvml, name)(device, *arguments)

    yield single(
        catalogue.GPU_UTILIZATION, lambda device: nvml.nvmlDeviceGetUtilizationRates(device).gpu / 100, 1
    )
    yield partial(_memory, nvml, instances or [handle])
    yield single(catalogue.GPU_POWER, with_arguments("nvmlDeviceGetPowerUsage"), 1e-3)
    yield single(catalogue.GPU_POWER_LIMIT, with_arguments("nvmlDeviceGetEnforcedPowerLimit"), 1e-3)
    yield single(catalogue.GPU_ENERGY, with_arguments("nvmlDeviceGetTotalEnergyConsumption"), 1e-3)
    yield single(catalogue.GPU_TEMPERATURE, partial(_temperature, nvml), 1)
    for name, clock in _CLOCKS.items():
        yield single(catalogue.GPU_CLOCK, with_arguments("nvmlDeviceGetClockInfo", clock), 1e6, name)
        yield single(catalogue.GPU_MAX_CLOCK, with_arguments("nvmlDeviceGetMaxClockInfo", clock), 1e6, name)
    yield partial(_throttling, nvml, handle)
    for name, kind in _ECC_KINDS.items():
        ask = with_arguments("nvmlDeviceGetTotalEccErrors", kind, _SINCE_DRIVER_LOAD)
        yield single(catalogue.GPU_ECC_ERRORS, ask, 1, name)


def _memory(nvml: Any, handles: list[Any]) -> dict[Series, float]:
    """The first version of this query counts what the driver reserves as used, unlike `nvidia-smi`."""
    name = "nvmlDeviceGetMemoryInfo"
    infos = [_ask(nvml, name, (handle, _MEMORY_V2), name, (handle,)) for handle in handles]
    return {
        Series(catalogue.GPU_MEMORY_USED): sum(info.used for info in infos),
        Series(catalogue.GPU_MEMORY_TOTAL): sum(info.total for info in infos),
    }


def _temperature(nvml: Any, handle: Any) -> float:
    arguments = (handle, _DIE_SENSOR)
    return float(_ask(nvml, "nvmlDeviceGetTemperatureV", arguments, "nvmlDeviceGetTemperature", arguments))


def _throttling(nvml: Any, handle: Any) -> dict[Series, float]:
    newer, older = "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"
    reasons = _ask(nvml, newer, (handle,), older, (handle,))
    return {
        Series(catalogue.GPU_THROTTLED, (name,)): int(bool(reasons & bits))
        for name, bits in _THROTTLE_BITS.items()
    }


def _ask(
    nvml: Any, newer: str, arguments: tuple[Any, ...], older: str, old_arguments: tuple[Any, ...]
) -> Any:
    """Uses the older function where the binding or the driver lacks the one that replaces it."""
    try:
        if hasattr(nvml, newer):
            return getattr(nvml, newer)(*arguments)
    except nvml.NVMLError as error:
        if error.value != FUNCTION_NOT_FOUND:
            raise
    return getattr(nvml, older)(*old_arguments)
