"""The built-in metrics of the runtime: ops, devices, functions, collectives, files, checkpoints and faults."""

from ..builtin import Builtin, declare_label_values
from ..metrics import CallbackGauge, Counter, DoubleGauge, Sampler
from .limits import MICROSECOND_TO_10_S, TEN_MICROSECONDS_TO_100_S, seconds

STATUS_CODES = (
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
    "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE",
    "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
)  # fmt: skip
"""The canonical status codes, each at the index of its number."""

declare_label_values(
    code=STATUS_CODES[1:],
    effect={"error", "nan", "delay"},
    site={"op", "gradient", "pass", "function", "executor", "device", "file", "sample"},
    collective={"all_reduce", "broadcast", "barrier"},
    direction={"read", "write"},
    # The runtime adds these as passes, ops and devices come to exist.
    pass_name=(),
    op=(),
    device=(),
)

# fmt: off

# Ops, memory and tapes
OP_EXECUTIONS = Builtin(
    Counter, "/tapewatch/op/executions", "Attempts to run an op, failed ones too.", "op", "device")
OP_DURATION = Builtin(
    Sampler, "/tapewatch/op/duration", MICROSECOND_TO_10_S,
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
    Sampler, "/tapewatch/tape/backward_duration", TEN_MICROSECONDS_TO_100_S,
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
    Sampler, "/tapewatch/executor/queue_wait", MICROSECOND_TO_10_S,
    "Time from an op's submission to an async executor until its turn.", unit="s")
EXECUTOR_ERRORS = Builtin(Counter, "/tapewatch/executor/errors", "Failures that stopped an async executor.", "code")
EXECUTOR_DISCARDED_NODES = Builtin(
    Counter, "/tapewatch/executor/discarded_nodes", "Queued ops that never ran because an earlier one failed.")
EXECUTOR_CANCELLED_NODES = Builtin(
    Counter, "/tapewatch/executor/cancelled_nodes", "Ops and function calls that were cancelled before they ran.")
NUMERICS_ORIGINS = Builtin(
    Counter, "/tapewatch/numerics/origins",
    "Ops that the numerics watch saw turn finite inputs into NaN or infinity.", "op", "phase",
    label_values={"phase": {"forward", "backward"}})
NUMERICS_REPLAYS = Builtin(
    Counter, "/tapewatch/numerics/replays", "Training steps replayed because their loss or gradient was not finite.")

# Traced functions and passes
FUNCTION_TRACES = Builtin(
    Counter, "/tapewatch/function/traces", "Traces of a function, by cause.", "function", "reason",
    label_values={"reason": {"first_call", "structure", "dtype", "shape", "python_value", "evicted"}})
FUNCTION_TRACE_DURATION = Builtin(
    Sampler, "/tapewatch/function/trace_duration", TEN_MICROSECONDS_TO_100_S,
    "Time to trace a function, without its passes.", "function", unit="s")
FUNCTION_CALLS = Builtin(
    Counter, "/tapewatch/function/calls", "Calls of a traced function, failed ones too.", "function")
FUNCTION_CALL_DURATION = Builtin(
    Sampler, "/tapewatch/function/call_duration", TEN_MICROSECONDS_TO_100_S,
    "Time of a call of a traced function, without tracing and passes.", "function", unit="s")
FUNCTION_ERRORS = Builtin(
    Counter, "/tapewatch/function/errors", "Calls of a traced function that failed, in tracing too.",
    "function", "code")
PASS_RUNS = Builtin(Counter, "/tapewatch/pass/runs", "Runs of an optimization pass, failed ones too.", "pass_name")
PASS_DURATION = Builtin(
    Sampler, "/tapewatch/pass/duration", TEN_MICROSECONDS_TO_100_S, "Time of a run of a pass.", "pass_name", unit="s")
PASS_NODES_REMOVED = Builtin(
    Counter, "/tapewatch/pass/nodes_removed", "Nodes by which a pass made graphs smaller.", "pass_name")
PASS_ERRORS = Builtin(Counter, "/tapewatch/pass/errors", "Runs of a pass that failed.", "pass_name", "code")

# Collectives
COLLECTIVE_BYTES = Builtin(
    Counter, "/tapewatch/collective/payload", "Bytes of the tensors handed to collectives that completed.",
    "collective", unit="By")
COLLECTIVE_DURATION = Builtin(
    Sampler, "/tapewatch/collective/duration", seconds(-6, 2),
    "Time in a collective, with the wait for peers.", "collective", unit="s")
COLLECTIVE_WAIT = Builtin(
    Sampler, "/tapewatch/collective/wait", seconds(-6, 2),
    "Time until the last peer reached a collective. A straggler waits least.", "collective", unit="s")

# Files
FILE_OPERATIONS = Builtin(
    Counter, "/tapewatch/file/operations", "File operations, failed ones too. Plain paths have the scheme file.",
    "scheme", "operation")
FILE_DURATION = Builtin(
    Sampler, "/tapewatch/file/duration", TEN_MICROSECONDS_TO_100_S,
    "Time of a file operation, whether or not it failed.", "scheme", "operation", unit="s")
FILE_BYTES = Builtin(
    Counter, "/tapewatch/file/transferred", "Bytes read from files, cached ones too, or written to them.",
    "scheme", "direction", unit="By")
FILE_ERRORS = Builtin(Counter, "/tapewatch/file/errors", "File operations that failed.", "scheme", "operation", "code")
FILE_CACHE_HITS = Builtin(
    Counter, "/tapewatch/file/cache_hits", "Blocks that a read found cached, or already being fetched.", "scheme")
FILE_CACHE_MISSES = Builtin(Counter, "/tapewatch/file/cache_misses", "Blocks that a read had to fetch.", "scheme")
FILE_CACHE_EVICTIONS = Builtin(
    Counter, "/tapewatch/file/cache_evictions", "Blocks dropped from the cache, by cause.", "scheme", "reason",
    label_values={"reason": {"capacity", "stale", "changed"}})

# Checkpoints and saved functions. `operation` is "save" or "load".
CHECKPOINT_DURATION = Builtin(
    Sampler, "/tapewatch/checkpoint/duration", seconds(-4, 3),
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
    Sampler, "/tapewatch/saved_model/duration", seconds(-4, 3),
    "Time to save or load a saved function, whether or not it failed.", "operation", unit="s")
SAVED_MODEL_SIZE = Builtin(
    DoubleGauge, "/tapewatch/saved_model/size", "Size of the saved function last saved or loaded.", "operation",
    unit="By")
SAVED_MODEL_LAST_SUCCESS = Builtin(
    DoubleGauge, "/tapewatch/saved_model/last_success_timestamp",
    "Unix time at which a saved function was last saved or loaded.", "operation", unit="s")
SAVED_MODEL_ERRORS = Builtin(
    Counter, "/tapewatch/saved_model/errors", "Saves and loads of a saved function that failed.", "operation", "code")

# Faults
FAULTS_INJECTED = Builtin(
    Counter, "/tapewatch/faults/injected", "Injected faults that took effect. What they cause is counted apart.",
    "site", "effect")
