"""The measuring of saves and loads."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from ...monitoring import Counter, DoubleGauge, Sampler, catalogue
from ...monitoring.builtin import Builtin
from ..errors import code_of
from ..execution.context import context

Operation = Literal["save", "load"]


@dataclass
class Transfer:
    size: int = 0


@dataclass(frozen=True)
class Meters:
    duration: Builtin[Sampler]
    size: Builtin[DoubleGauge]
    last_success: Builtin[DoubleGauge]
    errors: Builtin[Counter]

    @contextmanager
    def measure(self, operation: Operation) -> Iterator[Transfer]:
        """The block sets the size of what it moved."""
        registry, transfer, start = context().registry, Transfer(), time.perf_counter()
        try:
            with self.count_errors(operation):
                yield transfer
        finally:
            self.duration.on(registry).get_cell(operation).add(time.perf_counter() - start)
        self.size.on(registry).get_cell(operation).set(transfer.size)
        self.last_success.on(registry).get_cell(operation).set(time.time())

    @contextmanager
    def count_errors(self, operation: Operation) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors.on(context().registry).get_cell(operation, code_of(error).name).increase_by(1)
            raise


CHECKPOINTS = Meters(
    catalogue.CHECKPOINT_DURATION,
    catalogue.CHECKPOINT_SIZE,
    catalogue.CHECKPOINT_LAST_SUCCESS,
    catalogue.CHECKPOINT_ERRORS,
)
SAVED_MODELS = Meters(
    catalogue.SAVED_MODEL_DURATION,
    catalogue.SAVED_MODEL_SIZE,
    catalogue.SAVED_MODEL_LAST_SUCCESS,
    catalogue.SAVED_MODEL_ERRORS,
)
