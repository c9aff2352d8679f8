import contextlib

import numpy as np
import pytest

import tapewatch.runtime as tw


def test_a_tensor_counts_for_as_long_as_it_lives(live_bytes):
    floats, small = tw.zeros([10, 10]), tw.constant([1, 2, 3], tw.int8)
    assert live_bytes() == 403
    del floats
    assert live_bytes() == 3
    del small
    assert live_bytes() == 0


def test_a_buffer_counts_once_and_until_its_last_view_goes(live_bytes):
    x = tw.constant(np.ones((10, 10)))
    views = [tw.identity(x), tw.reshape(x, [100]), tw.transpose(x), *tw.identity_n([x, x]), tw.Variable(x)]
    assert live_bytes() == 800
    del x, views[3:], views[0]
    assert live_bytes() == 800
    views.clear()
    assert live_bytes() == 0


def test_arrays_on_the_users_side_do_not_count(live_bytes):
    exported = tw.constant(np.ones(1000)[:2]).numpy()
    assert (live_bytes(), exported.tolist()) == (0, [1, 1])


def test_the_peak_is_the_most_held_at_once(live_bytes, watched):
    x = tw.constant(np.ones(100))
    for _ in range(5):
        x = -x
    assert (live_bytes(), watched.value("/tapewatch/tensor/peak", device="CPU:0")) == (800, 1600)


def test_a_variable_holds_its_old_value_only_for_a_reader(live_bytes):
    variable = tw.Variable(np.ones(100))
    old = variable.read_value()
    for _ in range(3):
        variable.assign_add(np.ones(100))
    assert live_bytes() == 1600
    del old
    assert live_bytes() == 800


@pytest.mark.parametrize("executor", [contextlib.nullcontext, tw.Executor, lambda: tw.Executor(True)])
@pytest.mark.parametrize("failure", ["shape", "dtype", "kernel", "status"])
def test_a_failed_op_does_not_keep_its_inputs(live_bytes, new_op, executor, failure):
    def kernel(x):
        raise (tw.errors.AbortedError if failure == "status" else KeyError)("broken")

    attempts = {"shape": lambda x: x + tw.ones([3]), "dtype": lambda x: x + tw.ones([100], tw.int32)}
    attempt = attempts.get(failure) or new_op("Fail", kernel=kernel)
    try:
        with executor():
            attempt(tw.ones([100]))
    except tw.errors.OpError:
        failure = None
    assert (failure, live_bytes()) == (None, 0)
