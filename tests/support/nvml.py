"""A stand-in for NVIDIA's library libnvidia-ml, under the real Python binding.

Its functions have the C names, arguments, units and return codes of NVML's API reference.
"""

import ctypes
import threading
from dataclasses import dataclass, field

import pynvml
from pynvml import (
    NVML_ERROR_INVALID_ARGUMENT,
    NVML_ERROR_NO_PERMISSION,
    NVML_ERROR_NOT_FOUND,
    NVML_ERROR_NOT_SUPPORTED,
    NVML_ERROR_UNINITIALIZED,
    NVML_SUCCESS,
    NVMLError,
)

GIB = 2**30
RESERVED = GIB // 2


@dataclass
class Device:
    """A GPU, or one MIG instance. A figure that is None is not supported."""

    uuid: str
    name: str = "NVIDIA A100-SXM4-80GB"
    percent_busy: int | None = 87
    used_bytes: int = 30 * GIB
    total_bytes: int = 80 * GIB
    milliwatts: int | None = 312_500
    limit_milliwatts: int | None = 400_000
    millijoules: int | None = 9_000_000_000
    celsius: int | None = 64
    megahertz: dict = field(default_factory=lambda: {pynvml.NVML_CLOCK_SM: 1275, pynvml.NVML_CLOCK_MEM: 1593})
    max_megahertz: dict = field(
        default_factory=lambda: {pynvml.NVML_CLOCK_SM: 1410, pynvml.NVML_CLOCK_MEM: 1593}
    )
    reasons: int | None = 0
    corrected: int | None = 5
    uncorrected: int | None = 0
    instances: list = field(default_factory=list)
    """MIG's slots, with None for one that is empty."""
    error: int | None = None
    """What every call about this device returns."""
    errors: dict = field(default_factory=dict)
    """Return codes by function."""


class Library:
    """Each `_name` method is the C function `nvmlName`. It writes its answer to `out`."""

    def __init__(self, *devices):
        self.devices, self.users, self.init_error = list(devices), 0, None
        self.missing = set()
        """Functions that this driver is too old or too new to have."""
        self.responsive = threading.Event()
        """While it is clear, every call blocks."""
        self.responsive.set()
        self.is_blocking = False
        self._handles = {}

    def install(self, set_attribute=setattr):
        set_attribute(pynvml, "nvmlLib", self)
        set_attribute(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return self

    def __getattr__(self, name):
        if not name.startswith("nvml") or name in self.missing:
            raise AttributeError(name)  # The binding turns this into FUNCTION_NOT_FOUND.
        if name == "nvmlErrorString":
            return lambda code: f"error {code}".encode()
        function = getattr(self, "_" + name.removeprefix("nvml"))

        def call(*arguments):
            if not self.responsive.is_set():
                self.is_blocking = True
                self.responsive.wait()
            try:
                if not self.users and name != "nvmlInitWithFlags":
                    raise NVMLError(NVML_ERROR_UNINITIALIZED)
                if arguments and isinstance(arguments[0], pynvml.c_nvmlDevice_t):
                    device = self._handles[ctypes.cast(arguments[0], ctypes.c_void_p).value]
                    if code := device.error or device.errors.get(name):
                        raise NVMLError(code)
                    arguments = (device, *arguments[1:])
                function(*(getattr(argument, "_obj", argument) for argument in arguments))
            except NVMLError as error:
                return error.value
            return NVML_SUCCESS

        return call

    def _give_handle(self, device, out):
        target = ctypes.c_int()
        self._handles[ctypes.addressof(target)] = device
        self._handles[id(target), "kept"] = target
        out.contents = ctypes.cast(ctypes.pointer(target), pynvml.c_nvmlDevice_t).contents

    def _InitWithFlags(self, flags):
        if self.init_error:
            raise NVMLError(self.init_error)
        self.users += 1

    def _Shutdown(self):
        self.users -= 1

    def _DeviceGetCount_v2(self, out):
        out.value = len(self.devices)

    def _DeviceGetHandleByIndex_v2(self, index, out):
        if index.value >= len(self.devices):
            raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
        if code := self.devices[index.value].error:
            raise NVMLError(code)
        self._give_handle(self.devices[index.value], out)

    def _DeviceGetUUID(self, device, out, size):
        out.value = device.uuid.encode()

    def _DeviceGetName(self, device, out, size):
        out.value = device.name.encode()

    def _DeviceGetMaxMigDeviceCount(self, device, out):
        out.value = len(device.instances)

    def _DeviceGetMigDeviceHandleByIndex(self, device, index, out):
        if device.instances[index.value] is None:
            raise NVMLError(NVML_ERROR_NOT_FOUND)
        self._give_handle(device.instances[index.value], out)

    def _DeviceGetUtilizationRates(self, device, out):
        out.gpu = _supported(None if device.instances else device.percent_busy)

    def _DeviceGetMemoryInfo(self, device, out):
        self._DeviceGetMemoryInfo_v2(device, out)
        out.used += RESERVED

    def _DeviceGetMemoryInfo_v2(self, device, out):
        if device.instances:  # Under MIG the whole GPU's memory is for privileged users.
            raise NVMLError(NVML_ERROR_NO_PERMISSION)
        out.total, out.used = device.total_bytes, device.used_bytes
        out.free = device.total_bytes - device.used_bytes - RESERVED

    def _DeviceGetPowerUsage(self, device, out):
        out.value = _supported(device.milliwatts)

    def _DeviceGetEnforcedPowerLimit(self, device, out):
        out.value = _supported(device.limit_milliwatts)

    def _DeviceGetTotalEnergyConsumption(self, device, out):
        out.value = _supported(device.millijoules)

    def _DeviceGetTemperature(self, device, sensor, out):
        out.value = _supported(device.celsius if sensor.value == pynvml.NVML_TEMPERATURE_GPU else None)

    def _DeviceGetTemperatureV(self, device, out):
        out.temperature = _supported(
            device.celsius if out.sensorType == pynvml.NVML_TEMPERATURE_GPU else None
        )

    def _DeviceGetClockInfo(self, device, clock, out):
        out.value = _supported(device.megahertz.get(clock.value))

    def _DeviceGetMaxClockInfo(self, device, clock, out):
        out.value = _supported(device.max_megahertz.get(clock.value))

    def _DeviceGetCurrentClocksEventReasons(self, device, out):
        out.value = _supported(device.reasons)

    _DeviceGetCurrentClocksThrottleReasons = _DeviceGetCurrentClocksEventReasons

    def _DeviceGetTotalEccErrors(self, device, kind, counter, out):
        is_corrected = kind.value == pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED
        count = _supported(device.corrected if is_corrected else device.uncorrected)
        out.value = count if counter.value == pynvml.NVML_VOLATILE_ECC else count + 1000


def _supported(value):
    if value is None:
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED)
    return value
