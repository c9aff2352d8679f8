"""The built-in metrics of GPUs. The label `gpu` is NVML's index, as `nvidia-smi` shows it."""

from ..builtin import Builtin, declare_label_values
from ..metrics import Counter, DoubleCounter, DoubleGauge, IntGauge

declare_label_values(site={"gpu"})

_CLOCKS = {"clock": {"sm", "memory"}}

# fmt: off

GPU_INFO = Builtin(IntGauge, "/tapewatch/gpu/info", "1 for each of the job's GPUs.", "gpu", "uuid", "product")
GPU_UTILIZATION = Builtin(
    DoubleGauge, "/tapewatch/gpu/utilization", "Share of recent time in which any kernel ran, from 0 to 1.", "gpu")
GPU_MEMORY_USED = Builtin(
    IntGauge, "/tapewatch/gpu/memory_used", "GPU memory in use, by any process.", "gpu", unit="By")
GPU_MEMORY_TOTAL = Builtin(IntGauge, "/tapewatch/gpu/memory_total", "All of the GPU's memory.", "gpu", unit="By")
GPU_POWER = Builtin(DoubleGauge, "/tapewatch/gpu/power", "Power that the GPU draws.", "gpu", unit="W")
GPU_POWER_LIMIT = Builtin(
    DoubleGauge, "/tapewatch/gpu/power_limit", "Power at which the GPU lowers its clocks.", "gpu", unit="W")
GPU_ENERGY = Builtin(DoubleCounter, "/tapewatch/gpu/energy", "Energy used since watching began.", "gpu", unit="J")
GPU_TEMPERATURE = Builtin(DoubleGauge, "/tapewatch/gpu/temperature", "Temperature of the die.", "gpu", unit="Cel")
GPU_CLOCK = Builtin(
    DoubleGauge, "/tapewatch/gpu/clock", "Current speed of a clock.", "gpu", "clock", unit="Hz", label_values=_CLOCKS)
GPU_MAX_CLOCK = Builtin(
    DoubleGauge, "/tapewatch/gpu/max_clock", "Highest speed of a clock.", "gpu", "clock", unit="Hz",
    label_values=_CLOCKS)
GPU_THROTTLED = Builtin(
    IntGauge, "/tapewatch/gpu/throttled", "1 while the clocks are held down for this reason.", "gpu", "reason",
    label_values={"reason": {"power_cap", "power_brake", "thermal", "hardware", "sync_boost", "clock_setting"}})
GPU_ECC_ERRORS = Builtin(
    Counter, "/tapewatch/gpu/ecc_errors", "Memory errors since watching began.", "gpu", "kind",
    label_values={"kind": {"corrected", "uncorrected"}})
GPU_LOST = Builtin(
    IntGauge, "/tapewatch/gpu/lost", "1 while the GPU has fallen off the bus or needs a reset.", "gpu")
GPU_READ_ERRORS = Builtin(
    Counter, "/tapewatch/gpu/read_errors", "Queries to NVML that failed, unless the GPU does not support them.",
    "reason", label_values={"reason": {"lost", "permission", "timeout", "internal"}})
GPU_LAST_READ = Builtin(
    DoubleGauge, "/tapewatch/gpu/last_read_timestamp", "Unix time at which the GPUs were last read.", unit="s")
