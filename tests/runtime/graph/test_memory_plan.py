"""The passes that lower a traced function's peak of memory."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring import CollectionRegistry

SHAPE = (512, 256)
SIZE = 512 * 256 * 4


def run_and_measure(function, **options):
    """The results, and the peak beyond the input, in arrays of its size."""
    with tw.Context(CollectionRegistry()) as context:
        x = tw.constant(np.random.default_rng(0).standard_normal(SHAPE, np.float32))
        before = np.array(x)
        results = tw.function(function, **options)(x)
        np.testing.assert_array_equal(x, before)
        return [np.array(y) for y in results], round(context.devices[0]._memory.peak / SIZE) - 1


def late_sums(x):
    large = [tw.cumsum(x * float(at + 2)) for at in range(6)]
    return [tw.reduce_sum(each) for each in large]


def early_constants(x):
    fills = [tw.fill(SHAPE, x[0, at]) for at in range(6)]
    for each in fills:
        x = tw.cumsum(x) - each
    return [x]


def fused_in_a_row(x):
    scale = x[0]
    y = tw.reshape(tw.cumsum(x), (2, 256, 256))
    y = tw.registered_ops()["LayerNorm"](tw.nn.gelu(y), scale, scale)
    y = tw.nn.silu(tw.nn.relu(tw.nn.bias_add(y, scale)))
    return [tw.tanh(y) * 2.0]


@pytest.mark.parametrize(
    ("program", "optimization", "without", "at_most"),
    [
        (late_sums, "memory_order", 6, 2),
        (early_constants, "memory_order", 7, 2),
        (fused_in_a_row, "buffer_reuse", 2, 1),
    ],
)
def test_the_peak_falls_and_no_result_changes(program, optimization, without, at_most):
    expected, peak_without = run_and_measure(program, disable_passes=[optimization])
    actual, peak = run_and_measure(program)
    assert peak <= at_most
    assert peak_without >= without
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, e)


def test_an_array_that_a_view_or_a_variable_holds_is_not_written_over():
    held = tw.Variable(np.zeros(SHAPE, np.float32))

    def program(x):
        viewed, stored = tw.cumsum(x), tw.cumsum(x, 1)
        view = viewed[:3]
        held.assign(stored)
        return tw.nn.gelu(tw.reshape(viewed, (-1,))), tw.nn.silu(tw.reshape(stored, (-1,))), view, held + 0.5

    x = tw.random.normal(SHAPE, seed=0)
    for actual, expected in zip(tw.function(program)(x), program(x), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_no_node_moves_past_an_effect():
    calls = tw.Variable(0)

    @tw.function
    def program(x, index):
        sums, picked = late_sums(x), tw.gather(x, index)
        calls.assign_add(1)
        return sums, picked * 2.0

    with pytest.raises(tw.errors.InvalidArgumentError):
        program(tw.ones(SHAPE), tw.fill([900], 512))
    assert int(calls) == 0
