"""How a function of this package becomes an op's kernel."""

from collections.abc import Callable
from typing import TypeVar

from ...core._dispatch import Op
from ...core.opdef import Kernel
from ...core.registry import set_kernel

KernelT = TypeVar("KernelT", bound=Kernel)


def kernel_of(*ops: Op) -> Callable[[KernelT], KernelT]:
    """A kernel may refuse bad shapes with a bare ValueError. The op's shape rule then gives the message."""

    def register(kernel: KernelT) -> KernelT:
        for op in ops:
            set_kernel(op, kernel)
        return kernel

    return register
