"""Is the run healthy, and is it learning?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..alerts import PREFIX
from ..layout import Dashboard, Panel, age, gauge, incidents, latency, legend, mean_time, rate, totals
from ..thresholds import Thresholds

_RUN = "instance, model"
_NAME = legend(_RUN)
_WAITING, _STEPPING = q.busy(c.TRAIN_DATA_WAIT, _RUN), q.busy(c.TRAIN_STEP_DURATION, _RUN)
FIRING = f'ALERTS{{alertname=~"{PREFIX}.+", alertstate="firing", {q.CHOSEN}}}'


# fmt: off
def dashboard(limits: Thresholds) -> Dashboard:
    return Dashboard("training", "Training", "Whether each run is healthy, learning and fed with data.", {
        "At a glance": [
            Panel("Alerts firing", "Alerts now firing for these runs, if Prometheus has tapewatch's rules.", "short",
                  {"Alerts": f"count({FIRING})"}, "stat", red_from=1, if_empty="0"),
            Panel("State", "Whether the run is still expected to make progress.", "none",
                  {_NAME: q.value(c.TRAIN_RUNNING)}, "stat", words=("Ended", "Running")),
            Panel("Since the last step", "Time since a running model completed a step; red once it has stalled.", "s",
                  {_NAME: f"{q.age(c.TRAIN_LAST_PROGRESS)} and {q.value(c.TRAIN_RUNNING)} == 1"}, "stat",
                  red_from=limits.stall, if_empty="Not running"),
            Panel("Latest loss", "Loss of the latest step; red if it is NaN.", "none",
                  {_NAME: q.value(c.TRAIN_LOSS)}, "stat"),
            Panel("Epochs", "Passes completed over the training data.", "short",
                  {_NAME: q.value(c.TRAIN_EPOCHS)}, "stat"),
            incidents("Failed steps", "Steps that raised in this time range.", c.TRAIN_FAILED_STEPS),
        ],
        "Learning": [
            gauge("Loss", "Loss of the last step before each scrape; a gap means NaN or no scrape.", "none",
                  c.TRAIN_LOSS, _RUN),
            gauge("Accuracy", "Share of correct predictions, on the latest batch or evaluation.", "percentunit",
                  c.TRAIN_ACCURACY, f"{_RUN}, split"),
            gauge("Gradient norm", "L2 norm of all gradients; a steep climb often comes before a NaN.", "none",
                  c.TRAIN_GRADIENT_NORM, _RUN),
            gauge("Learning rate", "The rate that the optimizer last used.", "sci", c.TRAIN_LEARNING_RATE, _RUN),
        ],
        "Speed": [
            rate("Throughput", "Examples in completed steps, each second.", c.TRAIN_EXAMPLES, _RUN, "cps"),
            rate("Steps", "Steps completed each second.", c.TRAIN_STEPS, _RUN),
            latency("Step time", "Time of a completed step, without the wait for data.", c.TRAIN_STEP_DURATION, _RUN),
            latency("Data wait", "Time spent waiting for each batch.", c.TRAIN_DATA_WAIT, _RUN),
            Panel("Share of time waiting for data",
                  f"Above {limits.input_share:.0%}, the input pipeline holds the run back.", "percentunit",
                  {_NAME: f"{_WAITING} / ({_WAITING} + {_STEPPING})"}),
        ],
        "Checkpoints": [
            age("Since the last checkpoint", "For saves, this is the work that a crash would lose.",
                c.CHECKPOINT_LAST_SUCCESS, "instance, operation"),
            mean_time("Checkpoint time", "Mean time to save or load one, since the process began.",
                      c.CHECKPOINT_DURATION, "instance, operation"),
            gauge("Checkpoint size", "Size of the one last saved or loaded.", "bytes",
                  c.CHECKPOINT_SIZE, "instance, operation"),
            totals("Checkpoints passed over", "Damaged checkpoints that a restore passed over for an older one.",
                   c.CHECKPOINT_PASSED_OVER, "instance"),
        ],
    })
