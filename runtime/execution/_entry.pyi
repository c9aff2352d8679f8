from collections.abc import Callable
from typing import Any, NoReturn

from ...monitoring import CounterCell, SamplerCell
from ..core._dispatch import Entry, Op
from ..core._tensor import Memory
from ..core.opdef import Kernel

class MeasuredEntry(Entry):
    op: Op
    kernel: Kernel
    memory: Memory
    def __init__(
        self,
        op: Op,
        kernel: Kernel,
        choose_kernel: Callable[[dict[str, Any]], Kernel] | None,
        memory: Memory,
        executions: CounterCell,
        duration: SamplerCell,
        fail: Callable[[Exception, Any, Any], NoReturn],
    ) -> None: ...
    def next_kernel(self, attrs: dict[str, Any]) -> Kernel: ...
    def run(self, kernel: Kernel, values: tuple[Any, ...], attrs: dict[str, Any]) -> Any: ...
