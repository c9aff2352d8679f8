"""Checkpoints and saved functions. Nothing here unpickles, imports or evaluates what a file holds."""

from .checkpoint import Checkpoint
from .manager import CheckpointManager

__all__ = ["Checkpoint", "CheckpointManager"]
