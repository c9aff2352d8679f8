"""How a built-in metric is written down before any registry has it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .metrics import Metric
from .registry import CollectionRegistry

MetricT = TypeVar("MetricT", bound=Metric[Any])


class Builtin(Generic[MetricT]):
    """A metric's declaration, to be made in whichever registry needs it."""

    def __init__(self, kind: Callable[..., MetricT], *arguments: Any, **options: Any) -> None:
        self._kind, self._arguments, self._options = kind, arguments, options
        self.name: str = arguments[0]

    def on(self, registry: CollectionRegistry | None = None) -> MetricT:
        """The metric in `registry`, declared now if this is its first use there."""
        return self._kind(*self._arguments, **self._options, registry=registry)
