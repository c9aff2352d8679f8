"""The alerts' thresholds, which they share with the verdict on a run."""

from ..monitoring.thresholds import Thresholds as Thresholds
