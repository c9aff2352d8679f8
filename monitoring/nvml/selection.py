"""Finds the GPUs that CUDA will show to a job. NVML itself ignores CUDA_VISIBLE_DEVICES."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .queries import ABSENT, LOST, NO_PERMISSION, NOT_FOUND

_log = logging.getLogger("tapewatch.monitoring")


@dataclass
class Gpu:
    index: int
    uuid: str = ""
    """Empty, like `product`, for a GPU that was already lost."""
    product: str = ""
    instances: list[Any] = field(default_factory=list)
    """NVML's handles of the MIG instances that are the job's, if it has only a part of the GPU."""


def visible_gpus(nvml: Any, environ: Mapping[str, str]) -> list[Gpu]:
    gpus = [gpu for index in range(nvml.nvmlDeviceGetCount()) if (gpu := _identify(nvml, index))]
    if (text := environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    # CUDA numbers the fastest first. Only among equal GPUs is that the order of the bus, which NVML uses.
    is_mixed = len({gpu.product for gpu in gpus if gpu.product}) > 1
    chosen: dict[int, Gpu] = {}
    for entry in map(str.strip, text.split(",")):
        if entry.isdecimal() and is_mixed and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            _log.warning(
                "This host's GPUs differ, so the numbers in CUDA_VISIBLE_DEVICES cannot be matched to them, and "
                "all are reported. Give UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
            )
            return gpus
        if (gpu := _find(nvml, gpus, entry)) is None:
            break  # As in CUDA, an entry that names no GPU ends the list.
        chosen[gpu.index] = gpu
    return list(chosen.values())


def _identify(nvml: Any, index: int) -> Gpu | None:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        return Gpu(index, nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle))
    except nvml.NVMLError as error:
        if error.value == NO_PERMISSION:  # A cgroup keeps it from this job, and CUDA does not number it.
            return None
        if error.value in LOST:
            return Gpu(index)
        raise


def _find(nvml: Any, gpus: list[Gpu], entry: str) -> Gpu | None:
    if entry.isdecimal():
        return next((gpu for number, gpu in enumerate(gpus) if str(number) == entry), None)
    if entry.startswith("MIG-GPU-"):  # Before driver 470 an instance was MIG-<the GPU's UUID>/<GI>/<CI>.
        entry = entry.removeprefix("MIG-").partition("/")[0]
    if entry.startswith("GPU-"):
        matches = [gpu for gpu in gpus if gpu.uuid.startswith(entry)]
        return matches[0] if len(matches) == 1 else None
    if entry.startswith("MIG-"):
        found = [
            (gpu, instance)
            for gpu in gpus
            for instance in _instances(nvml, gpu)
            if nvml.nvmlDeviceGetUUID(instance).startswith(entry)
        ]
        if len(found) == 1:
            gpu, instance = found[0]
            gpu.instances.append(instance)
            return gpu
    return None


def _instances(nvml: Any, gpu: Gpu) -> list[Any]:
    if not gpu.uuid:
        return []
    handle, instances = nvml.nvmlDeviceGetHandleByIndex(gpu.index), []
    try:
        slots = nvml.nvmlDeviceGetMaxMigDeviceCount(handle)
    except nvml.NVMLError as error:
        if error.value not in ABSENT:
            raise
        return []
    for slot in range(slots):
        try:
            instances.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot))
        except nvml.NVMLError as error:
            if error.value not in (*ABSENT, NOT_FOUND):
                raise
    return instances
