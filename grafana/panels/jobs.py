"""How did each job end, and how are its processes?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..layout import Dashboard, Panel, gauge, incidents, legend, rate, totals
from ..promql import Metric
from ..thresholds import Thresholds

_PROCESSES = "instance, rank, role"


def _last(metric: Metric) -> str:
    """An endpoint goes away soon after its job has ended, so an ending is looked for in the whole time range."""
    return f"last_over_time({q.value(metric)}[$__range])"


_RUNNING = q.narrowed(_last(c.RUN_STATE), 'state="running"')
# What an earlier job at the same address left behind does not describe the one that runs there now.
_IF_ENDED = f"and on (job, instance) {_RUNNING} == 0"
_IF_FAILED = f"and on (job, instance) {_last(c.RUN_EXIT_CODE)} != 0 {_IF_ENDED}"


# fmt: off
def dashboard(limits: Thresholds) -> Dashboard:
    return Dashboard("jobs", "Jobs", "How each job ended, and how its processes are.", {
        "At a glance": [
            Panel("State", "Each job's state when it was last scraped.", "none",
                  {"{{instance}} {{state}}": f"{_last(c.RUN_STATE)} == 1"}, "name"),
            Panel("Run time", "Time from each job's start to its end, or to now.", "s",
                  {"{{instance}}": f"({_last(c.RUN_END)} - {_last(c.RUN_START)} >= 0) or {q.age(c.RUN_START)}"},
                  "stat"),
            Panel("Silent", "Jobs that were last seen running, and are no longer scraped.", "short",
                  {"Silent": f"count({_RUNNING} == 1 unless {q.value(c.RUN_STATE)})"}, "stat", red_from=1,
                  if_empty="0"),
            Panel("Stalled", "Jobs in which a rank has made no step for the time given to --stall.", "short",
                  {"Stalled": f"sum({q.value(c.RUN_STALLED)})"}, "stat", red_from=1, if_empty="0"),
            Panel("Oldest heartbeat", "Time since the quietest process was heard from.", "s",
                  {legend(_PROCESSES): f"topk(1, {q.age(c.PROCESS_HEARTBEAT)})"}, "stat",
                  red_from=limits.unresponsive, if_empty="No process"),
            incidents("Restarts", "Times that training was started again in this time range.", c.RUN_RESTARTS),
        ],
        "Endings": [
            Panel("Exit code", "Each ended job's exit status, which is 128 + N for signal N.", "none",
                  {"{{instance}}": f"{_last(c.RUN_EXIT_CODE)} {_IF_ENDED}"}, "stat", red_from=1, if_empty="None"),
            Panel("Cause", "Why jobs at these addresses did not succeed in this time range.", "none",
                  {"{{instance}} {{value}}": f"{_last(c.RUN_CAUSE)} {_IF_FAILED}"}, "name", if_empty="None"),
            Panel("Rank that failed first", "The other ranks usually fail because of this one.", "none",
                  {"{{instance}}": f"{_last(c.RUN_FIRST_FAILED_RANK)} {_IF_FAILED}"}, "stat", if_empty="None"),
        ],
        "Processes": [
            rate("CPU", "Cores in use by each rank's main process, and by its workers together.",
                 c.PROCESS_CPU_TIME, _PROCESSES, "short"),
            gauge("Resident memory", "A rising floor is a leak. A shared page counts once for each worker.", "bytes",
                  c.PROCESS_RESIDENT_MEMORY, _PROCESSES),
            gauge("Open files", "File descriptors held; a steady climb ends in an error.", "short",
                  c.PROCESS_OPEN_FILES, _PROCESSES),
            gauge("Processes", "Processes that are alive.", "short", c.PROCESS_COUNT, _PROCESSES),
            Panel("Since the last heartbeat", "A line that climbs is a process that is stuck in compiled code.", "s",
                  {legend(_PROCESSES): q.age(c.PROCESS_HEARTBEAT)}),
            totals("Stalls", "Stalls so far; the job's standard error has the stacks of each.",
                   c.RUN_STALLS, "instance"),
        ],
        "The supervisor": [
            rate("Snapshots", "Snapshots of metrics that the job's processes send each second.",
                 c.RUN_SNAPSHOTS, "instance"),
            totals("Dropped snapshots", "Snapshots that were dropped so far, by cause.",
                   c.RUN_DROPPED_SNAPSHOTS, "instance, reason"),
            totals("Failures to record", "Failures so far to keep the record or make the report. The job goes on.",
                   c.RUN_RECORD_ERRORS, "instance, operation"),
        ],
    })
