"""Are the GPUs busy, cool and sound?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..layout import Dashboard, Panel, age, gauge, incidents, legend, totals

_GPU = "instance, gpu"
_NAME = legend(_GPU)
_DEVICE = "instance, rank, torch_device"
_ALLOCATOR = {
    "allocated": c.TORCH_MEMORY_ALLOCATED,
    "peak": c.TORCH_MEMORY_PEAK,
    "reserved": c.TORCH_MEMORY_RESERVED,
}

# fmt: off
DASHBOARD = Dashboard("gpus", "GPUs", "Whether the jobs' GPUs are busy, cool and sound.", {
    "At a glance": [
        Panel("GPUs", "The jobs' GPUs, by product.", "short",
              {"{{product}}": f"count by (product) ({q.value(c.GPU_INFO)})"}, "stat", if_empty="None"),
        Panel("Least busy", "The GPU that runs kernels for the smallest share of its time.", "percentunit",
              {_NAME: f"bottomk(1, {q.value(c.GPU_UTILIZATION)})"}, "stat"),
        Panel("Energy", "Energy that the GPUs used in this time range.", "joule",
              {"Energy": f"sum(increase({q.value(c.GPU_ENERGY)}[$__range]))"}, "stat"),
        Panel("Lost", "GPUs that have fallen off the bus or need a reset.", "short",
              {"Lost": f"sum({q.value(c.GPU_LOST)})"}, "stat", red_from=1),
        incidents("Failed readings", "Queries to the driver that failed in this time range.", c.GPU_READ_ERRORS),
    ],
    "Work": [
        gauge("Utilization", "Share of the time in which any kernel ran, which is no share of the peak.", "percentunit",
              c.GPU_UTILIZATION, _GPU),
        Panel("Memory", "Memory in use by any process, against all that there is.", "bytes",
              {_NAME: q.value(c.GPU_MEMORY_USED), f"{_NAME} total": q.value(c.GPU_MEMORY_TOTAL)}),
        Panel("Power", "Power drawn, against the limit at which the clocks are lowered.", "watt",
              {_NAME: q.value(c.GPU_POWER), f"{_NAME} limit": q.value(c.GPU_POWER_LIMIT)}),
    ],
    "Throttling": [
        gauge("Temperature", "Temperature of each die.", "celsius", c.GPU_TEMPERATURE, _GPU),
        Panel("Clocks", "Each clock as a share of its highest speed.", "percentunit",
              {f"{_NAME} {{{{clock}}}}": f"{q.value(c.GPU_CLOCK)} / {q.value(c.GPU_MAX_CLOCK)}"}),
        Panel("Reasons", "Why the clocks are held down; power_cap is normal under load.", "short",
              {f"{_NAME} {{{{reason}}}}": f"{q.value(c.GPU_THROTTLED)} > 0"}, if_empty="None"),
    ],
    "PyTorch's allocator": [
        Panel("Allocated and reserved", "Memory in tensors between steps and at its peak, and with the cache.", "bytes",
              {f"{legend(_DEVICE)} {what}": q.value(metric) for what, metric in _ALLOCATOR.items()}),
        totals("Allocation retries", "Each empties the cache and stalls the GPU, and warns that memory is short.",
               c.TORCH_ALLOCATION_RETRIES, _DEVICE),
        totals("Out of memory", "Allocations that failed so far, those that the script caught too.",
               c.TORCH_OUT_OF_MEMORY, _DEVICE),
    ],
    "Faults": [
        Panel("Memory errors", "Errors that ECC found; an uncorrected one may have spoilt results.", "short",
              {f"{_NAME} {{{{kind}}}}": q.value(c.GPU_ECC_ERRORS)}, if_empty="No ECC"),
        totals("Failed readings by reason", "Queries to the driver that have failed so far.",
               c.GPU_READ_ERRORS, "reason"),
        age("Since the last reading", "If this climbs, the driver hangs and the other panels are stale.",
            c.GPU_LAST_READ, "instance"),
    ],
})
