"""Metrics of the job's NVIDIA GPUs, through NVML.

A call to a sick driver can block for good. So one thread makes every call, and nothing ever waits for it.
"""

import importlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Self

from . import catalogue
from .copying import Unpicklable
from .nvml.queries import ABSENT, GPU_IS_LOST, LOST, NO_DRIVER, NO_PERMISSION, TIMEOUT, Series, queries
from .nvml.selection import Gpu, visible_gpus
from .registry import CollectionRegistry
from .runs import restarts

__all__ = ["watch_gpus"]

_HUNG_AFTER = 30.0
"""Seconds. Without persistence mode, a sound driver takes a few of them to start each GPU."""
_COUNTERS = (catalogue.GPU_ENERGY, catalogue.GPU_ECC_ERRORS)
_REASONS = {NO_PERMISSION: "permission", TIMEOUT: "timeout", **dict.fromkeys(LOST, "lost")}

_log = logging.getLogger("tapewatch.monitoring")


def watch_gpus(registry: CollectionRegistry | None = None, *, interval: float = 2.0) -> "GpuWatch":
    """Reads the GPUs that CUDA_VISIBLE_DEVICES selects, once in `interval` seconds, until it is closed.

    The result has `close()`, and can be used in a `with` statement. Closing it removes the gauges and keeps the
    counters.

    Without the `gpu` extra or without a driver, it records nothing and says nothing.

    `tapewatch run` reads the GPUs unasked, and under it this call does nothing, so that no energy is counted
    twice. For the same reason, call it in only one of a host's ranks. It makes no CUDA context. The label `gpu`
    is the index that `nvidia-smi` shows, and the metrics describe the whole GPU, whichever processes use it.

    The GPUs are those that `CUDA_VISIBLE_DEVICES` selects when watching begins, or all if it is not set.
    `tapewatch run` goes by its own environment, and does not see what the job sets later. Its entries select as
    follows:

    - A number: That GPU. If the host's GPUs differ, CUDA's numbers are known only with
      `CUDA_DEVICE_ORDER=PCI_BUS_ID`. Without it, all are reported, with a warning.
    - `GPU-…`: The GPU with that UUID, or with that unique beginning of one.
    - `MIG-…`: That instance's memory, and the rest from the GPU that holds it. NVML gives no utilization under
      MIG.
    - Anything else: Nothing, and as in CUDA it ends the list.

    A query that a GPU does not support, or withholds from this user, has no series and is no error. A query that
    fails loses its series until it works again, is counted in `read_errors`, and is logged the first time.

    After 30 seconds without an answer, the gauges are taken away and a `timeout` is counted.
    """
    if not 0 < interval < math.inf:
        raise ValueError(f"interval must be a finite number of seconds above 0; got {interval}")
    watch = GpuWatch(registry or CollectionRegistry.default(), interval)
    # A supervisor reads the GPUs itself, and the energy must not count twice.
    if not (restarts.is_supervised() and watch._registry is CollectionRegistry.default()):
        watch._start()
    return watch


