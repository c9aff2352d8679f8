"""tapewatch's metrics for an application that has its own MeterProvider."""

import os
import threading
from collections.abc import Iterable

from opentelemetry.sdk.metrics.export import MetricProducer, ScopeMetrics

from ...monitoring import callbacks
from ...monitoring.copying import Unpicklable
from ...monitoring.source import Source
from .. import series
from . import settings
from .points import Stream


class OtlpProducer(Unpicklable, MetricProducer):
    """Pass it to one metric reader, in `metric_producers`.

    A reader does not say whether its export arrived, so with `temporality="delta"` a failed one is lost.

    It obeys `OTEL_SDK_DISABLED`, but not the SDK's views.
    """

    def __init__(self, registry: Source | None = None, *, temporality: str | None = None) -> None:
        self._stream = Stream(series.source(registry), settings.wants_delta(temporality))
        self._disabled = settings.sdk_disabled()
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def produce(self, timeout_millis: float = 10_000) -> Iterable[ScopeMetrics]:
        # The SDK restarts its reader in a forked child, which would report the parent's gauges as its own.
        if self._disabled or os.getpid() != self._pid:
            return []
        with self._lock, callbacks.time_limit(timeout_millis / 1000):
            rows = self._stream.rows()
            self._stream.mark_sent(rows)
        return [self._stream.scope_metrics(rows)] if rows else []
