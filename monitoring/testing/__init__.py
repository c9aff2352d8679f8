"""Assertions on metrics. pytest users get them as the `metrics` fixture; nothing here needs pytest."""

from .budgets import Metrics
from .cell_reader import CellReader
from .samples import Samples
from .selection import UnknownNameError

__all__ = ["CellReader", "Metrics", "Samples", "UnknownNameError"]
