"""Making the allocator reuse a step's buffers."""

import contextlib
import functools

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """Spares a loop the page faults of taking its large buffers from the system again at every step.

    glibc keeps free memory up to twice the largest block that it has seen freed, of those below 32 MiB. This block is
    never touched, so it takes no memory, and other allocators are unaffected.
    """
    with contextlib.suppress(MemoryError):
        np.empty(31 << 20, np.uint8)
