"""The compiled LSTM and GRU, on every instruction set and number of threads."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_rows.recurrence import ROWS
from tapewatch.runtime.backends.cpu.native import _recurrence


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_instruction_set_gives_the_oracles_values(row, path):
    for case in row.cases:
        row.assert_right(case, tw.float32, row.function(case)(*case.tensors(tw.float32)))


def arguments(count, batch=130, steps=3, units=70):
    width, random = (2 + count) * units, np.random.default_rng(0)
    shapes = [(batch, steps, width), (units, width), (width,), *[(batch, units)] * count]
    return [random.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("count", [1, 2])
def test_the_number_of_threads_changes_no_bit(count, set_threads):
    inputs, results = arguments(count), []
    for threads in (1, 3):
        set_threads(threads)
        *outputs, record = _recurrence.forward(*inputs)
        results.append([*outputs, *_recurrence.backward(record, *inputs, outputs[0], *outputs)])
    for one, several in zip(*results, strict=True):
        np.testing.assert_array_equal(one, several)


@pytest.mark.parametrize("count", [1, 2])
def test_a_kernel_refuses_any_array_that_is_too_short(count):
    inputs = arguments(count, 2, 2, 2)
    *outputs, record = _recurrence.forward(*inputs)
    backward = [record, *inputs, outputs[0], *outputs]
    unread = {3, 4} if count == 2 else {3}  # The bias, and an LSTM's first output.
    for kernel, given, skipped in (
        (_recurrence.forward, inputs, ()),
        (_recurrence.backward, backward, unread),
    ):
        for at in set(range(len(given))) - set(skipped):
            with pytest.raises(ValueError, match="do not fit"):
                kernel(*given[:at], given[at][..., :1], *given[at + 1 :])
