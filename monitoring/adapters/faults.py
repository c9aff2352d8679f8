"""Keeps an adapter's own faults out of the training loop."""

import logging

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
        self.count(error)
        return True

    def count(self, error: Exception) -> None:
        """For a path so hot that it uses `try`, which costs nothing, in place of `with`."""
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
