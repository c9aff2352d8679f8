"""How a cell's value becomes numbers. Prometheus and OTLP share these rules, so they always agree."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from prometheus_client.utils import floatToGoString

from ..monitoring import CollectionRegistry, Histogram, Percentiles, Point, naming
from ..monitoring.source import Source
from .errors import ExporterError


def source(registry: Source | None) -> Source:
    """The source that an exporter's `registry` argument stands for."""
    if registry is None:
        return CollectionRegistry.default()
    if not isinstance(registry, Source):
        raise ExporterError(f"registry must be a tapewatch CollectionRegistry, not {type(registry).__name__}")
    return registry


def gauge_values(point: Point) -> Iterator[tuple[Mapping[str, str], float]]:
    """The numbers, with their labels, for a cell that is neither a counter's nor a sampler's."""
    value = point.value
    if isinstance(value, str):
        yield {**point.labels, naming.STRING_VALUE_LABEL: value}, 1
    elif isinstance(value, Percentiles):
        for percentile, number in value.points:
            # In binary, 99.9 / 100 is 0.9990000000000001.
            (quantile,) = canonical([float(Decimal(repr(percentile)) / 100)])
            yield {**point.labels, naming.QUANTILE_LABEL: quantile}, number
    elif not isinstance(value, Histogram):
        yield point.labels, int(value) if isinstance(value, bool) else value


def exported_sum(histogram: Histogram) -> float | None:
    """None after a negative sample: readers take a sum for a counter, and its fall for a reset."""
    return histogram.sum if histogram.min >= 0 else None


def canonical(numbers: Iterable[float]) -> list[str]:
    """Numbers as OpenMetrics spells them in the labels `le` and `quantile`."""
    return [floatToGoString(number) for number in numbers]  # type: ignore[no-untyped-call]
