import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import errors


@pytest.fixture
def executor():
    with tw.Executor(enable_async=True) as executor:
        yield executor
        executor.clear_error()


@pytest.fixture
def failed(executor, gate):
    """The output of an op that has stopped the executor."""
    tensor = gate(1.0)
    gate.open(errors.DataLossError)
    with pytest.raises(errors.DataLossError):
        executor.wait()
    return tensor


def test_sync_async_and_sync_again_give_one_result(executor_metrics):
    x = tw.constant([[1.0, 2.0], [3.0, 4.0]])
    for enable_async in (False, True, False):
        with tw.executor_scope(tw.Executor(enable_async)):
            assert tw.context().executor.is_async() is enable_async
            assert (x @ x).numpy().tolist() == [[7, 10], [15, 22]]
    assert executor_metrics() == {"queue_wait": 1}


def test_a_sync_error_is_immediate_and_does_not_persist(gate, executor_metrics):
    gate.open(errors.DataLossError)
    with tw.Executor() as executor:
        with pytest.raises(errors.DataLossError):
            gate(1.0)
        executor.wait()
        assert tw.add(1, 1).numpy() == 2
    assert executor_metrics() == {}


def test_a_queued_op_has_its_shape_and_dtype_before_it_runs(metrics, executor, gate, executor_metrics):
    y = tw.cast(tw.transpose(gate([[1.0, 2.0]])), tw.int8)
    assert (y.shape, y.dtype) == ((2, 1), tw.int8)
    assert executor_metrics() == {"queue_depth": 3, "queue_wait": 1}
    assert metrics.delta("/tapewatch/op/executions") == 0
    gate.open()
    assert y.numpy().tolist() == [[1], [2]]
    assert executor_metrics() == {"queue_wait": 3}
    assert metrics.delta("/tapewatch/op/executions") == 3


def test_a_size_that_depends_on_values_is_waited_for(executor, new_op):
    positive = new_op("Positive", kernel=lambda x: x[x > 0], infer=lambda x: tw.TensorSpec([None], x.dtype))
    assert (positive([1.0, -1.0, 2.0]) * 2).shape == (2,)


def test_reads_and_writes_of_a_variable_keep_their_order(executor, gate):
    variable = tw.Variable(1.0)
    gate(0.0)
    before = variable * 1
    variable.assign(variable * 10).assign_add(2)
    gate.open()
    assert (variable.numpy(), before.numpy()) == (12, 1)


def test_training_gives_the_same_weights_on_either_executor():
    def train(enable_async):
        weights, optimizer = tw.Variable([[1.0], [2.0]]), tw.optimizers.Adam(0.1)
        with tw.Executor(enable_async, in_flight_limit=4):
            for _ in range(20):
                with tw.GradientTape() as tape:
                    loss = tw.reduce_sum(tw.exp([[1.0, -3.0]] @ weights) + weights * weights)
                optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
        return weights.numpy()

    np.testing.assert_array_equal(train(True), train(False))


def test_the_in_flight_limit_blocks_the_submitter(gate, metrics):
    executor, submitted = tw.Executor(enable_async=True, in_flight_limit=2), []

    def submit():
        with executor:
            x = gate(0.0)
            for _ in range(3):
                submitted.append(x := x + 1)

    thread = threading.Thread(target=submit)
    thread.start()
    metrics.wait_for(lambda: submitted)
    thread.join(0.05)
    assert (len(submitted), metrics.delta("/tapewatch/executor/queue_depth")) == (1, 2)
    gate.open()
    thread.join()
    assert [x.numpy() for x in submitted] == [1, 2, 3]


@pytest.mark.parametrize("limit", [-1, 1.5, None])
def test_a_bad_in_flight_limit_is_refused(limit):
    with pytest.raises(errors.InvalidArgumentError, match="in_flight_limit"):
        tw.Executor(True, limit)


def test_a_failure_discards_the_queue(metrics, executor, gate, executor_metrics):
    variable = tw.Variable(1.0)
    dependent, unrelated = -gate(1.0), tw.exp(0.0)
    variable.assign(5.0)
    gate.open(errors.DataLossError)
    for tensor in (dependent, unrelated):
        with pytest.raises(errors.DataLossError, match=r"^Gate: at the gate$"):
            tensor.numpy()
    assert executor_metrics() == {"queue_wait": 1, "errors": 1, "discarded_nodes": 3}
    assert metrics.delta("/tapewatch/executor/errors", code="DATA_LOSS") == 1
    assert metrics.delta("/tapewatch/op/executions") == metrics.delta("/tapewatch/op/errors", op="Gate") == 1
    executor.clear_error()
    assert variable.numpy() == 1


