"""The kernels' heap. `.ci/sanitize` runs these under AddressSanitizer too."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import tapewatch.runtime as tw
from tapewatch.runtime.backends.cpu.native import _heap

MIB = 1 << 20


@pytest.fixture
def set_limit():
    before = _heap.limit()
    yield _heap.set_limit
    _heap.set_limit(before)


def churn(seed):
    """Takes, resizes and frees arrays at random. Each is filled with a mark of its own, which must stay whole."""
    _heap.install()
    random, live = np.random.default_rng(seed), []
    for mark in range(1200):
        size = int(2 ** random.uniform(0, 21))
        array = (np.zeros if mark % 2 else np.empty)(size, np.uint8)
        assert size < 1024 or array.ctypes.data % 64 == 0
        assert not (mark % 2 and array.any())
        array.fill(mark % 255 + 1)
        if mark % 7 == 0:
            array.resize(size // 3 + 1, refcheck=False)
        live.append((array, mark % 255 + 1))
        while len(live) > random.integers(60):
            array, value = live.pop(random.integers(len(live)))
            assert array.min() == array.max() == value


@pytest.mark.parametrize("limit", [0, 3 * MIB, 512 * MIB])
def test_arrays_of_several_threads_never_overlap_and_zeros_are_zero(limit, set_limit):
    set_limit(limit)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: contextvars.Context().run(churn, seed), range(3)))


def test_only_kernels_use_it():
    result = tw.exp(tw.ones([10**5]))._value()
    assert get_handler_name(result) == "tapewatch"
    assert get_handler_name() == get_handler_name(np.ones(10**5)) == "default_allocator"


def test_steps_reuse_memory_whatever_its_sizes_and_the_cache_keeps_its_limit(run_python):
    output = run_python("""
        import os
        os.environ["TAPEWATCH_KERNEL_CACHE_MIB"] = "100"
        import psutil
        import tapewatch.runtime as tw
        from tapewatch.monitoring.testing import Metrics

        def mib(name, **labels):
            return round(view.value(f"/tapewatch/kernel/{name}", **labels) / 2**20)

        def hold(count, size):
            return [tw.fill([size << 18], 1.0) for _ in range(count)]

        view = Metrics()
        held = hold(10, 6)
        print(mib("memory", use="in_use"), mib("fresh_memory"))
        del held
        print(mib("memory", use="in_use"), mib("memory", use="cached"))
        for count, size in [(3, 20), (59, 1), (1, 55)]:
            hold(count, size)
        print(mib("fresh_memory"))
        before = psutil.Process().memory_info().rss
        held = hold(30, 10)
        kept = held[::15]
        del held
        print(mib("memory", use="cached") <= 100, psutil.Process().memory_info().rss - before < 100 * 2**20)
    """)
    assert output.split() == ["60", "60", "0", "60", "60", "True", "True"]


def test_a_request_beyond_all_memory_fails_its_op_and_is_counted(metrics):
    with pytest.raises(tw.errors.ResourceExhaustedError):
        tw.fill([2**30, 2**28], 1.0)
    assert metrics.delta("/tapewatch/kernel/allocation_errors") == 1


def test_an_injected_refusal_takes_the_path_of_a_real_one(metrics):
    x = tw.ones([300, 300])
    with tw.faults.inject("allocator", "MatMul", error="RESOURCE_EXHAUSTED", after=1, times=1) as fault:
        x @ x
        with pytest.raises(tw.errors.ResourceExhaustedError, match=r"MatMul.*Unable to allocate"):
            x @ x
        np.testing.assert_array_equal(x @ x, 300)
    assert fault.fired == metrics.delta("/tapewatch/kernel/allocation_errors") == 1
    assert metrics.delta("/tapewatch/op/errors", op="MatMul", code="RESOURCE_EXHAUSTED") == 1


def test_a_fault_that_an_op_is_too_small_to_meet_says_so_and_waits_for_no_other():
    with (
        pytest.raises(tw.faults.FaultNeverFiredError, match="too small to use the allocator"),
        tw.faults.inject("allocator", "Exp", error="RESOURCE_EXHAUSTED"),
    ):
        tw.tanh(tw.exp(1.0) * tw.ones([10**5]))


@pytest.mark.parametrize(
    "text", ["allocator,delay=1", "allocator,error=INTERNAL", "pool,nan", "pool,error=ABORTED"]
)
def test_an_effect_that_the_site_cannot_have_is_refused(text):
    with pytest.raises(tw.errors.InvalidArgumentError, match="RESOURCE_EXHAUSTED"):
        tw.faults.parse(f"site={text}")
