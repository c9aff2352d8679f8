"""First uses from several threads, forks during a trace, and blocks that end out of order."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring import CollectionRegistry
from tapewatch.monitoring.testing import Metrics
from tapewatch.runtime.core import locks
from tapewatch.runtime.graph.autograph import conversion


def wait_for_waiters(count):
    """Returns once that many threads are queued for a lock, so that a race needs no luck."""
    for _ in range(60_000):
        if len(locks._awaited) >= count:
            return
        threading.Event().wait(0.001)
    raise AssertionError("the other threads never came")


def together(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result(60) for future in [pool.submit(function) for function in functions]]


def test_threads_that_call_a_new_layer_together_build_it_once():
    class Slow(tw.nn.Dense):
        builds = 0

        def build(self, spec):
            self.builds += 1
            wait_for_waiters(2)
            super().build(spec)

    layer = Slow(3)
    outputs = together(*[lambda: layer(tw.ones([1, 4])).numpy()] * 3)
    assert layer.builds == 1
    np.testing.assert_array_equal(outputs, [layer(tw.ones([1, 4])).numpy()] * 3)


def test_threads_that_take_an_optimizers_first_step_together_share_its_slots():
    class Slow(tw.Variable):
        @property
        def shape(self):
            # While its slots are made. Later reads have no rival to wait for.
            if not optimizer.variables[1:]:
                wait_for_waiters(1)
            return super().shape

    weight, optimizer = Slow(0.0), tw.optimizers.SGD(1.0, momentum=0.5)
    together(*[lambda: optimizer.apply_gradients([(1.0, weight)])] * 2)
    assert float(weight) == -1 - 1.5


def test_functions_that_call_each_other_can_be_first_called_from_two_threads():
    both_tracing = threading.Barrier(2)

    def body(other, x, depth):
        if depth:
            both_tracing.wait(60)
        return other(x, depth - 1) + 1 if depth else x

    ping = tw.function(lambda x, depth: body(pong, x, depth))
    pong = tw.function(lambda x, depth: body(ping, x * 10, depth))
    results = together(lambda: ping(tw.constant(1), 1), lambda: pong(tw.constant(2), 1))
    assert [int(y) for y in results] == [11, 21]


def test_threads_convert_their_functions_one_at_a_time(monkeypatch):
    real, parsed = conversion.definition_of, []

    def slow(code):
        if not parsed:
            wait_for_waiters(1)
        parsed.append(code)
        return real(code)

    monkeypatch.setattr(conversion, "definition_of", slow)
    functions = tw.function(lambda: tw.ones([]) + 1), tw.function(lambda: tw.ones([]) + 2)
    assert [float(y) for y in together(*functions)] == [2, 3]
    assert len(parsed) == 2


@pytest.mark.parametrize("subject", ["tw.function(hold)", "Held()"])
def test_a_child_that_was_forked_during_another_threads_first_use_can_use_it_too(run_python, subject):
    script = f"""
        import os, signal, threading, warnings
        import tapewatch.runtime as tw

        warnings.simplefilter("ignore", DeprecationWarning)
        entered, released, parent = threading.Event(), threading.Event(), os.getpid()

        def hold(x):
            if os.getpid() == parent:
                entered.set()
                released.wait()
            return x

        class Held(tw.nn.Layer):
            build = call = staticmethod(hold)

        subject = {subject}
        threading.Thread(target=subject, args=[tw.ones([2])]).start()
        entered.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(tw.reduce_sum(subject(tw.ones([2])))))
        released.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(script) == "2"


def suspended_in(block):
    def generator():
        with block:
            yield

    started = generator()
    next(started)
    return started


def test_a_generators_open_block_does_not_keep_its_callers_context_alive():
    private = CollectionRegistry()
    with tw.Context(private):
        generator = suspended_in(tw.device("CPU:0"))
    tw.exp(1.0)
    generator.close()
    tw.exp(1.0)
    assert Metrics(private).total("/tapewatch/op/executions") == 0


@pytest.mark.parametrize(
    "block",
    [
        lambda: tw.device("CPU:0"),
        tw.Executor,
        tw.CancellationManager,
        tw.init_scope,
        tw.Context,
        tw.GradientTape,
    ],
)
def test_closing_a_generator_ends_its_own_block_and_not_its_callers(block):
    outer, generator, private = tw.context(), suspended_in(block()), CollectionRegistry()
    with tw.Context(private, cpus=2), tw.device("CPU:1"):
        generator.close()
        tw.exp(1.0)
    assert Metrics(private).total("/tapewatch/op/executions", op="Exp", device="CPU:1") == 1
    assert tw.context() is outer
    assert tw.ones([]).device == outer.devices[0].name


def test_a_cancellation_ends_with_its_block_though_a_later_one_is_open():
    with tw.CancellationManager() as first:
        generator = suspended_in(tw.CancellationManager())
    first.start_cancel()
    assert float(tw.exp(0.0)) == 1
    generator.close()
    assert float(tw.exp(0.0)) == 1
