from collections.abc import Callable
from typing import Any

from ..core._dispatch import Entry, Op
from ..core._layers import LayerPath
from ..core._tensor import Memory
from ..core.opdef import Kernel
from ..core.sites import Site
from .device import Device

def prepare_kernels(setting: Callable[[], object], wrap_ufunc: Callable[[Any], Kernel]) -> None: ...
def for_any_size(kernel: Kernel) -> Kernel: ...

class MeasuredEntry(Entry):
    op: Op
    kernel: Kernel
    memory: Memory
    def __init__(
        self,
        op: Op,
        device: Device,
        kernel: Kernel,
        choose_kernel: Callable[[dict[str, Any], LayerPath], Kernel] | None,
    ) -> None: ...
    def next_kernel(self, attrs: dict[str, Any], layer: LayerPath) -> Kernel: ...
    def run(
        self,
        kernel: Kernel,
        values: tuple[Any, ...],
        attrs: dict[str, Any],
        layer: LayerPath,
        site: Site | None,
    ) -> Any: ...
    def add_time(self, layer: LayerPath, attrs: dict[str, Any], seconds: float) -> None: ...
