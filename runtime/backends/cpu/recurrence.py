"""Whole sequences of an LSTM or a GRU."""

from ...core.registry import set_kernel
from ...ops.nn.recurrence import GRU, LSTM
from .native import _recurrence

for _sequence in (LSTM, GRU):
    set_kernel(_sequence.forward, _recurrence.forward)
    set_kernel(_sequence.backward, _recurrence.backward)
