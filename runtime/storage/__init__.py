"""Checkpoints and saved functions. Nothing here unpickles, imports or evaluates what a file holds."""

from . import copying  # noqa: F401  It registers itself.
from .checkpoint import Checkpoint
from .manager import CheckpointManager

__all__ = ["Checkpoint", "CheckpointManager"]
