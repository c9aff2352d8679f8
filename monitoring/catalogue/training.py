"""The built-in metrics of a training run."""

from ..builtin import Builtin, declare_label_values
from ..metrics import BoolGauge, Counter, DoubleGauge, Sampler
from .limits import MICROSECOND_TO_10_S, STEP_TIME

declare_label_values(split={"train", "validation", "test"})

# fmt: off

TRAIN_STEPS = Builtin(Counter, "/tapewatch/train/steps", "Training steps completed.", "model")
TRAIN_FAILED_STEPS = Builtin(Counter, "/tapewatch/train/failed_steps", "Training steps that raised.", "model")
TRAIN_EXAMPLES = Builtin(Counter, "/tapewatch/train/examples", "Examples in completed steps.", "model")
TRAIN_EPOCHS = Builtin(Counter, "/tapewatch/train/epochs", "Passes completed over the training data.", "model")
TRAIN_STEP_DURATION = Builtin(
    Sampler, "/tapewatch/train/step_duration", STEP_TIME,
    "Time of a completed training step, without the wait for data.", "model", unit="s")
TRAIN_DATA_WAIT = Builtin(
    Sampler, "/tapewatch/train/data_wait", MICROSECOND_TO_10_S,
    "Time spent waiting for a batch.", "model", unit="s")
TRAIN_LOSS = Builtin(DoubleGauge, "/tapewatch/train/loss", "Loss of the latest training step.", "model")
TRAIN_ACCURACY = Builtin(
    DoubleGauge, "/tapewatch/train/accuracy", "Latest share of correct predictions, from 0 to 1.",
    "model", "split")
TRAIN_GRADIENT_NORM = Builtin(
    DoubleGauge, "/tapewatch/train/gradient_norm", "Latest L2 norm of all gradients together.", "model")
TRAIN_LEARNING_RATE = Builtin(DoubleGauge, "/tapewatch/train/learning_rate", "Latest learning rate.", "model")
TRAIN_LAST_PROGRESS = Builtin(
    DoubleGauge, "/tapewatch/train/last_progress_timestamp",
    "Unix time at which the run began or last completed a step.", "model", unit="s")
TRAIN_RUNNING = Builtin(
    BoolGauge, "/tapewatch/train/running", "Whether the run is still expected to make progress.", "model")
