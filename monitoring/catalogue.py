"""Every built-in metric. Their names, labels and bucket limits are public API.

Durations are samplers in seconds, moments are double gauges named `…_timestamp`, and no label is a Python
keyword. A run's name and rank describe the process, so they are never labels here.
"""

from .buckets import ExplicitBuckets
from .builtin import Builtin
from .descriptor import MetricDescriptor
from .metrics import BoolGauge, CallbackGauge, Counter, DoubleGauge, Sampler
from .registry import CollectionRegistry

__all__ = ["descriptors"]


def _seconds(first_power: int, last_power: int) -> ExplicitBuckets:
    """1, 2.5 and 5 times each power of ten. Parsing the text gives limits that print as short as they read."""
    limits = [float(f"{step}e{power}") for power in range(first_power, last_power) for step in (1, 2.5, 5)]
    return ExplicitBuckets([*limits, float(f"1e{last_power}")])


_MICROSECOND_TO_10_S = _seconds(-6, 1)
_10_MICROSECONDS_TO_100_S = _seconds(-5, 2)

STATUS_CODES = (
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
    "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE",
    "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
)  # fmt: skip
"""The canonical status codes, each at the index of its number."""

LABEL_VALUES: dict[str, set[str]] = {
    "code": set(STATUS_CODES[1:]),
    "exporter": {"prometheus", "otlp", "pushgateway", "textfile"},
    "effect": {"error", "nan", "delay"},
    "site": {"op", "gradient", "pass", "function", "executor", "device", "file"},
    "adapter": {"torch", "jax", "keras"},
    "part": {"step", "loss", "examples", "gradients", "learning_rate", "accuracy", "ops", "compilations"},
    "collective": {"all_reduce", "broadcast", "barrier"},
    "direction": {"read", "write"},
    "phase": {"forward", "backward"},
    "split": {"train", "validation", "test"},
    # The runtime adds these as passes, ops and devices come to exist. An empty set means that nothing is known.
    "pass_name": set(),
    "op": set(),
    "device": set(),
}
"""The values that a built-in label can take, where they are known. A test that asks for another has a typo."""

# fmt: off

REASONS: dict[str, set[str]] = {
    "/tapewatch/function/traces": {"first_call", "structure", "dtype", "shape", "python_value", "evicted"},
    "/tapewatch/file/cache_evictions": {"capacity", "stale", "changed"},
    "/tapewatch/export/failures": {
        "connection", "timeout", "throttled", "unavailable", "unauthorized", "redirect", "rejected", "partial",
        "too_large", "bad_reply", "file", "internal"},
}
"""Likewise for the label `reason`, whose values depend on the metric."""

# Training
TRAIN_STEPS = Builtin(Counter, "/tapewatch/train/steps", "Training steps completed.", "model")
TRAIN_FAILED_STEPS = Builtin(Counter, "/tapewatch/train/failed_steps", "Training steps that raised.", "model")
TRAIN_EXAMPLES = Builtin(Counter, "/tapewatch/train/examples", "Examples in completed steps.", "model")
TRAIN_EPOCHS = Builtin(Counter, "/tapewatch/train/epochs", "Passes completed over the training data.", "model")
TRAIN_STEP_DURATION = Builtin(
    Sampler, "/tapewatch/train/step_duration", _10_MICROSECONDS_TO_100_S,
    "Time of a completed training step, without the wait for data.", "model", unit="s")
