"""`python -m benchmarks.soak [MINUTES]`: a long run under scrapes, pushes, checkpoints and random faults.

It fails unless memory stays flat and the totals that arrive are exact. It needs Prometheus, and `tests` on the path.
"""

import json
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

from support.command import training
from support.otlp import HttpReceiver
from support.prometheus import Prometheus

# Each of the first two fails a step after its eight products, and no step can meet both.
FAULTS = [
    "site=op,match=ResourceApplyAdam,error=INTERNAL,probability=0.01,seed=1",
    "site=gradient,match=Mean,nan,probability=0.002,seed=2",
    "site=op,match=BiasAdd,delay=0.005,probability=0.01,seed=3",
    "site=file,match=sync,error=UNAVAILABLE,probability=0.05,after=10,seed=4",
]
MAX_GROWTH = 1.02
READINGS = 6


def soak(minutes: float, folder: Path) -> bool:
    options = [
        "--epochs",
        10**8,
        "--on-error",
        "skip",
        "--checkpoint-dir",
        folder / "run",
        "--checkpoint-every",
        500,
    ]
    options += [word for fault in FAULTS for word in ("--inject", fault)]
    with (
        HttpReceiver() as receiver,
        training(*options, "--otlp-endpoint", receiver.url) as run,
        Prometheus(folder, [run.address], scrape_interval="1s") as server,
    ):
        threading.Thread(target=run.stderr.read, daemon=True).start()  # A full pipe would stall the run.
        resident = []
        for reading in range(1, READINGS + 1):
            time.sleep(minutes * 60 / READINGS)
            ((_, size),) = server.wait_for("process_resident_memory_bytes")
            resident.append(size)
            print(f"{minutes * reading / READINGS:5.1f} min: {size / 1e6:.2f} MB resident", flush=True)
        window = f"up[{int(minutes * 60) + 60}s]"
        scrapes, answered = (server.query(f"{how}_over_time({window})")[0][1] for how in ("count", "sum"))
        run.send_signal(signal.SIGINT)
        result = json.loads(run.stdout.readline())

        def pushed(name: str, **labels: str) -> int:
            return int(receiver.total(f"tapewatch.{name}", **labels))

        errors, nans = (
            pushed("faults.injected", site=s, effect=e) for s, e in (("op", "error"), ("gradient", "nan"))
        )
        totals = {
            "steps": (pushed("train.steps"), result["steps"]),
            "failed steps": (pushed("train.failed_steps"), result["failed_steps"]),
            "faults that fail a step": (errors + nans, result["failed_steps"]),
            "op errors": (pushed("op.errors", op="ResourceApplyAdam"), errors),
            "origins of NaN": (pushed("numerics.origins"), nans),
            "file errors": (
                pushed("file.errors", code="UNAVAILABLE"),
                pushed("faults.injected", site="file"),
            ),
            "products": (
                pushed("op.executions", op="MatMul"),
                8 * (result["steps"] + result["failed_steps"]) + 6,
            ),
            "scrapes answered": (int(answered), int(scrapes)),
        }
    for name, (actual, expected) in totals.items():
        print(f"{name}: {actual:,}, expected {expected:,}")
    return max(resident) <= MAX_GROWTH * resident[0] and all(a == e and a for a, e in totals.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if soak(float(sys.argv[1]) if sys.argv[1:] else 30, Path(scratch)) else "The soak failed.")
