"""Prometheus and OTLP exporters."""
