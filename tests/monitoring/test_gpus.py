import itertools
import logging
import sys
import time

import pynvml
import pytest

from support.nvml import GIB, RESERVED, Device, Library
from tapewatch.monitoring import gpu
from tapewatch.monitoring.gpu import GpuWatch, watch_gpus
from tapewatch.monitoring.runs import restarts

GPU = "/tapewatch/gpu/"
PATIENCE = 60


@pytest.fixture
def library(monkeypatch):
    for variable in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(variable, raising=False)
    devices = [Device(uuid) for uuid in ("GPU-aa11", "GPU-aa22", "GPU-bb33")]
    return Library(*devices).install(monkeypatch.setattr)


@pytest.fixture
def start(library, registry):
    watches = []

    def start(**options):
        watch = (
            GpuWatch(registry, 0.005)._start(**options) if options else watch_gpus(registry, interval=0.005)
        )
        watches.append(watch)
        return watch

    yield start
    library.responsive.set()
    for watch in watches:
        watch.close()
        watch._thread.join()


def series(registry, name):
    found = registry.collect_metrics().point_set_map.get(GPU + name)
    return {tuple(point.labels.values()): point.value for point in found.points} if found else {}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_anew(registry):
    """Waits for a reading that began after this call."""
    for _ in range(2):
        before = series(registry, "last_read_timestamp")
        wait_until(lambda before=before: series(registry, "last_read_timestamp") != before)


def errors(registry):
    return {reason: count for (reason,), count in series(registry, "read_errors").items() if count}


def test_every_figure_is_in_base_units(library, start, registry):
    library.devices[1:] = []
    start()
    read_anew(registry)
    expected = {
        "info": {("0", "GPU-aa11", "NVIDIA A100-SXM4-80GB"): 1},
        "utilization": {("0",): 0.87},
        "memory_used": {("0",): 30 * GIB},
        "memory_total": {("0",): 80 * GIB},
        "power": {("0",): 312.5},
        "power_limit": {("0",): 400},
        "temperature": {("0",): 64},
        "clock": {("0", "sm"): 1.275e9, ("0", "memory"): 1.593e9},
        "max_clock": {("0", "sm"): 1.41e9, ("0", "memory"): 1.593e9},
        "lost": {("0",): 0},
    }
    assert {name: series(registry, name) for name in expected} == expected
    assert errors(registry) == {}


def test_counters_begin_with_the_watch_and_outlast_a_reload_of_the_driver(library, start, registry):
    device = library.devices[0]
    start()
    read_anew(registry)
    assert series(registry, "energy")["0",] == series(registry, "ecc_errors")["0", "corrected"] == 0
    device.millijoules += 1500
    device.corrected, device.uncorrected = 8, 1
    read_anew(registry)
    device.millijoules, device.corrected = 250, 2
    read_anew(registry)
    assert series(registry, "energy")["0",] == pytest.approx(1.75)
    ecc = series(registry, "ecc_errors")
    assert (ecc["0", "corrected"], ecc["0", "uncorrected"]) == (5, 1)


def test_throttling_is_named_and_idleness_is_none(library, start, registry):
    start()
    for bit, reasons in {
        "GpuIdle": set(),
        "SwPowerCap": {"power_cap"},
        "HwSlowdown": {"hardware"},
        "SwThermalSlowdown": {"thermal"},
        "HwThermalSlowdown": {"thermal"},
        "HwPowerBrakeSlowdown": {"power_brake"},
        "SyncBoost": {"sync_boost"},
        "ApplicationsClocksSetting": {"clock_setting"},
    }.items():
        library.devices[1].reasons = getattr(pynvml, "nvmlClocksEventReason" + bit)
        read_anew(registry)
        assert {key for key, on in series(registry, "throttled").items() if on} == {("1", r) for r in reasons}


@pytest.mark.parametrize(
    ("visible", "indices"),
    [
        ("2,0", "02"), (" 1 ", "1"), ("1,-1,2", "1"), ("0,7,1", "0"), ("GPU-bb33,0", "02"), ("GPU-b", "2"),
        ("2,GPU-aa", "2"), ("MIG-GPU-aa22/1/0", "1"), ("0,MIG-none", "0"), ("", ""), ("-1", ""), ("none", ""),
    ],
)  # fmt: skip
def test_the_gpus_are_those_that_cuda_would_show(library, monkeypatch, visible, indices):
    pynvml.nvmlInit()
    gpus = gpu.visible_gpus(pynvml, {"CUDA_VISIBLE_DEVICES": visible})
    assert "".join(sorted(str(each.index) for each in gpus)) == indices


def test_a_gpu_that_a_cgroup_hides_has_no_number_in_cuda(library, start, registry, monkeypatch):
    library.devices[0].error = pynvml.NVML_ERROR_NO_PERMISSION
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    start()
    read_anew(registry)
    assert (list(series(registry, "power")), errors(registry)) == ([("1",)], {})


@pytest.mark.parametrize(("order", "count"), [({}, 3), ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, 1)])
def test_numbers_cannot_be_matched_among_gpus_that_differ(library, caplog, order, count):
    library.devices[0].name = "Tesla T4"
    pynvml.nvmlInit()
    assert len(gpu.visible_gpus(pynvml, {"CUDA_VISIBLE_DEVICES": "0", **order})) == count
    assert ("CUDA_DEVICE_ORDER=PCI_BUS_ID" in caplog.text) == (count == 3)


