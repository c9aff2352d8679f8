import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.errors import CancelledError


@pytest.fixture
def manager():
    return tw.CancellationManager()


def register(manager, callback):
    token = manager.get_cancellation_token()
    return token, manager.register_callback(token, callback)


def test_cancellation_spreads_down_and_never_up(manager):
    child, sibling = tw.CancellationManager(manager), tw.CancellationManager(manager)
    grandchild = tw.CancellationManager(child)
    child.start_cancel()
    assert [m.is_cancelled for m in (manager, sibling, child, grandchild)] == [False, False, True, True]
    assert tw.CancellationManager(child).is_cancelled


def test_cancellation_passes_through_a_manager_that_was_dropped(manager):
    grandchild = tw.CancellationManager(tw.CancellationManager(manager))
    gc.collect()
    manager.start_cancel()
    assert grandchild.is_cancelled


def test_a_callback_runs_once_and_cannot_then_be_deregistered(manager):
    calls = []
    token, accepted = register(manager, lambda: calls.append(manager.is_cancelled))
    manager.start_cancel()
    manager.start_cancel()
    assert (accepted, calls, manager.deregister_callback(token)) == (True, [True], False)


def test_a_deregistered_or_late_callback_never_runs(manager):
    calls = []
    token, _ = register(manager, lambda: calls.append("deregistered"))
    assert manager.deregister_callback(token)
    manager.start_cancel()
    _, accepted = register(manager, lambda: calls.append("late"))
    manager.start_cancel()
    assert (accepted, calls) == (False, [])


def test_a_callback_that_raises_stops_no_other(manager):
    calls = []
    register(manager, lambda: 1 / 0)
    register(manager, lambda: calls.append("ran"))
    with pytest.raises(ZeroDivisionError):
        manager.start_cancel()
    assert calls == ["ran"]


def test_ops_in_the_block_fail_once_cancelled_and_those_after_it_run(metrics, manager, executor_metrics):
    with manager:
        assert tw.add(1, 1).numpy() == 2
        manager.start_cancel()
        with pytest.raises(CancelledError, match="Exp: cancelled before it ran"):
            tw.exp(1.0)
    assert tw.add(1, 2).numpy() == 3
    assert executor_metrics() == {"cancelled_nodes": 1}
    assert (metrics.delta("/tapewatch/op/executions"), metrics.delta("/tapewatch/op/errors")) == (2, 0)


def test_a_function_cancelled_beforehand_has_no_effect(manager):
    variable = tw.Variable(1)
    increment = manager.get_cancelable_function(lambda by: variable.assign_add(by))
    increment(by=2)
    manager.start_cancel()
    with pytest.raises(CancelledError):
        increment(by=2)
    assert variable.numpy() == 3


@pytest.mark.parametrize(
    "block", [tw.CancellationManager, tw.Context, tw.Executor, lambda: tw.device("CPU:0")]
)
def test_no_inner_block_escapes_cancellation(manager, block):
    manager.start_cancel()
    with pytest.raises(CancelledError), manager, block():
        tw.add(1, 1)


def test_another_thread_can_stop_an_endless_loop(metrics, manager):
    def spin():
        with manager:
            while True:
                tw.exp(0.0)

    with ThreadPoolExecutor(1) as pool:
        spinning = pool.submit(spin)
        try:
            metrics.wait_for(lambda: metrics.delta("/tapewatch/op/executions", op="Exp") > 0)
        finally:
            manager.start_cancel()
        assert isinstance(spinning.exception(), CancelledError)


def test_a_running_kernel_finishes_and_the_queue_behind_it_does_not(metrics, manager, gate, executor_metrics):
    with tw.Executor(enable_async=True) as executor:
        with manager:
            running = gate(1.0)
            queued = running + 1 + 1 + 1
        manager.start_cancel()
        gate.open()
        assert running.numpy() == 1
        with pytest.raises(CancelledError):
            queued.numpy()
        assert executor_metrics() == {
            "queue_wait": 2,
            "cancelled_nodes": 1,
            "errors": 1,
            "discarded_nodes": 2,
        }
        assert metrics.delta("/tapewatch/executor/errors", code="CANCELLED") == 1
        executor.clear_error()
        assert (running + 1).numpy() == 2


def test_cancelled_ops_free_their_inputs(live_bytes, manager, gate):
    with tw.Executor(enable_async=True) as executor, manager:
        queued = gate(tw.constant([1.0, 2.0])) + tw.constant([3.0, 4.0])
        manager.start_cancel()
        gate.open()
        assert "error computing value" in repr(queued)
        executor.clear_error()
    assert live_bytes() == 0