TRAIN_DATA_WAIT = Builtin(
    Sampler, "/tapewatch/train/data_wait", _MICROSECOND_TO_10_S,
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

# Ops, memory and tapes
OP_EXECUTIONS = Builtin(
    Counter, "/tapewatch/op/executions", "Attempts to run an op, failed ones too.", "op", "device")
OP_DURATION = Builtin(
    Sampler, "/tapewatch/op/duration", _MICROSECOND_TO_10_S,
    "Time in an op's kernel, whether or not it failed.", "op", "device", unit="s")
OP_ERRORS = Builtin(Counter, "/tapewatch/op/errors", "Attempts to run an op that failed.", "op", "device", "code")
TENSOR_LIVE = Builtin(
    CallbackGauge, "/tapewatch/tensor/live",
    "Memory held by tensors and variables. A buffer counts once, however many views it has.", "device",
    value_type=int, unit="By")
TENSOR_PEAK = Builtin(
    CallbackGauge, "/tapewatch/tensor/peak", "Most memory that tensors and variables have held at once.", "device",
    value_type=int, unit="By")
TAPE_RECORDED_OPS = Builtin(Counter, "/tapewatch/tape/recorded_ops", "Ops recorded by gradient tapes.")
TAPE_BACKWARD_DURATION = Builtin(
    Sampler, "/tapewatch/tape/backward_duration", _10_MICROSECONDS_TO_100_S,
    "Time of a tape's backward pass, whether or not it failed.", unit="s")
GRADIENT_ERRORS = Builtin(
    Counter, "/tapewatch/gradient/errors", "Derivative rules that failed or were missing, by forward op.",
    "op", "code")

# Devices
DEVICE_COPIES = Builtin(Counter, "/tapewatch/device/copies", "Tensors copied between devices.", "source", "destination")
DEVICE_COPIED = Builtin(
    Counter, "/tapewatch/device/copied", "Bytes copied between devices.", "source", "destination", unit="By")
DEVICE_COPY_ERRORS = Builtin(
    Counter, "/tapewatch/device/copy_errors", "Copies between devices that failed.", "source", "destination", "code")

# Executors and numerics
EXECUTOR_QUEUE_DEPTH = Builtin(
    CallbackGauge, "/tapewatch/executor/queue_depth", "Ops queued or running in async executors.", value_type=int)
EXECUTOR_QUEUE_WAIT = Builtin(
    Sampler, "/tapewatch/executor/queue_wait", _MICROSECOND_TO_10_S,
    "Time from an op's submission to an async executor until its turn.", unit="s")
EXECUTOR_ERRORS = Builtin(Counter, "/tapewatch/executor/errors", "Failures that stopped an async executor.", "code")
EXECUTOR_DISCARDED_NODES = Builtin(
    Counter, "/tapewatch/executor/discarded_nodes", "Queued ops that never ran because an earlier one failed.")
EXECUTOR_CANCELLED_NODES = Builtin(
    Counter, "/tapewatch/executor/cancelled_nodes", "Ops and function calls that were cancelled before they ran.")
NUMERICS_ORIGINS = Builtin(
    Counter, "/tapewatch/numerics/origins",
    "Ops that the numerics watch saw turn finite inputs into NaN or infinity.", "op", "phase")
NUMERICS_REPLAYS = Builtin(
    Counter, "/tapewatch/numerics/replays", "Training steps replayed because their loss or gradient was not finite.")

# Traced functions and passes
FUNCTION_TRACES = Builtin(
    Counter, "/tapewatch/function/traces", "Traces of a function, by cause.", "function", "reason")
FUNCTION_TRACE_DURATION = Builtin(
    Sampler, "/tapewatch/function/trace_duration", _10_MICROSECONDS_TO_100_S,
    "Time to trace a function, without its passes.", "function", unit="s")
FUNCTION_CALLS = Builtin(
    Counter, "/tapewatch/function/calls", "Calls of a traced function, failed ones too.", "function")
FUNCTION_CALL_DURATION = Builtin(
    Sampler, "/tapewatch/function/call_duration", _10_MICROSECONDS_TO_100_S,
    "Time of a call of a traced function, without tracing and passes.", "function", unit="s")
FUNCTION_ERRORS = Builtin(
    Counter, "/tapewatch/function/errors", "Calls of a traced function that failed, in tracing too.",
    "function", "code")
PASS_RUNS = Builtin(Counter, "/tapewatch/pass/runs", "Runs of an optimization pass, failed ones too.", "pass_name")
PASS_DURATION = Builtin(
    Sampler, "/tapewatch/pass/duration", _10_MICROSECONDS_TO_100_S, "Time of a run of a pass.", "pass_name", unit="s")
PASS_NODES_REMOVED = Builtin(
    Counter, "/tapewatch/pass/nodes_removed", "Nodes by which a pass made graphs smaller.", "pass_name")
PASS_ERRORS = Builtin(Counter, "/tapewatch/pass/errors", "Runs of a pass that failed.", "pass_name", "code")

# Collectives
COLLECTIVE_BYTES = Builtin(
    Counter, "/tapewatch/collective/payload", "Bytes of the tensors handed to collectives that completed.",
    "collective", unit="By")
COLLECTIVE_DURATION = Builtin(
    Sampler, "/tapewatch/collective/duration", _seconds(-6, 2),
    "Time in a collective, with the wait for peers.", "collective", unit="s")
COLLECTIVE_WAIT = Builtin(
    Sampler, "/tapewatch/collective/wait", _seconds(-6, 2),
    "Time until the last peer reached a collective. A straggler waits least.", "collective", unit="s")

# Files
FILE_OPERATIONS = Builtin(
    Counter, "/tapewatch/file/operations", "File operations, failed ones too. Plain paths have the scheme file.",
    "scheme", "operation")
FILE_DURATION = Builtin(
    Sampler, "/tapewatch/file/duration", _10_MICROSECONDS_TO_100_S,
    "Time of a file operation, whether or not it failed.", "scheme", "operation", unit="s")
FILE_BYTES = Builtin(
    Counter, "/tapewatch/file/transferred", "Bytes read from files, cached ones too, or written to them.",
    "scheme", "direction", unit="By")
FILE_ERRORS = Builtin(Counter, "/tapewatch/file/errors", "File operations that failed.", "scheme", "operation", "code")
FILE_CACHE_HITS = Builtin(
    Counter, "/tapewatch/file/cache_hits", "Blocks that a read found cached, or already being fetched.", "scheme")
FILE_CACHE_MISSES = Builtin(Counter, "/tapewatch/file/cache_misses", "Blocks that a read had to fetch.", "scheme")
FILE_CACHE_EVICTIONS = Builtin(
    Counter, "/tapewatch/file/cache_evictions", "Blocks dropped from the cache, by cause.", "scheme", "reason")

# Checkpoints and saved functions. `operation` is "save" or "load".
CHECKPOINT_DURATION = Builtin(
    Sampler, "/tapewatch/checkpoint/duration", _seconds(-4, 3),
    "Time to save or load a checkpoint, whether or not it failed.", "operation", unit="s")
CHECKPOINT_SIZE = Builtin(
    DoubleGauge, "/tapewatch/checkpoint/size", "Size of the checkpoint last saved or loaded.", "operation", unit="By")
CHECKPOINT_LAST_SUCCESS = Builtin(
    DoubleGauge, "/tapewatch/checkpoint/last_success_timestamp",
    "Unix time at which a checkpoint was last saved or loaded.", "operation", unit="s")
CHECKPOINT_ERRORS = Builtin(
    Counter, "/tapewatch/checkpoint/errors", "Saves and loads of a checkpoint that failed.", "operation", "code")
CHECKPOINT_PASSED_OVER = Builtin(
    Counter, "/tapewatch/checkpoint/passed_over", "Damaged checkpoints that were passed over for an older one.")
SAVED_MODEL_DURATION = Builtin(
    Sampler, "/tapewatch/saved_model/duration", _seconds(-4, 3),
    "Time to save or load a saved function, whether or not it failed.", "operation", unit="s")
SAVED_MODEL_SIZE = Builtin(
    DoubleGauge, "/tapewatch/saved_model/size", "Size of the saved function last saved or loaded.", "operation",
    unit="By")
SAVED_MODEL_LAST_SUCCESS = Builtin(
    DoubleGauge, "/tapewatch/saved_model/last_success_timestamp",
    "Unix time at which a saved function was last saved or loaded.", "operation", unit="s")
SAVED_MODEL_ERRORS = Builtin(
    Counter, "/tapewatch/saved_model/errors", "Saves and loads of a saved function that failed.", "operation", "code")

# Adapters. Sampled figures have names of their own, since /tapewatch/op/* promises to count every op.
TRAIN_GRADIENT_CHECKS = Builtin(
    Counter, "/tapewatch/train/gradient_checks", "Steps whose gradients an adapter inspected.", "model")
TRAIN_NONFINITE_GRADIENTS = Builtin(
    Counter, "/tapewatch/train/nonfinite_gradients",
    "Inspected steps in which a parameter group's gradients held NaN or infinity.", "model", "group")
TORCH_SAMPLED_STEPS = Builtin(
    Counter, "/tapewatch/torch/sampled_steps", "PyTorch steps whose ops were counted and timed.", "model")
TORCH_SAMPLED_OP_DURATION = Builtin(
    Sampler, "/tapewatch/torch/sampled_op_duration", _MICROSECOND_TO_10_S,
    "Host time in a PyTorch op, without the ops that it called, in sampled steps only.", "model", "torch_op",
    unit="s")
JAX_COMPILATIONS = Builtin(
    Counter, "/tapewatch/jax/compilations", "Programs that JAX compiled or took from its cache on disk.", "function")
JAX_COMPILE_DURATION = Builtin(
    Sampler, "/tapewatch/jax/compile_duration", _seconds(-3, 3),
    "Time of a compilation by XLA, without tracing and lowering.", "function", unit="s")
ADAPTER_ERRORS = Builtin(
    Counter, "/tapewatch/adapter/errors", "Faults of an adapter, which it kept from the training loop.",
    "adapter", "part")

# Faults
FAULTS_INJECTED = Builtin(
    Counter, "/tapewatch/faults/injected", "Injected faults that took effect. What they cause is counted apart.",
    "site", "effect")

# Exporters
EXPORT_ATTEMPTS = Builtin(
    Counter, "/tapewatch/export/attempts", "Scrapes, pushes and writes begun. Retries are part of one.", "exporter")
EXPORT_FAILURES = Builtin(
    Counter, "/tapewatch/export/failures", "Exports that were not wholly accepted.", "exporter", "reason")
EXPORT_UNCONFIRMED = Builtin(
    Counter, "/tapewatch/export/unconfirmed",
    "Failed exports that were sent but not answered, and so may have arrived.", "exporter")
EXPORT_REJECTED_POINTS = Builtin(
    Counter, "/tapewatch/export/rejected_points", "Data points refused for good, and never resent.", "exporter")
EXPORT_DURATION = Builtin(
    Sampler, "/tapewatch/export/duration", _10_MICROSECONDS_TO_100_S,
    "Time of an export with its retries, whether or not it failed.", "exporter", unit="s")
EXPORT_LAST_SUCCESS = Builtin(
    DoubleGauge, "/tapewatch/export/last_success_timestamp",
    "Unix time at which an export was last wholly accepted.", "exporter", unit="s")

# Monitoring itself
MONITORING_DROPPED_SAMPLES = Builtin(
    Counter, "/tapewatch/monitoring/dropped_samples", "NaN or infinite samples that a sampler dropped.", "metric")
MONITORING_OVERFLOWS = Builtin(
    Counter, "/tapewatch/monitoring/overflows",
    "Lookups sent to the overflow cell because a metric had reached max_cells.", "metric")
MONITORING_CALLBACK_ERRORS = Builtin(
    Counter, "/tapewatch/monitoring/callback_errors", "Failed calls of a callback gauge's function.", "metric")

# fmt: on

MONITORING_INCIDENTS = {
    "dropped": MONITORING_DROPPED_SAMPLES,
    "overflow": MONITORING_OVERFLOWS,
    "callback": MONITORING_CALLBACK_ERRORS,
}

BUILTINS = [value for value in list(globals().values()) if isinstance(value, Builtin)]


def descriptors() -> dict[str, MetricDescriptor]:
    """The definition of every built-in metric, by name, in the order above."""
    scratch = CollectionRegistry()
    return {builtin.name: builtin.on(scratch).descriptor for builtin in BUILTINS}
