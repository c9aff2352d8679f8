"""The figures of PyTorch's CUDA allocator. It keeps them on the host, so reading them waits for nothing."""

import weakref
from typing import Any

import torch

from ... import catalogue
from ...registry import CollectionRegistry

_COUNTERS = {
    "num_alloc_retries": catalogue.TORCH_ALLOCATION_RETRIES,
    "num_ooms": catalogue.TORCH_OUT_OF_MEMORY,
}
_counted: weakref.WeakKeyDictionary[CollectionRegistry, dict[tuple[str, str], int]] = (
    weakref.WeakKeyDictionary()
)
"""By registry and not by watch, so that two watches do not count one retry twice."""


def record_allocator(registry: CollectionRegistry) -> None:
    if not torch.cuda.is_initialized():
        return
    counted = _counted.setdefault(registry, {})
    for index in range(torch.cuda.device_count()):
        stats: dict[str, Any] = torch.cuda.memory_stats_as_nested_dict(index)
        if not stats or not (stats["reserved_bytes"]["all"]["peak"] or stats["num_ooms"]):
            continue  # Another rank's device.
        device, allocated = f"cuda:{index}", stats["allocated_bytes"]["all"]
        catalogue.TORCH_MEMORY_ALLOCATED.on(registry).get_cell(device).set(allocated["current"])
        catalogue.TORCH_MEMORY_PEAK.on(registry).get_cell(device).set(allocated["peak"])
        reserved = stats["reserved_bytes"]["all"]["current"]
        catalogue.TORCH_MEMORY_RESERVED.on(registry).get_cell(device).set(reserved)
        for name, counter in _COUNTERS.items():
            total, before = stats[name], counted.get((device, name), 0)
            counted[device, name] = total
            # A smaller total means that the script has reset the statistics.
            counter.on(registry).get_cell(device).increase_by(total - before if total >= before else total)
