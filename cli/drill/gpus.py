"""The drills of GPUs. Each reads a simulated one, since a real one cannot be made to fail safely."""

import os
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ...monitoring import CollectionRegistry
from ...monitoring import catalogue as c
from ...monitoring.gpu import GpuWatch
from ...monitoring.nvml.queries import GPU_IS_LOST
from .declaration import Drills, falls, rises

if TYPE_CHECKING:
    from .run import Run

DRILLS = Drills()
drill = DRILLS.declare
_POWER_CAP, _HEAT = 0x4, 0x40


class _DriverError(Exception):
    def __init__(self, value: int) -> None:
        self.value = value


class _Gpu:
    """What NVML says of a GPU that is busy and sound, until a drill changes it."""

    def __init__(self) -> None:
        self.percent_busy, self.reasons, self.ecc_errors, self.is_lost = 95, _POWER_CAP, 0, False

    def watch(self, run: "Run") -> None:
        answers = {
            "GetCount": lambda: 1,
            "GetHandleByIndex": self._handle,
            "GetUUID": lambda _: "GPU-simulated",
            "GetName": lambda _: "Simulated GPU",
            "GetUtilizationRates": lambda _: SimpleNamespace(gpu=self.percent_busy),
            "GetMemoryInfo": lambda *_: SimpleNamespace(used=2**33, total=2**34),
            "GetPowerUsage": lambda _: 250_000,
            "GetEnforcedPowerLimit": lambda _: 300_000,
            "GetTotalEnergyConsumption": lambda _: int(time.monotonic() * 250_000),
            "GetTemperature": lambda *_: 92 if self.reasons & _HEAT else 65,
            "GetClockInfo": lambda *_: 700 if self.reasons & _HEAT else 1400,
            "GetMaxClockInfo": lambda *_: 1500,
            "GetCurrentClocksEventReasons": lambda _: self.reasons,
            "GetTotalEccErrors": lambda *_: self.ecc_errors,
        }
        functions = {f"nvmlDevice{name}": answer for name, answer in answers.items()}
        nvml = SimpleNamespace(NVMLError=_DriverError, nvmlInit=tuple, nvmlShutdown=tuple, **functions)
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        GpuWatch(CollectionRegistry.default(), interval=0.5)._start(nvml)
        _train_until_read(run)

    def _handle(self, index: int) -> Any:
        if self.is_lost:
            raise _DriverError(GPU_IS_LOST)
        return index


def _train_until_read(run: "Run") -> None:
    """Until a whole reading has begun and ended."""
    last_read = c.GPU_LAST_READ.on().get_cell()
    for _ in range(2):
        began = time.time()
        while last_read.value() < began:
            run.train(1)


_GPU = _Gpu()


@drill("A simulated GPU gets no work", falls(c.GPU_UTILIZATION), alert="GpuIdle", prepare=_GPU.watch)
def gpu_idle(run: "Run") -> None:
    _GPU.percent_busy = 0
    run.train()


@drill("A simulated GPU overheats", rises(c.GPU_THROTTLED, reason="thermal"), alert="GpuThrottled",
       prepare=_GPU.watch)  # fmt: skip
def gpu_throttled(run: "Run") -> None:
    _GPU.reasons = _HEAT
    run.train()


@drill("A simulated GPU's memory fails", rises(c.GPU_ECC_ERRORS, kind="uncorrected"), alert="GpuFailing",
       prepare=_GPU.watch)  # fmt: skip
def gpu_memory_error(run: "Run") -> None:
    _GPU.ecc_errors += 1
    run.train()


@drill("A simulated GPU falls off the bus", rises(c.GPU_LOST), rises(c.GPU_READ_ERRORS, reason="lost"),
       alert="GpuFailing", prepare=_GPU.watch)  # fmt: skip
def gpu_lost(run: "Run") -> None:
    _GPU.is_lost = True
    run.train()


@drill("PyTorch's allocator, simulated, runs out", rises(c.TORCH_OUT_OF_MEMORY), rises(c.TORCH_ALLOCATION_RETRIES),
       needs=["torch"])  # fmt: skip
def gpu_out_of_memory(run: "Run") -> None:
    import torch

    from ...monitoring.adapters.pytorch.memory import record_allocator

    full = {"all": {"current": 2**34, "peak": 2**34}}
    stats = {"allocated_bytes": full, "reserved_bytes": full, "num_alloc_retries": 1, "num_ooms": 1}
    torch.cuda.is_initialized, torch.cuda.device_count = lambda: True, lambda: 1
    torch.cuda.memory_stats_as_nested_dict = lambda index: stats
    run.train(each_step=lambda: record_allocator(CollectionRegistry.default()))
