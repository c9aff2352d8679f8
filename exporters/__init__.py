"""Sends a CollectionRegistry's metrics to Prometheus or to an OTLP receiver.

A forked child must start its own exporters and producers.

A sampler that has taken a negative value has no sum, which Pushgateway and the text file show as NaN. OpenMetrics
and `PrometheusCollector` then leave out `_count` too, and OpenMetrics leaves out both if a bucket limit is
negative. The bucket `le="+Inf"` always has the count.

OpenMetrics adds `_created` to counters and samplers. An export calls callback gauges in background threads, and
waits for them for 1 second if a scraper states no timeout. One that was late is not called again until it
returns.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .collector import PrometheusCollector
from .errors import ExporterError
from .gateway import push_gateway
from .handle import close_together
from .pusher import Pusher
from .server import PrometheusServer, serve_prometheus
from .textfile import write_textfile

if TYPE_CHECKING:
    from .otlp import OtlpProducer, push_otlp
else:

    def __getattr__(name: str) -> object:
        """The OpenTelemetry SDK is slow to import, so only those who use OTLP wait for it."""
        if name in ("OtlpProducer", "push_otlp"):
            return getattr(import_module(".otlp", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "ExporterError", "OtlpProducer", "PrometheusCollector", "PrometheusServer", "Pusher", "close_together",
    "push_gateway", "push_otlp", "serve_prometheus", "write_textfile",
]  # fmt: skip
