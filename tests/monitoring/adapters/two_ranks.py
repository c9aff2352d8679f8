"""Runs each of the training scripts on two gloo ranks, and writes what each rank did to `FOLDER/RANK.json`.

    python two_ranks.py FOLDER [watched]

The ranks are forked, so that the frameworks are imported once. When watched, rank 1 dawdles, and both save slowly.
"""

# ruff: noqa: E402
import gc
import json
import multiprocessing
import os
import sys
import warnings
from functools import partial
from pathlib import Path

gc.disable()  # Until the imports are frozen. Collecting garbage among them would take seconds.

import lightning.pytorch
import pytorch_lightning
import torch
import trainer_scripts as scripts
from transformers import Trainer  # noqa: F401

gc.freeze()
gc.enable()

FOLDER, IS_WATCHED = Path(sys.argv[1]), len(sys.argv) > 2
DDP = {"strategy": "ddp", "devices": 2}
WAIT = "/tapewatch/collective/wait"
runs = []


def watching(model, optimizer, loader):
    if not IS_WATCHED:
        return loader
    from tapewatch.monitoring.adapters.torch import watch

    runs.append(watch(model, optimizer))
    return runs[-1].batches(loader)


SCRIPTS = {
    "ddp": scripts.plain_ddp,
    "ddp with buffers": partial(scripts.plain_ddp, has_buffers=True),
    "compiled ddp": scripts.compiled_ddp,
    "accelerate": scripts.with_accelerate,
    "hugging face": partial(scripts.with_hugging_face, ddp_backend="gloo"),
    "lightning": partial(scripts.with_lightning, package=lightning.pytorch, **DDP),
    "pytorch_lightning": partial(scripts.with_lightning, package=pytorch_lightning, **DDP),
    "watch in accelerate": partial(scripts.with_accelerate, watching=watching),
    "watch in lightning": partial(
        scripts.with_lightning, package=lightning.pytorch, watching=watching, **DDP
    ),
}


def measure(script, folder, account):
    from tapewatch.monitoring import TrainingMonitor
    from tapewatch.monitoring.ending import close_runs
    from tapewatch.monitoring.phase_names import PHASES
    from tapewatch.monitoring.testing import Metrics

    # The clock itself: the counters are behind it for a while if time is booked anew after a snapshot.
    (idle := TrainingMonitor()).finish()
    before = dict(idle._clock.totals)
    with Metrics() as metrics, account.timing("all"):
        script(folder, account)
        close_runs()  # As at the end of a process.
    train = "/tapewatch/train/"
    return {
        "counts": {name: metrics.delta(train + name) for name in ("steps", "examples", "tokens", "epochs")},
        "phases": {phase: idle._clock.totals[phase] - before[phase] for phase in PHASES},
        "waits": {
            kind: metrics.delta(WAIT, collective=kind) for kind in ("all_reduce", "all_gather", "broadcast")
        },
        "wait": metrics.samples(WAIT, collective="all_reduce").sum,
        "faults": metrics.delta("/tapewatch/adapter/errors"),
    }


def run_rank(rank, both_done):
    warnings.simplefilter("ignore")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # The trainers ask, but find the group made.
    torch.distributed.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=2)
    results = {}
    for name, script in SCRIPTS.items():
        (folder := FOLDER / name).mkdir(exist_ok=True)
        delays = {"data": 0.02, "forward": 0.04, "evaluation": 0.05} if rank == 1 else {}
        account = scripts.Account(checkpoint=0.1, **delays) if IS_WATCHED else scripts.Account()
        torch.distributed.barrier()
        measured = None
        if IS_WATCHED:
            measured = measure(script, folder, account)
        else:
            script(folder, account)
        own = {"counts": account.counts, "times": account.times, "rows": account.rows, **account.values}
        results[name] = {"own": own, "measured": measured}
    (FOLDER / f"{rank}.json").write_text(json.dumps(results))
    both_done.wait(600)  # A rank that left early could reset a connection that the other still reads.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    forking = multiprocessing.get_context("fork")
    both_done = forking.Barrier(2)
    ranks = [forking.Process(target=run_rank, args=(rank, both_done)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
