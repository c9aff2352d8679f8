"""Drills that must not pass, and one with two targets. A drill's process imports them by this module's name."""

import atexit
import os
import sys

from tapewatch.cli.drill.declaration import Drill, rises
from tapewatch.cli.drill.scenarios import DRILLS as REAL
from tapewatch.monitoring import catalogue as c


def train(run):
    run.train()


def crash(run):
    atexit.register(print, "a later line", file=sys.stderr)
    raise RuntimeError("the script is wrong")


def overflow(run):
    REAL["cardinality-overflow"].script(run)


def check_environment(run):
    assert not [name for name in os.environ if name.startswith(("OTEL_", "TAPEWATCH_"))]
    run.train()


_STEPS, _ERRORS = rises(c.TRAIN_STEPS), rises(c.OP_ERRORS)
DRILLS = {
    drill.name: drill
    for drill in (
        Drill("no-fault", "", train, [_ERRORS]),
        Drill("wrong-alert", "", overflow, [rises(c.MONITORING_OVERFLOWS)], alert="PassFailure"),
        Drill("not-silent", "", overflow, [rises(c.MONITORING_OVERFLOWS)], silent=True),
        Drill("crash", "", crash, [_ERRORS]),
        Drill("no-module", "", train, [_STEPS], needs=["a_module_that_is_absent"]),
        Drill("pair", "", check_environment, [_STEPS], targets=2),
        Drill("launched", "", train, [_STEPS], targets=2, launcher=["sh", "-c", '"$@" & "$@"', "sh"]),
    )
}
