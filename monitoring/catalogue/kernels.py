"""The built-in metrics of the threads and the memory that CPU kernels share."""

from ..builtin import Builtin, declare_label_values
from ..metrics import CallbackGauge, Counter

declare_label_values(use={"in_use", "cached"}, site={"allocator", "pool"})

# fmt: off

KERNEL_THREADS = Builtin(
    CallbackGauge, "/tapewatch/kernel/threads", "Threads among which a large kernel shares its work.", value_type=int)
KERNEL_STALLS = Builtin(
    Counter, "/tapewatch/kernel/stalls",
    "Times that a kernel waited long for a thread that had lost its core, after which kernels worked alone a while.")
KERNEL_THREAD_ERRORS = Builtin(
    Counter, "/tapewatch/kernel/thread_errors",
    "Times that the system refused kernels a thread, so they worked with fewer.")
KERNEL_MEMORY = Builtin(
    CallbackGauge, "/tapewatch/kernel/memory",
    "Memory that the kernels' allocator holds: results and scratch in use, and at most this much cached for reuse.",
    "use", value_type=int, unit="By")
KERNEL_FRESH_MEMORY = Builtin(
    Counter, "/tapewatch/kernel/fresh_memory",
    "Memory that the kernels' allocator took from the system, because its cache had none to fit.", unit="By")
KERNEL_ALLOCATION_ERRORS = Builtin(
    Counter, "/tapewatch/kernel/allocation_errors", "Requests for memory by kernels that the system refused.")
