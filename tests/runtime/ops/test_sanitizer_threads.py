"""Work that is large enough to be shared among threads. `.ci/sanitize` runs these under AddressSanitizer too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapewatch.runtime as tw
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


def test_no_thread_starts_before_it_is_needed_and_a_forked_child_gets_its_own(run_python):
    output = run_python("""
        import os
        import tapewatch.runtime as tw
        from tapewatch.runtime.backends.cpu.native import _threads

        def threads_after_relu(size):
            before = len(os.listdir("/proc/self/task"))
            assert not tw.nn.relu(-tw.ones([size])).numpy().any()
            return len(os.listdir("/proc/self/task")) - before

        _threads.set_count(3)
        print(threads_after_relu(100), threads_after_relu(10**6), threads_after_relu(10**6), flush=True)
        if os.fork() == 0:
            print(threads_after_relu(10**6), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output.split() == ["0", "2", "0", "2"]
