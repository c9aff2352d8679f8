"""The dashboards, one to a module."""

from ..layout import Dashboard
from ..thresholds import Thresholds
from . import exporters, failures, gpus, jobs, ranks, runtime, training


def dashboards(limits: Thresholds) -> list[Dashboard]:
    return [
        training.dashboard(limits),
        jobs.dashboard(limits),
        runtime.DASHBOARD,
        ranks.DASHBOARD,
        gpus.DASHBOARD,
        failures.DASHBOARD,
        exporters.DASHBOARD,
    ]