class GpuWatch(Unpicklable):
    """What `watch_gpus` returns. It ends at `close()`, or at the end of its `with` block."""

    def __init__(self, registry: CollectionRegistry, interval: float = 2.0) -> None:
        self._registry, self._interval, self._environ = registry, interval, dict(os.environ)
        self._metric = cache(lambda builtin: builtin.on(registry))
        self._nvml: Any = None
        self._fault: Callable[[], bool] | None = None
        self._closed = threading.Event()
        self._lock = threading.RLock()
        """Orders the writers of the metrics. It is never held during a call to the driver."""
        self._pid = os.getpid()
        self._is_initialized = self._has_warned = False
        self._gpus: list[Gpu] | None = None
        self._shown: set[Series] = set()
        self._totals: dict[Series, float] = {}
        self._deadline = math.inf
        """When the reading that is under way counts as hung."""
        self._thread = threading.Thread(target=self._run, name="tapewatch-gpus", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Takes the gauges away, since they would no longer be true. The counters stay."""
        if os.getpid() != self._pid:  # A forked child has no thread to end, and may have a lock that is held.
            return
        with self._lock:
            self._closed.set()
            self._show({})
            if self._registry._refreshers.get(GpuWatch) == self._check_for_hang:
                del self._registry._refreshers[GpuWatch]

    def _start(self, nvml: Any = None, fault: Callable[[], bool] | None = None) -> Self:
        """`nvml` stands in for the binding. A reading for which `fault()` is true finds its first GPU lost."""
        try:
            self._nvml, self._fault = nvml or importlib.import_module("pynvml"), fault
        except ImportError:
            return self
        if earlier := self._registry._refreshers.get(GpuWatch):
            earlier.__self__.close()  # type: ignore[attr-defined]
        self._registry._refreshers[GpuWatch] = self._check_for_hang
        self._thread.start()
        return self

    def _run(self) -> None:
        while not self._closed.is_set():
            self._deadline = time.monotonic() + _HUNG_AFTER
            readings: dict[Series, float] = {}
            try:
                readings = self._read_all()
            except Exception as error:
                if not self._is_initialized and getattr(error, "value", None) in NO_DRIVER:
                    return self.close()
                self._count_error(error)
            with self._lock:
                self._deadline = math.inf
                if not self._closed.is_set():
                    self._show(readings)
            self._closed.wait(self._interval)
        if self._is_initialized:
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def _read_all(self) -> dict[Series, float]:
        if not self._is_initialized:
            self._nvml.nvmlInit()
            self._is_initialized = True
        if self._gpus is None:
            self._gpus = visible_gpus(self._nvml, self._environ)
        return {
            Series(metric, (str(gpu.index), *labels)): value
            for gpu in self._gpus
            for (metric, labels), value in self._read(gpu, is_first=gpu is self._gpus[0]).items()
        }

    def _read(self, gpu: Gpu, is_first: bool) -> dict[Series, float]:
        nvml = self._nvml
        identity: dict[Series, float] = {Series(catalogue.GPU_INFO, (gpu.uuid, gpu.product)): 1}
        readings = {**identity, Series(catalogue.GPU_LOST): 0}
        try:
            if is_first and self._fault is not None and self._fault():
                catalogue.FAULTS_INJECTED.on(self._registry).get_cell("gpu", "error").increase_by(1)
                raise nvml.NVMLError(GPU_IS_LOST)
            for query in queries(nvml, nvml.nvmlDeviceGetHandleByIndex(gpu.index), gpu.instances):
                try:
                    readings |= query()
                except nvml.NVMLError as error:
                    if error.value in LOST:
                        raise
                    # Under MIG, what belongs to the whole GPU is withheld from a job that has only a part.
                    if error.value not in ABSENT and error.value != NO_PERMISSION:
                        self._count_error(error)
        except nvml.NVMLError as error:
            self._count_error(error)
            return {**identity, Series(catalogue.GPU_LOST): int(error.value in LOST)}
        return readings

    def _show(self, readings: dict[Series, float]) -> None:
        """A gauge that was not read this time loses its series, and does not keep a stale value."""
        gauges = set()
        for series, value in readings.items():
            cell = self._metric(series.metric).get_cell(*series.labels)
            if series.metric in _COUNTERS:
                before, self._totals[series] = self._totals.get(series, value), value
                cell.increase_by(value - before if value >= before else value)  # The driver was reloaded.
            else:
                cell.set(value)
                gauges.add(series)
        for series in self._shown - gauges:
            self._metric(series.metric).remove_cell(*series.labels)
        self._shown = gauges
        if readings:
            self._metric(catalogue.GPU_LAST_READ).get_cell().set(time.time())
            for reason in catalogue.GPU_READ_ERRORS.label_values["reason"]:
                self._metric(catalogue.GPU_READ_ERRORS).get_cell(reason)  # So that the first error is a rise.

    def _check_for_hang(self) -> None:
        with self._lock:
            if time.monotonic() > self._deadline:
                self._deadline = time.monotonic() + _HUNG_AFTER  # It counts again for as long as it lasts.
                self._show({})
                self._count_error(self._nvml.NVMLError(TIMEOUT))

    def _count_error(self, error: Exception) -> None:
        reason = _REASONS.get(getattr(error, "value", -1), "internal")
        catalogue.GPU_READ_ERRORS.on(self._registry).get_cell(reason).increase_by(1)
        if not self._has_warned:
            self._has_warned = True
            _log.warning("A GPU could not be read: %s. Further failures are only counted.", error)
