"""A step's loss, from the losses of its batches."""

from collections.abc import Callable, Sequence
from typing import Any

from .device import DeviceQueue

_MOST_BATCHES = 4096
"""In one step. A loop that has stopped stepping must not fill the memory with losses."""


class StepLoss:
    """The mean of the losses that the loop gives, or else the sum of what it calls `backward` on.

    Values are numbers, or tensors that are still on an accelerator.
    """

    def __init__(self, queue: DeviceQueue, record: Callable[[float], None]) -> None:
        self._queue, self._record = queue, record
        self.is_given = False
        self._values: list[Any] = []
        self.backwards = 0
        self._usual = 1
        """The backward passes of the step before. With fewer losses than that, a step is not yet whole."""
        self._is_over = self._is_spent = False
        """The values belong to a step that has ended, or to an optimizer that is not watched."""
        self._published = 0
        """How many of the values the gauge holds."""

    def batch_began(self) -> None:
        if self._is_over:
            self._values, self.backwards, self._published, self._is_over = [], 0, 0, False

    def backward_began(self, roots: Sequence[Any]) -> None:
        if self._is_over or self._is_spent:
            self._values, self.backwards, self._published = [], 0, 0
            self._is_over = self._is_spent = False
        self.backwards += 1
        if self.backwards < _MOST_BATCHES:
            self._values += roots

    def give(self, value: Any) -> None:
        """The loss of a step's last batch may come after the step."""
        if not self.is_given:
            self.is_given, self._values, self._is_spent = True, [], False
        if self._is_over and len(self._values) >= (self.backwards or 1):
            self.batch_began()
        values = self._values
        values.append(value)
        if len(values) == 1 == self._usual and type(value) is float:
            self._published = 1
            self._record(value)
        elif self._is_over or len(values) % self._usual == 0:
            self._publish(self._record)
        if len(values) >= _MOST_BATCHES:
            self._values = []

    def taken_by_another(self) -> None:
        """An optimizer that is not watched has stepped, so the next backward pass begins a new loss."""
        self._is_spent = not self.is_given

    def step_ended(self, record: Callable[[float], None] | None = None) -> bool:
        """Whether there was a backward pass since the last call. `record` stands in for the usual gauge."""
        if self._is_over:
            return False
        self._is_over, self._usual = True, self.backwards or 1
        values = self._values
        if self._published == 0 and len(values) == 1 and type(values[0]) is float:
            self._published = 1
            (record or self._record)(values[0])
        elif self._published != len(values):
            self._publish(record or self._record)
        return self.backwards > 0

    def _publish(self, record: Callable[[float], None]) -> None:
        self._published = len(self._values)
        divisor = self._published if self.is_given else 1
        self._queue.read(list(self._values), lambda numbers: record(sum(numbers) / divisor), self)
