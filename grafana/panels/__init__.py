"""The dashboards, one to a module."""

from ..layout import Dashboard
from ..thresholds import Thresholds
from . import exporters, failures, gpus, jobs, layers, ranks, runtime, training


def dashboards(limits: Thresholds) -> list[Dashboard]:
    return [
        training.dashboard(limits),
        jobs.dashboard(limits),
        layers.DASHBOARD,
        runtime.DASHBOARD,
        ranks.DASHBOARD,
        gpus.DASHBOARD,
        failures.DASHBOARD,
        exporters.DASHBOARD,
    ]
