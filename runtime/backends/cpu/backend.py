"""The CPU as a backend. Importing this gives the process its default context."""

from ...core._dispatch import Scope, set_default_scope
from ...core._tensor import Memory, Tensor, wrap
from ...core.hooks import HOOKS
from ...execution.backend import Backend
from ...execution.context import Context
from .fault_sites import SITES


class CpuBackend(Backend):
    fault_sites = SITES

    def copy_in(self, tensor: Tensor, memory: Memory) -> Tensor:
        return wrap(memory.adopt(tensor._value().copy()), memory)


HOOKS.cpu_backend = CpuBackend
_default = Context()
set_default_scope(Scope(_default, _default.devices[0]))
