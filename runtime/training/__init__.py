"""A ready-made training loop, with its data and models."""

from ..data.labelled.dataset import Dataset, Examples
from ..data.labelled.loading import load_data, load_digits
from .models import cnn, mlp
from .objective import Evaluation
from .predictor import Predictor, save_predictor
from .profile import OpTime, op_times
from .resuming import Checkpoints
from .trainer import Trainer

__all__ = [
    "Checkpoints",
    "Dataset",
    "Evaluation",
    "Examples",
    "OpTime",
    "Predictor",
    "Trainer",
    "cnn",
    "load_data",
    "load_digits",
    "mlp",
    "op_times",
    "save_predictor",
]  # fmt: skip
