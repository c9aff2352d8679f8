"""What the runtime asks of a device's backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core._dispatch import Op
from ..core._tensor import Memory, Tensor
from ..core.opdef import Kernel
from ..core.registry import find_kernel
from ..core.storage import DeviceStorage
from .fault_set import KernelSite


class Backend(ABC):
    """Finds kernels for one device, and copies tensors to it. Its `Device` adds the metrics and the faults."""

    holds_arrays = True
    """Whether its values are NumPy arrays, which its kernels then take and give. If not, its tensors and variables
    have a `DeviceStorage`, and its kernels take and give tensors."""

    fault_sites: Mapping[str, KernelSite] = {}
    """The sites within its kernels, by name."""

    def find_kernel(self, op: Op, device_type: str) -> Kernel:
        """Asked once for each op. By default, the kernel that is registered for the device's type."""
        return find_kernel(op.name, device_type)

    def delegates(self, op: Op, device_type: str) -> bool:
        """Whether it runs this op by running ops on other devices, where faults at the site `op` then find them."""
        return False

    @abstractmethod
    def copy_in(self, tensor: Tensor, memory: Memory) -> Tensor:
        """A tensor of this device, whose memory account is `memory`, with the value of one that holds an array."""

    def new_variable(self, initial: Tensor, trainable: bool, name: str) -> DeviceStorage:
        """The storage of a variable, given its first value on this device. Not needed with `holds_arrays`."""
        raise NotImplementedError

    def insists_on(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> bool:
        """Whether an op with an operand in its storage must run here, whatever else asks for it."""
        return False

    def new_constant(self, staged: Tensor) -> Tensor:
        """What to give for a constant that was made in the device's scope. It may stay in host memory until used."""
        return staged


class CompilingBackend(Backend):
    """One that runs whole graphs, asynchronously. It records each duration itself, when the work completes."""

    holds_arrays = False
    device: Any

    @abstractmethod
    def attach(self, device: Any, context: Any) -> None:
        """Called once, before any other method."""

    @abstractmethod
    def accepts(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> bool:
        """Whether it can run the op. If not, the CPU does."""

    @abstractmethod
    def run_graph(
        self, graph: Any, inputs: Sequence[Tensor], timed: Callable[[float], None] | None
    ) -> list[Tensor] | None:
        """Starts the graph, and later gives `timed` its seconds. None if it has to run op by op."""

    @abstractmethod
    def poisoned(self, tensor: Tensor) -> Tensor:
        """A tensor like this one, of NaN."""

    @abstractmethod
    def synchronize(self, wait: bool = True) -> None:
        """Waits for all work that was started, and raises a failure that nobody has been told of yet."""
