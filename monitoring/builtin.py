"""How a built-in metric is written down before any registry has it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from .metrics import Metric
from .registry import CollectionRegistry

MetricT = TypeVar("MetricT", bound=Metric[Any])

LABEL_VALUES: dict[str, set[str]] = {}
"""The values that a label can take on any built-in metric. An empty set means that nothing is known yet."""


def declare_label_values(**values: Iterable[str]) -> None:
    """Adds to LABEL_VALUES. The test tools take any other value of such a label for a typo."""
    for label, known in values.items():
        LABEL_VALUES.setdefault(label, set()).update(known)


class Builtin(Generic[MetricT]):
    """A metric's declaration, to be made in whichever registry needs it.

    `label_values` is for labels such as `reason` and `phase`, whose values differ from metric to metric.
    """

    def __init__(
        self,
        kind: Callable[..., MetricT],
        *arguments: Any,
        label_values: Mapping[str, Iterable[str]] | None = None,
        **options: Any,
    ) -> None:
        self._kind, self._arguments, self._options = kind, arguments, options
        self.name: str = arguments[0]
        self.label_values = {label: set(known) for label, known in (label_values or {}).items()}

    def on(self, registry: CollectionRegistry | None = None) -> MetricT:
        """The metric in `registry`, declared now if this is its first use there."""
        return self._kind(*self._arguments, **self._options, registry=registry)
