import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring import CollectionRegistry

EXECUTIONS = "/tapewatch/op/executions"


def test_a_private_registry_gets_all_the_measurements(metrics, registry, watched):
    gc.collect()
    metrics.reset()
    with tw.Context(registry) as context, tw.Executor(enable_async=True):
        assert tw.context() is context
        x = tw.Variable(2.0)
        with tw.GradientTape() as tape:
            y = tw.exp(x)
        tape.gradient(y, x)
    assert context.registry is registry
    assert watched.delta(EXECUTIONS, op="Exp") == 1
    assert watched.delta("/tapewatch/tape/backward_duration") == 1
    metrics.assert_only_changed()


def test_contexts_nest_and_are_left_on_an_exception():
    default = tw.context()
    with tw.Context() as outer:
        with pytest.raises(KeyError), tw.Context():
            raise KeyError
        assert tw.context() is outer
    assert tw.context() is default
    assert default.registry is CollectionRegistry.default()


def test_contexts_that_share_a_registry_add_up(registry, watched):
    kept = []
    for _ in range(2):
        with tw.Context(registry):
            kept.append(tw.ones([10]))
    assert watched.delta(EXECUTIONS, op="Fill") == 2
    assert watched.value("/tapewatch/tensor/live") == 80


def test_a_dropped_context_frees_its_registry_while_its_tensors_stay_usable():
    with tw.Context(CollectionRegistry()) as context:
        tensor = tw.ones([2])
    registry = weakref.ref(context.registry)
    del context
    gc.collect()
    assert registry() is None
    assert (tensor + 1).numpy().tolist() == [2, 2]


def test_a_tape_records_across_contexts():
    x = tw.Variable(3.0)
    with tw.GradientTape() as tape, tw.Context(CollectionRegistry()):
        y = x * x
    assert tape.gradient(y, x).numpy() == 6


@pytest.mark.parametrize(
    "name", ["CPU:1", "/cpu:1", "/device:CPU:1", "/job:localhost/replica:0/task:0/device:CPU:1"]
)
def test_ops_and_memory_are_counted_on_the_chosen_device(registry, watched, name):
    with tw.Context(registry, cpus=2):
        x = tw.constant([1.0, 2.0])
        with tw.device(name):
            y = x + x
            with tw.device(None):
                z = -y
    assert y.device == "/job:localhost/replica:0/task:0/device:CPU:1"
    assert z.device == "/job:localhost/replica:0/task:0/device:CPU:0"
    assert (
        watched.delta(EXECUTIONS, device="CPU:1")
        == watched.delta(EXECUTIONS, op="AddV2", device="CPU:1")
        == 1
    )
    assert [watched.value("/tapewatch/tensor/live", device=label) for label in ("CPU:0", "CPU:1")] == [16, 8]


def test_a_missing_or_malformed_device_is_refused():
    with pytest.raises(tw.errors.NotFoundError, match="no device GPU:99, only CPU:0"):
        tw.device("/gpu:99")
    with pytest.raises(tw.errors.InvalidArgumentError, match="not a device name"):
        tw.device("CPU:first")


@pytest.mark.parametrize("cpus", [0, 1025, 1.5])
def test_a_bad_number_of_cpus_is_refused(cpus):
    with pytest.raises(tw.errors.InvalidArgumentError, match="from 1 to 1024"):
        tw.Context(cpus=cpus)


def test_a_new_thread_starts_in_the_default_context():
    default = tw.context()
    with tw.Context(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(tw.context).result() is default


def test_threads_share_one_context_and_its_counts_are_exact(registry, watched):
    context = tw.Context(registry)

    def count_up(_):
        with context:
            x = tw.constant(0.0)
            for _ in range(2000):
                x += 1
        return float(x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_up, range(4))) == [2000] * 4
    assert watched.delta(EXECUTIONS, op="AddV2") == watched.delta("/tapewatch/op/duration") == 8000
    assert watched.value("/tapewatch/tensor/live") == 0


def test_interleaved_tasks_each_keep_their_device(registry):
    async def place(index):
        with tw.device(f"CPU:{index}"):
            await asyncio.sleep(0)
            return tw.ones([1]).device[-5:]

    async def main():
        return await asyncio.gather(place(1), place(2))

    with tw.Context(registry, cpus=3):
        assert asyncio.run(main()) == ["CPU:1", "CPU:2"]


def test_importing_and_computing_start_no_thread(run_python):
    script = """
        import threading
        import tapewatch.runtime as tw
        tw.ones([2]) + 1
        print(threading.active_count())
    """
    assert run_python(script) == "1"
