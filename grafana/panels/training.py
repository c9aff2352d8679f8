"""Is the run healthy, and is it learning?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..alerts import PREFIX
from ..layout import Dashboard, Panel, age, gauge, incidents, latency, legend, mean_time, rate, totals
from ..thresholds import Thresholds

_RUN = "instance, rank, model"
_NAME = legend(_RUN)
_WAITING, _STEPPING = q.busy(c.TRAIN_DATA_WAIT, _RUN), q.busy(c.TRAIN_STEP_DURATION, _RUN)
_IN_PHASE = (
    f"({q.value(c.TRAIN_PHASE)} == 1) * ignoring (phase) group_left () ({q.age(c.TRAIN_PHASE_START)})"
    f" and ignoring (phase) {q.value(c.TRAIN_RUNNING)} == 1"
)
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
        "Progress": [
            Panel("Done", "Share of the planned steps that are done, where the run has told its plan.", "percentunit",
                  {"{{instance}} {{model}}": f"min without (rank) ({q.value(c.TRAIN_PROGRESS)})"}, "stat",
                  if_empty="No plan"),
            Panel("Time left", "Time to the last planned step, at the recent pace.", "s",
                  {"{{instance}} {{model}}": f"max without (rank) ({q.value(c.TRAIN_TIME_LEFT)})"}, "stat",
                  if_empty="No plan"),
            Panel("Phase", "What each run is doing, and for how long it has been.", "s",
                  {f"{_NAME} {{{{phase}}}}": _IN_PHASE}, "stat", if_empty="Not running"),
            Panel("Step", "Steps done, with those before a resume, against the plan.", "short",
                  {_NAME: q.value(c.TRAIN_CURRENT_STEP), f"{_NAME} planned": q.value(c.TRAIN_PLANNED_STEPS)}),
            Panel("Steps without gain", "Steps that a loss scaler skipped, and steps repeated after a restart.",
                  "short", {f"{_NAME} skipped": q.total(c.TRAIN_SKIPPED_STEPS, _RUN),
                            f"{_NAME} repeated": q.total(c.TRAIN_REPEATED_STEPS, _RUN)}, if_empty="None"),
            gauge("Other scalars", "Whatever else the run records, such as a validation loss.", "none",
                  c.TRAIN_SCALAR, f"{_RUN}, name"),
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
        "Where the time goes": [
            Panel("Time by phase", "Each phase's share of the time, as a mean over an instance's ranks.", "percentunit",
                  {"{{instance}} {{model}} {{phase}}":
                   f"avg without (rank) ({q.rate(c.TRAIN_PHASE_TIME, f'{_RUN}, phase')})"}),
            Panel("Goodput", "Share of the time in steps that were kept, lately and since the start.", "percentunit",
                  {f"{_NAME} lately": f"{q.rate(c.TRAIN_KEPT_TIME, _RUN)} / {q.rate(c.TRAIN_PHASE_TIME, _RUN)}",
                   f"{_NAME} overall": q.value(c.TRAIN_GOODPUT)}),
            rate("Tokens", "Tokens in completed steps, each second.", c.TRAIN_TOKENS, _RUN, "cps"),
            gauge("FLOP utilization", "The model's FLOPs as a share of the peak, where both are known.", "percentunit",
                  c.TRAIN_FLOP_UTILIZATION, _RUN),
            Panel("FLOPs a second", "What the model's steps achieve, against the peak.", "flops",
                  {_NAME: q.rate(c.TRAIN_FLOPS, _RUN), f"{_NAME} peak": q.value(c.TRAIN_PEAK_FLOPS)}),
            gauge("FLOPs a step", "Floating-point operations in one step on each rank.", "short",
                  c.TRAIN_STEP_FLOPS, _RUN),
        ],
        "Checkpoints": [
            age("Since the last checkpoint", "For saves, this is the work that a crash would lose.",
                c.CHECKPOINT_LAST_SUCCESS, "instance, rank, operation"),
            mean_time("Checkpoint time", "Mean time to save or load one, since the process began.",
                      c.CHECKPOINT_DURATION, "instance, rank, operation"),
            gauge("Checkpoint size", "Size of the one last saved or loaded.", "bytes",
                  c.CHECKPOINT_SIZE, "instance, rank, operation"),
            totals("Checkpoints passed over", "Damaged checkpoints that a restore passed over for an older one.",
                   c.CHECKPOINT_PASSED_OVER, "instance, rank"),
        ],
    })
