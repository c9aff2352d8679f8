"""Keeps an adapter's own faults out of the training loop."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .. import catalogue
from ..registry import CollectionRegistry

log = logging.getLogger("tapewatch.adapters")


class Guard:
    """A context manager that swallows an exception, counts it, and logs the first. It may be reused and nested."""

    __slots__ = ("_adapter", "_errors", "_logged", "_part")

    def __init__(self, adapter: str, part: str, registry: CollectionRegistry | None) -> None:
        self._adapter, self._part, self._logged = adapter, part, False
        self._errors = catalogue.ADAPTER_ERRORS.on(registry).get_cell(adapter, part)

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):  # Ctrl-C belongs to the user.
            return False
        self._errors.increase_by(1)
        if not self._logged:
            self._logged = True
            log.warning(
                "The %s adapter could not record %s. Training goes on, and further faults are only counted. %s: %s",
                self._adapter,
                self._part,
                type(error).__name__,
                str(error),  # A handler that kept the exception would keep the tensors in its frames.
            )
        return True


def check_interval(name: str, steps: int) -> None:
    if not isinstance(steps, int) or isinstance(steps, bool) or steps < 1:
        raise ValueError(f"{name} must be a whole number of steps, 1 or more; got {steps!r}")


@contextmanager
def importing(framework: str) -> Iterator[None]:
    """Names the remedy if the block finds the framework missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != framework:
            raise
        raise ModuleNotFoundError(
            f"This adapter needs {framework}. Install it, or the extra: pip install 'tapewatch[frameworks]'",
            name=framework,
        ) from None
