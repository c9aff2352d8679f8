"""The built-in metrics of a job that `tapewatch run` watches."""

from ..builtin import Builtin, declare_label_values
from ..metrics import BoolGauge, Counter, DoubleCounter, DoubleGauge, IntGauge, StringGauge

declare_label_values(site={"snapshot", "record"}, adapter={"tapewatch"})
_ROLES = {"role": {"main", "worker"}}

# fmt: off

# The job as a whole
RUN_STATE = Builtin(
    BoolGauge, "/tapewatch/run/state", "1 for the job's current state, and 0 for the others.", "state",
    label_values={"state": {"running", "succeeded", "failed", "killed", "interrupted"}})
RUN_START = Builtin(DoubleGauge, "/tapewatch/run/start_timestamp", "Unix time at which the job began.", unit="s")
RUN_END = Builtin(DoubleGauge, "/tapewatch/run/end_timestamp", "Unix time at which the job ended.", unit="s")
RUN_EXIT_CODE = Builtin(IntGauge, "/tapewatch/run/exit_code", "The job's exit status, which is 128 + N for signal N.")
RUN_CAUSE = Builtin(
    StringGauge, "/tapewatch/run/cause",
    "Why the job did not succeed: an exception's type, a signal's name, oom_kill or exit_code.")
RUN_FIRST_FAILED_RANK = Builtin(
    IntGauge, "/tapewatch/run/first_failed_rank", "The rank that failed first, once the job has failed.")
RUN_RESTARTS = Builtin(Counter, "/tapewatch/run/restarts", "Times that training was started again after it failed.")
RUN_STALLS = Builtin(Counter, "/tapewatch/run/stalls", "Times that a rank went without a step for --stall seconds.")
RUN_STALLED = Builtin(BoolGauge, "/tapewatch/run/stalled", "Whether a rank is stalled now.")
RUN_SNAPSHOTS = Builtin(Counter, "/tapewatch/run/snapshots", "Snapshots of metrics taken in from the job's processes.")
RUN_DROPPED_SNAPSHOTS = Builtin(
    Counter, "/tapewatch/run/dropped_snapshots", "Snapshots that were dropped, wholly or in part.", "reason",
    label_values={"reason": {"malformed", "too_large", "conflict", "limit"}})
RUN_RECORD_ERRORS = Builtin(
    Counter, "/tapewatch/run/record_errors", "Failures to take or write the run's record, or to make its report.",
    "operation", label_values={"operation": {"collect", "write", "report"}})

# Its processes. A rank has one main process, and its workers are taken together.
PROCESS_COUNT = Builtin(IntGauge, "/tapewatch/process/alive", "Processes that are alive.", "role", label_values=_ROLES)
PROCESS_HEARTBEAT = Builtin(
    DoubleGauge, "/tapewatch/process/heartbeat_timestamp",
    "Unix time of the latest word from the live Python process that has been silent longest.", "role", unit="s",
    label_values=_ROLES)
PROCESS_CPU_TIME = Builtin(
    DoubleCounter, "/tapewatch/process/cpu_time", "CPU time of processes, ended ones too.", "role", unit="s",
    label_values=_ROLES)
PROCESS_RESIDENT_MEMORY = Builtin(
    IntGauge, "/tapewatch/process/resident_memory",
    "Resident memory of live processes. A page counts once for each process that shares it.", "role", unit="By",
    label_values=_ROLES)
PROCESS_OPEN_FILES = Builtin(
    IntGauge, "/tapewatch/process/open_files", "File descriptors that live processes hold.", "role",
    label_values=_ROLES)

# fmt: on
