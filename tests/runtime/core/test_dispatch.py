"""What every op shares: its metrics, its errors, and its distance from NumPy's error state."""

import warnings

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import errors

EXECUTIONS, DURATION, ERRORS = (f"/tapewatch/op/{name}" for name in ("executions", "duration", "errors"))

pytestmark = pytest.mark.usefixtures("either_executor")


@pytest.fixture(params=["plain", "sync executor", "async executor"])
def either_executor(request):
    if request.param == "plain":
        yield
        return
    with tw.Executor(enable_async=request.param == "async executor") as executor:
        yield
        executor.clear_error()


def raising(error):
    def kernel(x):
        raise error

    return kernel


def test_each_op_is_counted_and_timed_once(metrics):
    x = tw.constant([[1.0, 2.0], [3.0, 4.0]])
    assert (x @ x + x + 1).numpy().tolist() == [[9, 13], [19, 27]]
    for name in (EXECUTIONS, DURATION):
        assert metrics.delta(name, op="MatMul", device="CPU:0") == 1
        assert metrics.delta(name, op="AddV2", device="CPU:0") == 2
        assert metrics.delta(name) == 3
    assert metrics.samples(DURATION).sum > 0
    assert metrics.delta(ERRORS) == 0


def test_bad_shapes_are_explained_and_counted_and_leave_the_context_usable(metrics):
    a, b = tw.constant(np.ones((2, 3))), tw.constant(np.ones((4, 3)))
    with pytest.raises(errors.InvalidArgumentError) as caught:
        tw.matmul(a, b)
    assert caught.value.message == (
        "MatMul: inner dimensions differ, (2, 3) @ (4, 3). Did you mean transpose_b=True?"
    )
    assert tw.matmul(a, b, transpose_b=True).numpy().shape == (2, 4)
    assert metrics.delta(ERRORS, op="MatMul", device="CPU:0", code="INVALID_ARGUMENT") == 1
    assert metrics.delta(EXECUTIONS) == metrics.delta(DURATION) == 2


def test_an_attempt_rejected_before_its_kernel_takes_no_time(metrics):
    with pytest.raises(errors.InvalidArgumentError):
        tw.exp(tw.constant(1))
    assert metrics.delta(EXECUTIONS, op="Exp") == metrics.delta(ERRORS, op="Exp") == 1
    metrics.assert_samples(DURATION, count=1, sum=0)


@pytest.mark.parametrize("shape", [[2**58], [2**40, 2**40]])
def test_an_allocation_that_cannot_be_met_is_resource_exhausted(metrics, shape):
    with pytest.raises(errors.ResourceExhaustedError, match="Fill: out of memory"):
        tw.zeros(shape).numpy()
    assert metrics.delta(ERRORS, op="Fill", code="RESOURCE_EXHAUSTED") == 1


@pytest.mark.parametrize(
    ("raised", "communicates", "code", "message"),
    [
        (errors.UnavailableError("no peer"), False, "INTERNAL", r"Fail: no peer \(UNAVAILABLE"),
        (errors.UnavailableError("no peer"), True, "UNAVAILABLE", "Fail: no peer$"),
        (errors.DataLossError("torn"), False, "DATA_LOSS", "Fail: torn$"),
        (KeyError("k"), False, "INTERNAL", r"Fail: the kernel failed on \(float32\[1\]\): KeyError: 'k'"),
    ],
)
def test_a_kernels_exception_gets_a_status_code(metrics, new_op, raised, communicates, code, message):
    op = new_op("Fail", kernel=raising(raised), communicates=communicates)
    with pytest.raises(errors.OpError, match=message) as caught:
        op([1.0]).numpy()
    assert caught.value.error_code.name == code
    assert metrics.delta(ERRORS, op="Fail", code=code) == metrics.delta(ERRORS) == 1


@pytest.mark.parametrize("state", ["warn", "raise"])
def test_nothing_warns_or_raises_whatever_numpys_error_state(state):
    with warnings.catch_warnings(action="error"), np.errstate(all=state):
        x = tw.constant([0.0, -1.0, 1e30, 1e-60, 1e60])
        results = [
            x / 0,
            tw.sqrt(x),
            x * x,
            x * 1e300,
            tw.exp(-x),
            tw.cast(x, tw.int32),
            tw.reduce_mean(x - x),
        ]
        values = [result.numpy() for result in results]
        repr(results)
        assert set(np.geterr().values()) == {state}
    np.testing.assert_array_equal(values[0], [np.nan, -np.inf, np.inf, np.nan, np.inf])


def test_a_kernel_that_changes_numpys_error_state_affects_nothing_else(new_op):
    def kernel(x):
        np.seterr(all="raise")
        return x

    before = np.geterr()
    new_op("Meddle", kernel=kernel)(1.0).numpy()
    assert np.geterr() == before
    assert (tw.constant(1.0) / 0).numpy() == np.inf
