"""One page of metrics in a Prometheus format: the registry's, `target_info` and the process's."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, ProcessCollector, generate_latest
from prometheus_client.openmetrics import exposition as openmetrics

from ..monitoring import naming
from ..monitoring.source import Source
from . import resource
from .collector import Dialect, families

CONTENT_TYPES = {Dialect.TEXT: CONTENT_TYPE_PLAIN_0_0_4, Dialect.OPENMETRICS: openmetrics.CONTENT_TYPE_LATEST}


@dataclass(frozen=True)
class Page:
    """A collector, in prometheus-client's sense. `only` holds the names of the samples to keep."""

    registry: Source
    attributes: resource.Attributes
    dialect: Dialect = Dialect.TEXT
    process: ProcessCollector | None = None
    only: Collection[str] | None = None

    def render(self) -> bytes:
        if self.dialect is Dialect.OPENMETRICS:
            return bytes(openmetrics.generate_latest(self))  # type: ignore[no-untyped-call]
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for family in self._families():
            if self.only is not None:
                family.samples = [sample for sample in family.samples if sample.name in self.only]
            if family.samples or self.only is None:
                yield family

    def _families(self) -> Iterable[Metric]:
        target = Metric("target", "The process that these metrics come from.", "info")
        target.add_sample("target_info", resource.as_labels(self.attributes), 1)
        yield target
        taken: set[str] = set()
        for family in families(self.registry, self.dialect, self._metrics_wanted()):
            taken.update((family.name, family.name.removesuffix("_total")))
            yield family
        if self.process is not None:
            # A name given twice would spoil the whole page, so the application's own wins.
            yield from (family for family in self.process.collect() if family.name not in taken)

    def _metrics_wanted(self) -> list[str] | None:
        """The metrics that a `name[]` filter can match, so that the others are not collected at all."""
        if self.only is None:
            return None
        stems = {*self.only, *(name.rpartition("_")[0] for name in self.only)}
        descriptors = self.registry.descriptors().values()
        return [each.name for each in descriptors if naming.prometheus_family(each) in stems]


def negotiate(accept: str) -> Dialect:
    """The format that an Accept header prefers. prometheus-client's own choice overlooks the weights."""
    best, best_weight = Dialect.TEXT, 0.0
    for offer in accept.lower().replace(" ", "").replace('"', "").split(","):
        media_type, *pairs = offer.split(";")
        parameters = dict(pair.partition("=")[::2] for pair in pairs)
        if media_type == "application/openmetrics-text" and parameters.get("version", "1.0.0") == "1.0.0":
            dialect = Dialect.OPENMETRICS
        elif media_type in ("text/plain", "text/*", "*/*"):
            dialect = Dialect.TEXT
        else:
            continue
        try:
            weight = float(parameters.get("q", 1))
        except ValueError:
            continue
        if weight > best_weight:
            best, best_weight = dialect, weight
    return best