def test_an_error_is_raised_by_every_read_wait_and_submission(executor, failed, executor_metrics):
    for attempt in [failed.numpy, executor.wait, lambda: tw.add(1, 1)] * 2:
        with pytest.raises(errors.DataLossError):
            attempt()
    assert repr(failed) == "Tensor(<error computing value>, shape=(), dtype=float32)"
    assert executor_metrics() == {}


def test_a_failed_tensor_stays_failed_and_stops_the_executor_again(executor, failed, executor_metrics):
    executor.clear_error()
    assert tw.add(1, 1).numpy() == 2
    with pytest.raises(errors.DataLossError):
        failed.numpy()
    executor.wait()
    tw.negative(failed)
    with pytest.raises(errors.DataLossError):
        executor.wait()
    assert executor_metrics() == {"queue_wait": 2, "errors": 1}


def test_other_threads_are_unaffected_by_a_failure(failed):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (tw.context().executor.is_async(), int(tw.add(1, 1)))).result() == (
            False,
            2,
        )


def test_a_shape_error_is_raised_at_submission_and_does_not_persist(executor, executor_metrics):
    with pytest.raises(errors.InvalidArgumentError, match="cannot be broadcast"):
        tw.add([1, 2], [1, 2, 3])
    executor.wait()
    assert executor_metrics() == {}


def test_leaving_the_block_raises_an_unseen_error_but_hides_no_other(gate):
    gate.open(errors.DataLossError)
    with pytest.raises(errors.DataLossError), tw.Executor(enable_async=True):
        gate(1.0)
    with pytest.raises(KeyError), tw.Executor(enable_async=True):
        {}[gate(1.0)]


class Refusal(errors.AbortedError):
    def __init__(self, message, *, retry):
        super().__init__(message)
        self.retry = retry


def test_a_users_error_class_reaches_the_reader_whole(executor, gate):
    tensor = gate(1.0)
    gate.open(lambda message: Refusal(message, retry=3))
    with pytest.raises(Refusal, match="Gate: at the gate") as caught:
        tensor.numpy()
    assert caught.value.retry == 3


def test_a_kernel_that_exits_does_not_hang_its_readers(executor, gate):
    tensor = gate(1.0)
    gate.open(SystemExit)
    with pytest.raises(errors.UnknownError, match="Gate: SystemExit"):
        tensor.numpy()


def test_an_op_is_not_queued_if_no_thread_can_start(monkeypatch, executor, executor_metrics):
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda self: {}["no more threads"])
        with pytest.raises(KeyError):
            tw.add(1, 1)
    assert executor_metrics() == {}
    assert tw.add(1, 1).numpy() == 2


def test_threads_can_share_an_executor(executor_metrics):
    executor, variable = tw.Executor(enable_async=True, in_flight_limit=3), tw.Variable(0)

    def count(_):
        with executor:
            for _ in range(200):
                variable.assign_add(1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert (variable.numpy(), executor_metrics()) == (800, {"queue_wait": 800})


def test_interleaved_tasks_each_keep_their_executor():
    async def is_async(enable_async):
        with tw.Executor(enable_async):
            await asyncio.sleep(0)
            return tw.context().executor.is_async()

    async def main():
        return await asyncio.gather(is_async(True), is_async(False))

    assert asyncio.run(main()) == [True, False]


@pytest.mark.parametrize(("error", "remaining"), [(None, 400), (errors.DataLossError, 0)])
def test_an_output_does_not_keep_what_it_was_computed_from(live_bytes, gate, error, remaining):
    with tw.Executor(enable_async=True) as executor:
        x = gate(tw.constant(np.ones(100, np.float32)))
        for _ in range(50):
            x = x + 1
        gate.open(error)
        repr(x)
        executor.clear_error()
    assert live_bytes() == remaining


def test_a_dropped_executor_ends_its_thread_and_its_outputs_stay(metrics):
    before = set(threading.enumerate())
    with tw.Executor(enable_async=True) as executor:
        y = tw.add(1, 1)
    (worker,) = set(threading.enumerate()) - before
    reference = weakref.ref(executor)
    del executor
    worker.join(10)
    gc.collect()
    assert (worker.is_alive(), reference(), y.numpy()) == (False, None, 2)


def test_a_forked_child_aborts_what_was_queued_and_can_go_on(run_python):
    script = """
        import os, threading
        import tapewatch.runtime as tw

        opened = threading.Event()
        gate = tw.register_op(
            tw.OpDef(name="Gate", inputs={"x": "T"}, infer=lambda x: x, kernel=lambda x: opened.wait() and x))
        with tw.Executor(enable_async=True) as executor:
            y = gate(1) + 1
            if os.fork() == 0:
                try:
                    y.numpy()
                except tw.errors.AbortedError:
                    executor.clear_error()
                    print("child", tw.add(2, 3).numpy(), flush=True)
                os._exit(0)
            os.wait()
            opened.set()
        print("parent", y.numpy())
    """
    assert run_python(script).splitlines() == ["child 5", "parent 2"]
