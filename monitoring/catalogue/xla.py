"""The built-in metrics of XLA devices."""

from ..builtin import Builtin
from ..metrics import CallbackGauge, Counter, DoubleCounter

# fmt: off

XLA_COMPILATIONS = Builtin(
    Counter, "/tapewatch/xla/compilations", "Compilations of an op or a function for an XLA device, by cause.",
    "device", "kind", "reason",
    label_values={"kind": {"op", "function"}, "reason": {"first_call", "signature", "precision", "evicted"}})
XLA_COMPILE_TIME = Builtin(
    DoubleCounter, "/tapewatch/xla/compile_time", "Time spent lowering and compiling for an XLA device.",
    "device", "kind", unit="s", label_values={"kind": {"op", "function"}})
XLA_FALLBACKS = Builtin(
    Counter, "/tapewatch/xla/fallbacks",
    "Ops that ran on the CPU for want of a lowering, and graphs that ran op by op because they cannot be compiled.",
    "device", "kind", label_values={"kind": {"op", "function"}})
XLA_MEMORY = Builtin(
    CallbackGauge, "/tapewatch/xla/memory",
    "Memory of an XLA device: the most scratch that one compilation needs and, where its allocator tells, the rest.",
    "device", "use", value_type=int, unit="By", label_values={"use": {"scratch", "in_use", "peak", "limit"}})
