"""Export over OTLP. Importing this imports the OpenTelemetry SDK."""

from .producer import OtlpProducer
from .push import push_otlp

__all__ = ["OtlpProducer", "push_otlp"]
