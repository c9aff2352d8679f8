"""What went wrong, where, and was it on purpose?"""

from ...monitoring import catalogue as c
from ..layout import Dashboard, Panel, incidents, totals
from .training import FIRING

# fmt: off
DASHBOARD = Dashboard("failures", "Failures", "What failed and where. Graphs count from each process's start.", {
    "In this time range": [
        incidents("Failed steps", "Training steps that raised.", c.TRAIN_FAILED_STEPS),
        incidents("Op errors", "Attempts to run an op that failed.", c.OP_ERRORS),
        incidents("Steps not finite", "Steps replayed because their loss or gradient was not finite.",
                  c.NUMERICS_REPLAYS),
        incidents("Function errors", "Calls of a traced function that failed.", c.FUNCTION_ERRORS),
        incidents("Checkpoint errors", "Saves and loads of a checkpoint that failed.", c.CHECKPOINT_ERRORS),
        incidents("Injected faults", "If this is not 0, some failures here were made on purpose.", c.FAULTS_INJECTED),
        Panel("Alerts", "When each alert fired, if Prometheus has tapewatch's rules.", "short",
              {"{{alertname}}": f"count by (alertname) ({FIRING})"}, if_empty="None"),
    ],
    "Errors by code": [
        totals("Op errors by code", "Failed ops so far, by status code.", c.OP_ERRORS, "code"),
        totals("Op errors by op", "The same errors, by where they happened.",
               c.OP_ERRORS, "instance, rank, op, device"),
        totals("Gradient errors", "Derivative rules that failed or were missing, by forward op.",
               c.GRADIENT_ERRORS, "op, code"),
        totals("Function errors by code", "Failed calls of traced functions, in tracing too.",
               c.FUNCTION_ERRORS, "function, code"),
        totals("Pass errors", "Failed runs of optimization passes.", c.PASS_ERRORS, "pass_name, code"),
        totals("Copy errors", "Failed copies between devices.", c.DEVICE_COPY_ERRORS, "source, destination, code"),
    ],
    "What the system refused kernels": [
        totals("Refused memory", "Requests for memory that failed, each of which failed its op.",
               c.KERNEL_ALLOCATION_ERRORS, "instance, rank"),
        totals("Refused threads", "Times that kernels worked with fewer threads than they wanted.",
               c.KERNEL_THREAD_ERRORS, "instance, rank"),
    ],
    "NaN and infinity": [
        totals("Origins", "Ops that turned finite inputs into NaN or infinity, forward or backward.",
               c.NUMERICS_ORIGINS, "op, phase"),
        totals("Replays", "Steps replayed to find an origin; one that finds none points to the data or the weights.",
               c.NUMERICS_REPLAYS, "instance, rank"),
    ],
    "PyTorch, JAX and Keras": [
        totals("Gradients not finite", "Inspected PyTorch steps with NaN or infinity, by parameter group.",
               c.TRAIN_NONFINITE_GRADIENTS, "instance, rank, model, group"),
        totals("Gradient checks", "Steps inspected so far; a bad gradient between two of them goes unseen.",
               c.TRAIN_GRADIENT_CHECKS, "instance, rank, model"),
        totals("Adapter faults", "Measurements that an adapter lost; the run's log gives the first cause.",
               c.ADAPTER_ERRORS, "adapter, part"),
    ],
    "Storage": [
        totals("File errors", "Failed file operations, those that a caller expected too.",
               c.FILE_ERRORS, "scheme, operation, code"),
        totals("Data set errors", "Failures of a data set, at the stage where they began.",
               c.DATA_ERRORS, "stage, code"),
        totals("Checkpoint errors by code", "Saves and loads of a checkpoint that failed.",
               c.CHECKPOINT_ERRORS, "operation, code"),
        totals("Saved-function errors", "Saves and loads of a function that failed.",
               c.SAVED_MODEL_ERRORS, "operation, code"),
    ],
    "Async executors": [
        totals("Executor errors", "Failures that stopped an executor.", c.EXECUTOR_ERRORS, "code"),
        totals("Discarded ops", "Queued ops that never ran because an earlier one failed.",
               c.EXECUTOR_DISCARDED_NODES, "instance, rank"),
        totals("Cancelled ops", "Ops and calls that were cancelled before they ran.",
               c.EXECUTOR_CANCELLED_NODES, "instance, rank"),
    ],
    "Fault injection": [
        totals("Injected faults by site", "Faults that took effect; what they caused is counted above.",
               c.FAULTS_INJECTED, "site, effect"),
    ],
})
