"""Sends a CollectionRegistry's metrics to Prometheus or to an OTLP receiver."""

from .collector import PrometheusCollector
from .errors import ExporterError
from .server import PrometheusServer, serve_prometheus

__all__ = ["ExporterError", "PrometheusCollector", "PrometheusServer", "serve_prometheus"]
