"""Work that is large enough to be shared among threads. `.ci/sanitize` runs these under AddressSanitizer too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.cpu import host
from tapewatch.runtime.backends.cpu.native import _paths, _threads


@pytest.fixture(autouse=True)
def _restore_the_count():
    count = _threads.count()
    yield
    _threads.set_count(count)


def layer_and_update(dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order, in sizes that leave a short last part."""
    random = np.random.default_rng(0)
    x, w, b = (
        random.integers(-2, 3, shape).astype(dtype) for shape in [(37, 18, 14, 16), (3, 3, 16, 32), (32,)]
    )
    x, w, b = map(tw.Variable, (x, w, b))
    with tw.GradientTape() as tape:
        y = tw.nn.max_pool(tw.nn.relu(tw.nn.bias_add(tw.nn.conv2d(x, w, 1, "SAME"), b)), 2, 2, "VALID")
    gradients = tape.gradient(y, [x, w, b])
    tw.optimizers.SGD(0.5, momentum=0.5).apply_gradients(zip(gradients, [x, w, b], strict=True))
    return [each.numpy() for each in (y, *gradients, x)]


def assert_same(actual, expected):
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, e)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_shared_work_gives_the_right_values(count):
    _threads.set_count(count)
    results = layer_and_update()
    assert_same(results, layer_and_update(np.float64))
    x = np.random.default_rng(1).integers(-9, 9, (4099, 48)).astype(np.float32)
    v, bias = tw.Variable(x), tw.Variable(x[0])
    with tw.GradientTape() as tape:
        y = tw.nn.relu(tw.nn.bias_add(v, bias))
    dx, dbias = tape.gradient(y, [v, bias])
    tw.optimizers.SGD(1.0).apply_gradients([(dx, v)])
    positive = x + x[0] > 0
    assert_same([y, dx, dbias, v], [(x + x[0]) * positive, positive, positive.sum(0), x - positive])
    pooled = tw.nn.max_pool(x[:4096].reshape(64, 8, 8, 48), 2, 2, "VALID")
    np.testing.assert_array_equal(pooled, x[:4096].reshape(64, 4, 2, 4, 2, 48).max((2, 4)))


def test_neither_threads_nor_vector_width_change_a_bit():
    def train():
        tw.random.set_seed(0)
        layers = [tw.nn.Conv2D(filters, 3, padding="same", activation="relu") for filters in (16, 32)]
        model = tw.nn.Sequential([*layers, tw.nn.MaxPool2D(2)])
        x = tw.random.normal([33, 20, 20, 3])
        with tw.GradientTape() as tape:
            y = tw.square(model(x))
        return [g.numpy() for g in tape.gradient(y, model.variables)]

    _threads.set_count(1)
    expected = train()
    _threads.set_count(3)
    assert_same(train(), expected)
    try:
        for path in _paths.available()[1:]:  # The portable one has no fused multiply-add.
            _paths.use(path)
            assert_same(train(), expected)
    finally:
        _paths.use(_paths.available()[-1])


def test_several_python_threads_may_ask_at_once():
    _threads.set_count(2)
    expected = layer_and_update()
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: layer_and_update(), range(12)):
            assert_same(results, expected)


def test_a_thread_that_stops_in_mid_task_is_waited_for_and_counted(metrics):
    _threads.set_count(2)
    x = np.arange(2**18, dtype=np.float32)
    # A wait is no stall if the caller's own tasks took as long, as on a busy machine they can.
    for delay in (0.02, 0.2, 2, 20):
        with tw.faults.inject("pool", "Neg", delay=delay):
            np.testing.assert_array_equal(-tw.constant(x), -x)
        if metrics.delta("/tapewatch/kernel/stalls"):
            break
    assert metrics.delta("/tapewatch/kernel/stalls") >= 1
    assert metrics.value("/tapewatch/kernel/threads") == 2


def test_a_kernel_that_is_refused_threads_works_alone(metrics):
    _threads.set_count(2)
    x = np.arange(2**18, dtype=np.float32)
    with tw.faults.inject("pool", "Neg", error="RESOURCE_EXHAUSTED") as fault:
        np.testing.assert_array_equal(-tw.constant(x), -x)
    assert fault.fired == metrics.delta("/tapewatch/kernel/thread_errors") == 1


@pytest.mark.parametrize(
    ("groups", "files", "variables", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, {}, 6),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "250000 100000"}, {}, 3),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, {}, 1),
        ("4:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "2000", "cpu/a/cpu.cfs_period_us": "1000"}, {}, 2),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, {}, 6),
        ("nonsense", {}, {"OMP_NUM_THREADS": "4"}, 4),
        ("", {}, {"OPENBLAS_NUM_THREADS": "5", "OMP_NUM_THREADS": "2"}, 5),
        ("", {}, {"OPENBLAS_NUM_THREADS": "0", "OMP_NUM_THREADS": "99"}, 6),
    ],
)
def test_the_count_respects_the_affinity_the_quota_and_the_user(
    tmp_path, monkeypatch, groups, files, variables, expected
):
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        file = (tmp_path / "sys/fs/cgroup" / name).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert host.thread_count(tmp_path) == expected


def test_memory_respects_the_cgroups_limit(tmp_path):
    for name, text in {"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "12345678\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert host.memory(tmp_path) == 12345678
