"""`tw.train`: checkpoints, under TensorFlow's names."""

from .. import missing
from .checkpoint import Checkpoint
from .locating import latest_checkpoint
from .manager import CheckpointManager
from .reader import CheckpointReader, list_variables, load_checkpoint, load_variable

__all__ = [
    "Checkpoint", "CheckpointManager", "CheckpointReader", "latest_checkpoint", "list_variables", "load_checkpoint",
    "load_variable",
]  # fmt: skip


missing.explain_in(__name__)
