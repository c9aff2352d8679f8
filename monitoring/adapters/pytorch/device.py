"""Reads values and times from an accelerator without making the host wait for it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..faults import Guard

Then = Callable[[list[float]], None]

dispatch_modes: Callable[[], int] = torch._C._len_torch_dispatch_stack
_TRACING_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)
_DRAIN_LIMIT = 10.0
"""Seconds for which closing waits for a GPU. One that hangs must not keep the process from ending."""


class DeviceQueue:
    """Work that can be done once a GPU has come as far as the host is now. It is done in order."""

    def __init__(self, guard: Guard) -> None:
        self.gpu: Any = None
        """The CUDA device that trains. It is taken from a tensor, so CUDA is never initialized for our sake."""
        self._guard = guard
        self._waiting: deque[tuple[Any, Callable[[bool], None]]] = deque()
        self._held: dict[object, tuple[Sequence[Any], Then]] = {}

    def is_capturing(self) -> bool:
        """While a CUDA graph is captured, a query would spoil it. An op of ours would join any trace."""
        if dispatch_modes() and any(map(torch._C._get_dispatch_mode, _TRACING_MODES)):
            return True
        return self.gpu is not None and torch.cuda.is_current_stream_capturing()

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.gpu))
        return event

    def after(self, event: Any, work: Callable[[bool], None]) -> None:
        """Calls `work(True)` once the event has happened, or `work(False)` if it is given up on."""
        self._waiting.append((event, work))

    def keep(self, value: Any) -> Any:
        """A number, or a copy of a tensor on an accelerator, since the loop may yet change or reuse that."""
        if not isinstance(value, torch.Tensor):
            return float(value)
        value = local_part(value)
        return value.item() if value.is_cpu else value.detach().clone().reshape(())

    def read(self, values: Sequence[Any], then: Then, key: object = None) -> None:
        """Calls `then` with numbers and tensors of one element as floats: at once if all are on the CPU.

        Other accelerators than CUDA's are read by `read_held`, and of the readings with one `key` only the last.
        """
        remote = [value for value in values if isinstance(value, torch.Tensor) and not value.is_cpu]
        if not remote:
            self._held.pop(key, None)
            then(_floats(values))
        elif not remote[0].is_cuda:
            self._held[object() if key is None else key] = (values, then)
        else:
            self.gpu = self.gpu or remote[0].device
            if not self.is_capturing():
                self._copy(values, remote, then)

    def _copy(self, values: Sequence[Any], remote: list[Any], then: Then) -> None:
        gathered = torch.stack(
            [value.detach().to(self.gpu, non_blocking=True).reshape(()) for value in remote]
        )
        pinned = gathered.to("cpu", non_blocking=True)  # PyTorch pins the memory of such a copy.
        ids = set(map(id, remote))
        known = [None if id(value) in ids else float(value) for value in values]

        def finish(happened: bool) -> None:
            if happened:
                numbers = iter(pinned.tolist())
                then([float(next(numbers)) if value is None else value for value in known])

        self.after(self.mark(), finish)

    def poll(self) -> None:
        while self._waiting and self._waiting[0][0].query():
            with self._guard:
                self._waiting.popleft()[1](True)

    def read_held(self) -> None:
        """Waits for the device, if there is anything to read."""
        while self._held:
            values, then = self._held.pop(next(iter(self._held)))
            with self._guard:
                then(_floats(values))

    def drain(self) -> bool:
        """Whether the device got through all of it in time."""
        self.read_held()
        deadline = time.monotonic() + _DRAIN_LIMIT
        with self._guard:  # After a fault on the device, every query raises.
            while self._waiting and not self.is_capturing() and time.monotonic() < deadline:
                self.poll()
                if self._waiting:
                    time.sleep(0.001)
        is_done = not self._waiting
        while self._waiting:
            with self._guard:
                self._waiting.popleft()[1](False)
        return is_done


def local_part(tensor: Any) -> Any:
    """Of a sharded tensor, only this rank's part: a collective here could hang the ranks that do not watch."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _floats(values: Sequence[Any]) -> list[float]:
    return [float(value.item() if isinstance(value, torch.Tensor) else value) for value in values]
