"""The phases among which a run's time is divided."""

STEP_PARTS = ("forward", "backward", "optimizer")
WORK = (*STEP_PARTS, "step")
"""`step` is a training step whose parts are not told apart."""
PAUSES = frozenset({"evaluation", "checkpoint"})
"""Phases in which no step is expected."""
PHASES = ("startup", "data", *WORK, "compile", "evaluation", "checkpoint", "other")
