"""How near each op comes to the machine's peak, and whether arithmetic or memory holds it back."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple

from ..monitoring import CollectionRegistry, Histogram, catalogue
from .core._dispatch import current_scope
from .core._tensor import Tensor
from .errors import FailedPreconditionError
from .execution.context import Context, context, init_scope
from .ops.creation import ones

__all__ = ["OpCost", "Peak", "measure_peak", "op_costs"]

_MATRIX_SIZE = 1024
_VECTOR_SIZE = 1 << 24  # Three of these are larger than a CPU's caches.


class Peak(NamedTuple):
    """The most that the CPU was measured to do."""

    flops: float
    """Floating-point operations a second, in a large float32 product."""
    bandwidth: float
    """Bytes read and written a second, in a large addition."""


class OpCost(NamedTuple):
    """What one type of op has cost in all, and how near it came to the peak that bounds it."""

    op: str
    seconds: float
    flops: float
    bytes: float
    bound: Literal["compute", "memory"]
    """Which of the two peaks would take longer over this op's work."""
    utilization: float
    """The share of that peak that the op reached. It can pass 1 for an op whose data stays in a cache."""


def measure_peak(seconds: float = 1.0) -> Peak:
    """Times the CPU's best kernels for about that long, and sets `/tapewatch/device/peak_*`.

    The measuring shows in no other metric, and takes 200 MB.
    """
    registry = context().registry
    with init_scope(), Context(CollectionRegistry()):
        label = current_scope().device.label
        matrix, vector = ones([_MATRIX_SIZE] * 2), ones([_VECTOR_SIZE])
        other = vector + 1
        flops = 2 * _MATRIX_SIZE**3 / _shortest_time(lambda: matrix @ matrix, seconds / 2)
        bandwidth = 3 * 4 * _VECTOR_SIZE / _shortest_time(lambda: vector + other, seconds / 2)
    catalogue.DEVICE_PEAK_FLOPS.on(registry).get_cell(label).set(flops)
    catalogue.DEVICE_PEAK_BANDWIDTH.on(registry).get_cell(label).set(bandwidth)
    return Peak(flops, bandwidth)


def op_costs(peak: Peak | None = None) -> list[OpCost]:
    """Each op that has done work on a CPU in this context's registry, the costliest first.

    Without `peak`, the one that `measure_peak` last found is used.
    """
    peak = peak or Peak(
        _total(catalogue.DEVICE_PEAK_FLOPS.name)[""], _total(catalogue.DEVICE_PEAK_BANDWIDTH.name)[""]
    )
    if not min(peak) > 0:
        raise FailedPreconditionError(
            "the machine's peak is not known; call tw.profiler.measure_peak() first"
        )
    flops, moved = _total(catalogue.OP_FLOPS.name), _total(catalogue.OP_BYTES.name)
    rows = []
    for op, seconds in _total(catalogue.OP_DURATION.name).items():
        computing, moving = flops[op] / peak.flops, moved[op] / peak.bandwidth
        if seconds and (computing or moving):
            bound: Literal["compute", "memory"] = "compute" if computing > moving else "memory"
            rows.append(OpCost(op, seconds, flops[op], moved[op], bound, max(computing, moving) / seconds))
    return sorted(rows, key=lambda row: -row.seconds)


def _total(name: str) -> dict[str, float]:
    """A metric's sum over the CPUs, by op. A metric without that label is under the empty name."""
    found = context().registry.collect_metrics(names=[name]).point_set_map.get(name)
    totals: dict[str, float] = defaultdict(float)
    for point in found.points if found else ():
        if point.labels["device"].startswith("CPU:"):
            value = point.value.sum if isinstance(point.value, Histogram) else point.double_value
            totals[point.labels.get("op", "")] += value
    return totals


def _shortest_time(work: Callable[[], Tensor], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