def test_a_mig_instance_gives_its_own_memory_and_its_gpus_power(library, start, registry, monkeypatch):
    ours = Device("MIG-cc44", used_bytes=GIB, total_bytes=10 * GIB)
    library.devices[1].instances = [Device("MIG-dd55"), None, ours]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-cc44")
    start()
    read_anew(registry)
    found = [series(registry, name) for name in ("memory_used", "memory_total", "power", "utilization")]
    assert found == [{("1",): GIB}, {("1",): 10 * GIB}, {("1",): 312.5}, {}]
    assert errors(registry) == {}


def test_a_query_that_is_unsupported_or_fails_drops_its_series_alone(library, start, registry, caplog):
    library.devices[0].milliwatts = library.devices[0].corrected = None
    start()
    read_anew(registry)
    assert (list(series(registry, "power")), errors(registry), caplog.text) == ([("1",), ("2",)], {}, "")
    library.devices[1].errors["nvmlDeviceGetPowerUsage"] = pynvml.NVML_ERROR_UNKNOWN
    read_anew(registry)
    assert (list(series(registry, "power")), list(errors(registry))) == ([("2",)], ["internal"])
    assert len(series(registry, "temperature")) == 3
    assert len(caplog.records) == 1


def test_an_old_driver_is_asked_by_the_old_names(library, start, registry):
    library.missing = {
        "nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetMemoryInfo_v2",
    }  # fmt: skip
    library.devices[0].reasons = pynvml.nvmlClocksEventReasonSwPowerCap
    start()
    read_anew(registry)
    assert series(registry, "temperature")["0",] == 64
    assert series(registry, "throttled")["0", "power_cap"] == 1
    assert series(registry, "memory_used")["0",] == 30 * GIB + RESERVED


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_lost_gpu_is_marked_and_the_others_are_still_read(library, start, registry, from_the_start):
    if not from_the_start:
        start()
        read_anew(registry)
    library.devices[1].error = pynvml.NVML_ERROR_GPU_IS_LOST
    if from_the_start:
        start()
    read_anew(registry)
    assert series(registry, "lost") == {("0",): 0, ("1",): 1, ("2",): 0}
    assert (set(series(registry, "power")), list(errors(registry))) == ({("0",), ("2",)}, ["lost"])
    library.devices[1].error = None
    read_anew(registry)
    assert series(registry, "lost")["1",] == 0


def test_an_injected_fault_takes_the_path_of_a_lost_gpu(start, registry, watched):
    readings = itertools.count()
    start(fault=lambda: next(readings) in (1, 2))
    wait_until(lambda: errors(registry) == {"lost": 2})
    watched.assert_delta("/tapewatch/faults/injected", 2, site="gpu", effect="error")


def test_a_hung_driver_holds_up_no_collection_and_no_close(library, start, registry, monkeypatch):
    watch = start()
    read_anew(registry)
    library.responsive.clear()
    wait_until(lambda: library.is_blocking)
    assert series(registry, "power")
    monkeypatch.setattr(watch, "_deadline", time.monotonic() - 1)
    assert (series(registry, "power"), errors(registry)) == ({}, {"timeout": 1})
    watch.close()
    assert watch._thread.is_alive()


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND])
def test_without_a_driver_nothing_is_said_or_declared(library, start, registry, caplog, code):
    caplog.set_level(logging.DEBUG)
    library.init_error = code
    start()._thread.join()
    assert (registry.descriptors(), caplog.text) == ({}, "")


def test_a_driver_that_fails_to_start_is_counted_and_tried_again(library, start, registry):
    library.init_error = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    start()
    wait_until(lambda: errors(registry))
    library.init_error = None
    wait_until(lambda: series(registry, "power"))


def test_without_the_extra_or_under_a_supervisor_no_thread_starts(library, registry, monkeypatch, tmp_path):
    monkeypatch.setattr(restarts, "_folder", tmp_path)
    with watch_gpus() as watch:
        assert watch._thread.ident is None
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with watch_gpus(registry) as watch:
        assert watch._thread.ident is None


def test_a_second_watch_replaces_the_first_and_closing_takes_the_gauges_away(library, start, registry):
    first, second = start(), start()
    first._thread.join()
    read_anew(registry)
    assert library.users == 1
    second.close()
    second._thread.join()
    assert (series(registry, "power"), len(series(registry, "energy")), library.users) == ({}, 3, 0)


@pytest.mark.gpu
def test_a_real_gpu_shows_the_memory_and_the_work_of_this_process(registry):
    import torch

    with watch_gpus(registry, interval=0.1):
        uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        read_anew(registry)
        (index,) = (labels[:1] for labels in series(registry, "info") if labels[1] == uuid)
        matrix = torch.ones(16384, 16384, device="cuda")

        def is_busy():
            (matrix @ matrix).sum().item()
            return series(registry, "utilization")[index] > 0.5 and series(registry, "energy")[index] > 0

        wait_until(is_busy)
        assert GIB <= series(registry, "memory_used")[index] <= series(registry, "memory_total")[index]
        assert 10 < series(registry, "temperature")[index] < 110
        assert 10 < series(registry, "power")[index] < 2 * series(registry, "power_limit")[index]
        assert 1e8 < series(registry, "clock")[*index, "sm"] <= series(registry, "max_clock")[*index, "sm"]
        assert errors(registry) == {}


@pytest.mark.gpu
def test_the_real_gpus_are_those_that_pytorch_sees(registry):
    import torch

    with watch_gpus(registry, interval=0.1):
        read_anew(registry)
        seen = {f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(torch.cuda.device_count())}
        assert {uuid for _, uuid, _ in series(registry, "info")} == seen
