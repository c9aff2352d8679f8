"""What each Python of a job runs before its program, under `tapewatch run`."""

import functools
import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from ..monitoring import ranks
from ..monitoring.processes import reporting
from ..monitoring.processes.imports import after_import
from ..monitoring.runs import restarts

_ADAPTERS = {
    "torch": "torch",
    "transformers.trainer": "transformers",
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "keras": "keras",
    "jax": "jax",
}
"""The module whose import shows that a framework is in use, and the adapter that then watches it."""

_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"}
_TORCH_GROUPS = "torch.distributed.distributed_c10d"
_rank_in_torch: int | None = None


def start(folder: str) -> None:
    if not reporting.start(folder, _rank):
        return
    for module, adapter in _ADAPTERS.items():
        after_import(
            module, functools.partial(_install, f"tapewatch.monitoring.adapters.automatic.{adapter}")
        )
    after_import("tapewatch.runtime", functools.partial(_install, "tapewatch.jobs.own_loops"))
    after_import(_TORCH_GROUPS, _learn_rank_from_torch)
    restarts.supervised(folder)


def _install(adapter: str, framework: Any) -> None:
    try:
        import_module(adapter).install()
    except Exception as error:
        logging.getLogger("tapewatch").warning(
            "tapewatch: %s cannot be watched, and runs as usual. %s: %s",
            framework.__name__,
            type(error).__name__,
            str(error),
        )


def _rank() -> int | None:
    """srun and Kubernetes's operators give a launcher the number of its host as a rank, which it is not."""
    if _is_launcher():
        return None
    return ranks.rank() if _rank_in_torch is None else _rank_in_torch


def _is_launcher() -> bool:
    program = next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")
    return os.path.basename(program) in _LAUNCHERS


def _learn_rank_from_torch(groups: Any) -> None:
    """`torch.multiprocessing.spawn` sets no variable, and Lightning's launcher only a rank's number on its host."""
    join = groups.init_process_group

    @functools.wraps(join)
    def join_and_note(*arguments: Any, **options: Any) -> Any:
        global _rank_in_torch
        result = join(*arguments, **options)
        with suppress(Exception):
            if groups.get_world_size() > 1:
                _rank_in_torch = groups.get_rank()
        return result

    groups.init_process_group = join_and_note
