"""A ready-made training loop for classifiers, with its data and models."""

from ..data.dataset import Dataset, Examples
from ..data.loading import load_data, load_digits
from .models import cnn, mlp
from .profile import OpTime, op_times
from .resuming import Checkpoints
from .trainer import Evaluation, Trainer

__all__ = [
    "Checkpoints",
    "Dataset", "Evaluation", "Examples", "OpTime", "Trainer", "cnn", "load_data", "load_digits", "mlp", "op_times",
]  # fmt: skip
