"""The dashboards, one to a module."""

from ..layout import Dashboard
from ..thresholds import Thresholds
from . import exporters, failures, runtime, training


def dashboards(limits: Thresholds) -> list[Dashboard]:
    return [training.dashboard(limits), runtime.DASHBOARD, failures.DASHBOARD, exporters.DASHBOARD]
