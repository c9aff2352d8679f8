"""A PyTorch script that knows nothing of tapewatch: `python unedited_training.py FOLDER FAULT RANKS`.

After ten steps it waits for the file `go`, and then its last rank has the fault. A run that leaks or is slow
trains on until the file `stop` appears. Each rank that finishes writes how many steps it took.
"""

import ctypes
import gc
import os
import signal
import sys
import time
from pathlib import Path

gc.disable()  # Searching PyTorch's new objects for garbage would take a third of its import.
import torch  # noqa: E402
import torch._dynamo  # noqa: E402 - the optimizer imports it, which two forked ranks would each spend seconds on.
import torch.distributed as dist  # noqa: E402

gc.freeze()
gc.enable()

os.chdir(sys.argv[1])
FAULT, RANKS = sys.argv[2], int(sys.argv[3])
BATCH, STEPS_BEFORE_FAULT, STEPS = 8, 10, 20
IS_ENDLESS = FAULT in ("leak", "slow")
LEAK_A_SECOND = 3 * 2**20


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.1)


class Rows(torch.utils.data.Dataset):
    def __init__(self, is_damaged):
        self.is_damaged = is_damaged

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        if self.is_damaged and index == BATCH * STEPS_BEFORE_FAULT:
            wait_for("go")
            raise KeyError(index)
        return torch.full([4], index / len(self)), torch.ones(1)


def any_rank_sees(name):
    seen = torch.tensor(int(Path(name).exists()))
    if RANKS > 1:
        dist.all_reduce(seen)
    return bool(seen)


def train(rank):
    signal.alarm(1800)  # In case the test itself is killed.
    torch.manual_seed(0)
    fault = FAULT if rank == RANKS - 1 else None
    model = torch.nn.Linear(4, 1)
    if RANKS > 1:
        dist.init_process_group("gloo", Path("rendezvous").absolute().as_uri(), rank=rank, world_size=RANKS)
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Rows(fault == "loader"), BATCH, num_workers=int(FAULT == "loader"))
    # Its scale is so high that the first steps overflow and are skipped, which is no fault.
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, enabled=FAULT == "finish")
    steps, kept, go = 0, [], Path("go")
    while True:
        for x, y in loader:
            if steps == STEPS_BEFORE_FAULT and not IS_ENDLESS:
                wait_for("go")
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                while fault == "hang":
                    ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL.
                if fault == "raise":
                    raise ValueError("a bad batch")
            optimizer.zero_grad()
            scaler.scale(torch.nn.functional.mse_loss(model(x), 3 * y)).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            steps += 1
            if FAULT == "leak":
                time.sleep(0.1)
            if fault == "slow":
                time.sleep(0.5 if go.exists() else 0.1)
            # By the clock, so that a slow machine leaks as fast.
            while fault == "leak" and go.exists() and len(kept) < min(time.time() - go.stat().st_mtime, 300):
                kept.append(b"x" * LEAK_A_SECOND)
        if not IS_ENDLESS or any_rank_sees("stop"):
            Path(f"steps-{rank}").write_text(str(steps))
            return


if RANKS == 1:
    train(0)
else:
    torch.multiprocessing.start_processes(train, nprocs=RANKS, start_method="fork")
