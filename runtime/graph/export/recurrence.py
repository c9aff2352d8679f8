"""Rules for an LSTM's or a GRU's whole sequence: unrolled if its length is known, and else a loop."""

import functools
from typing import Any

from ... import dtypes as dt
from ...core._tensor import Tensor
from ...core.conversion import constant
from ...ops.creation import zeros
from ...ops.lookup.coordinates import SCATTER_UPDATE
from ...ops.nn.activations import bias_add
from ...ops.nn.recurrence import GRU, LSTM, SequenceOps
from ...ops.shaping import transpose
from ...ops.sizes import size_of
from .writer import RULES, writer


def _sequence(cell: SequenceOps, x: Tensor, matrix: Tensor, bias: Tensor, *first: Tensor) -> Any:
    if x.shape[1] is not None:
        return cell.composed(x, matrix, bias, *first)

    def test(at: Tensor, x: Tensor, *rest: Tensor) -> list[Tensor]:
        return [at < size_of(x, 1)]

    def advance(
        at: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, outputs: Tensor, *states: Tensor
    ) -> list[Tensor]:
        following = cell.step(x[:, at], bias_add(states[0] @ matrix, bias), list(states))
        return [at + 1, x, matrix, bias, SCATTER_UPDATE(outputs, at[None], following[0]), *following]

    blank = zeros((size_of(x, 1), size_of(x, 0), size_of(matrix, 0)), x.dtype)
    carried = [constant(0), x, matrix, bias, blank, *first]
    specs = [each._spec for each in carried]
    functions = {
        "cond": writer().function("cond", specs, test),
        "body": writer().function("step", specs, advance),
    }
    outputs, *last = writer().add("While", [carried], specs, functions)[4:]
    return [transpose(outputs, (1, 0, 2)), *last, zeros((0, 0, 0), dt.int32)]  # No export reads the record.


RULES.update({cell.forward.name: functools.partial(_sequence, cell) for cell in (LSTM, GRU)})
