"""The drills of what only a supervisor can see. Each script runs under `tapewatch run`."""

import ctypes
import os
import signal
from typing import TYPE_CHECKING

from ...monitoring import catalogue as c
from .declaration import SHORT, Drills, older_than, rises

if TYPE_CHECKING:
    from .run import Run

DRILLS = Drills()
drill = DRILLS.declare


@drill("The script raises", rises(c.RUN_STATE, state="failed"), rises(c.RUN_EXIT_CODE), alert="RunFailed",
       supervised=True)  # fmt: skip
def run_failed(run: "Run") -> None:
    with run.monitor:
        raise ValueError("the drill's fault")


@drill("The job gets SIGKILL", rises(c.RUN_STATE, state="killed"), alert="RunFailed", supervised=True)
def run_killed(run: "Run") -> None:
    os.kill(os.getpid(), signal.SIGKILL)


# The wait after the end is what would let a wrong rule take the run for a stalled or an unresponsive one.
@drill("None: the user presses Ctrl-C", rises(c.RUN_STATE, state="interrupted"),
       older_than(c.RUN_END, SHORT.stall + 4), silent=True, supervised=True)  # fmt: skip
def run_interrupted(run: "Run") -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    signal.raise_signal(signal.SIGINT)


@drill("The job and its supervisor die together", alert="RunVanished", supervised=True, vanishes=True)
def run_vanished(run: "Run") -> None:
    os.kill(os.getppid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


@drill("A call into C keeps the GIL", older_than(c.PROCESS_HEARTBEAT, SHORT.unresponsive), rises(c.RUN_STALLS),
       alert="ProcessUnresponsive", supervised=True, flags=["--stall", str(SHORT.stall)])  # fmt: skip
def process_unresponsive(run: "Run") -> None:
    for _ in range(3):  # The signal that asks for the stack cuts a sleep short.
        ctypes.PyDLL(None).sleep(200)


@drill("Each step keeps a buffer", rises(c.PROCESS_RESIDENT_MEMORY, by=SHORT.resident_growth),
       alert="ResidentMemoryGrowth", supervised=True)  # fmt: skip
def resident_memory_growth(run: "Run") -> None:
    run.leak(3 * SHORT.resident_growth / SHORT.window, lambda size: b"x" * size)


@drill("Snapshots arrive damaged", rises(c.RUN_DROPPED_SNAPSHOTS, reason="malformed"), supervised=True,
       flags=["--inject", "site=snapshot"])  # fmt: skip
def damaged_snapshots(run: "Run") -> None:
    run.train()


# The fault comes before any write, so the folder is never made.
@drill("The record's disk is full", rises(c.RUN_RECORD_ERRORS, operation="write"), supervised=True,
       flags=["--record", "drill-record", "--inject", "site=record"])  # fmt: skip
def record_not_written(run: "Run") -> None:
    run.train()
