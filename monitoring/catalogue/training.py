"""The built-in metrics of a training run."""

from ..builtin import Builtin, declare_label_values
from ..metrics import BoolGauge, Counter, DoubleCounter, DoubleGauge, IntGauge, Sampler
from ..phase_names import PHASES as _PHASES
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
TRAIN_TOKENS = Builtin(Counter, "/tapewatch/train/tokens", "Tokens in completed steps.", "model")
TRAIN_SKIPPED_STEPS = Builtin(
    Counter, "/tapewatch/train/skipped_steps", "Steps whose update was left out on purpose, as by a loss scaler.",
    "model")
TRAIN_SCALAR = Builtin(
    DoubleGauge, "/tapewatch/train/scalar", "Latest value of any other figure, such as a validation loss.",
    "model", "name", max_cells=1000)

# Where the time goes
TRAIN_PHASE_TIME = Builtin(
    DoubleCounter, "/tapewatch/train/phase_time", "Time in each phase. The phases add up to the run's time.",
    "model", "phase", unit="s", label_values={"phase": set(_PHASES)})
TRAIN_PHASE = Builtin(
    IntGauge, "/tapewatch/train/phase", "1 for the phase that the run is in, and 0 for the others.",
    "model", "phase", label_values={"phase": set(_PHASES)})
TRAIN_PHASE_START = Builtin(
    DoubleGauge, "/tapewatch/train/phase_start_timestamp", "Unix time at which the current phase was entered.",
    "model", unit="s")
TRAIN_REPEATED_STEPS = Builtin(
    Counter, "/tapewatch/train/repeated_steps", "Completed steps that had been done before a restart.", "model")
TRAIN_KEPT_TIME = Builtin(
    DoubleCounter, "/tapewatch/train/kept_time", "Time in completed steps that were not repeats.", "model", unit="s")
TRAIN_GOODPUT = Builtin(
    DoubleGauge, "/tapewatch/train/goodput", "Share of the run's time in steps that were kept, from 0 to 1.", "model")

# Progress
TRAIN_CURRENT_STEP = Builtin(
    IntGauge, "/tapewatch/train/current_step", "Steps done, with those before the run was resumed.", "model")
TRAIN_PLANNED_STEPS = Builtin(
    IntGauge, "/tapewatch/train/planned_steps", "The step at which the run will end.", "model")
TRAIN_PROGRESS = Builtin(
    DoubleGauge, "/tapewatch/train/progress", "Share of the planned steps that are done, from 0 to 1.", "model")
TRAIN_TIME_LEFT = Builtin(
    DoubleGauge, "/tapewatch/train/time_left", "Time to the last planned step, at the recent pace.", "model", unit="s")

# FLOPs
TRAIN_FLOPS = Builtin(
    DoubleCounter, "/tapewatch/train/flops", "Floating-point operations in completed steps, where known.", "model")
TRAIN_STEP_FLOPS = Builtin(
    DoubleGauge, "/tapewatch/train/step_flops", "Floating-point operations in one step on this rank.", "model")
TRAIN_PEAK_FLOPS = Builtin(
    DoubleGauge, "/tapewatch/train/peak_flops", "Most floating-point operations that this rank can do in a second.",
    "model")
TRAIN_FLOP_UTILIZATION = Builtin(
    DoubleGauge, "/tapewatch/train/flop_utilization",
    "Recent FLOPs a second as a share of the peak, without evaluations and checkpoints.", "model")
