"""What the exporters and the test tools read."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from .collected import CollectedMetrics
from .descriptor import MetricDescriptor
from .registry import CollectionRegistry


@runtime_checkable
class Source(Protocol):
    """Anything that can be collected, such as a registry or a merge of several processes' registries.

    Exporters call it from their own threads, several at a time. They may keep or change the points that they
    get, so each collection makes new ones.
    """

    def descriptors(self) -> dict[str, MetricDescriptor]:
        """The metrics' definitions by name, without reading a cell."""

    def collect_metrics(self, *, names: Iterable[str] | None = None) -> CollectedMetrics:
        """Every metric, or those in `names`. A counter or sampler that falls must get a new start time."""


def own_registry(source: Source) -> CollectionRegistry:
    """Where an exporter of `source` records its own health.

    That is the source itself if it is a registry, else its attribute `registry`, else the default registry.
    """
    if isinstance(source, CollectionRegistry):
        return source
    return getattr(source, "registry", CollectionRegistry.default())
