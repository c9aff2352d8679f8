"""A device: its name, its backend, its memory, and its cache of ops that are ready to run."""

import functools
import weakref
from typing import Any, NoReturn

from ...monitoring import CollectionRegistry, catalogue
from ...monitoring.copying import Unpicklable
from ..core._dispatch import Op
from ..core._tensor import Memory, Tensor
from ..core.device_spec import DeviceSpec, short_name
from ..core.opdef import Array
from ._entry import MeasuredEntry
from .backend import Backend
from .failures import explain
from .fault_set import FaultSet

# Contexts that share a registry share its series, and so the accounts behind them.
_accounts: "weakref.WeakKeyDictionary[CollectionRegistry, dict[str, Memory]]" = weakref.WeakKeyDictionary()


class Device(Unpicklable):
    def __init__(
        self, spec: DeviceSpec, backend: Backend, registry: CollectionRegistry, faults: FaultSet
    ) -> None:
        self._backend = backend
        self.is_custom = not backend.holds_arrays
        self.spec = spec
        self.name = spec.to_string()
        self.label = short_name(self.name)
        self.device_type = spec.device_type or ""
        self._faults = faults
        self._entries: dict[Op, MeasuredEntry] = {}
        self._executions = catalogue.OP_EXECUTIONS.on(registry)
        self._duration = catalogue.OP_DURATION.on(registry)
        self._errors = catalogue.OP_ERRORS.on(registry)
        accounts = _accounts.setdefault(registry, {})
        self._memory = memory = accounts.setdefault(self.label, Memory(self.name, backend.holds_arrays))
        catalogue.TENSOR_LIVE.on(registry).get_cell(self.label).set(lambda: memory.live)
        catalogue.TENSOR_PEAK.on(registry).get_cell(self.label).set(lambda: memory.peak)
        catalogue.LABEL_VALUES["device"].add(self.label)

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    def _entry(self, op: Op) -> MeasuredEntry:
        """The op bound to its kernel, faults and cells. It is made once, and again when the faults change."""
        if (entry := self._entries.get(op)) is not None:
            return entry
        fail = functools.partial(self._fail, op)
        kernel = self._backend.find_kernel(op, self.device_type)
        delegated = self._backend.delegates(op, self.device_type)
        executions = self._executions.get_cell(op.name, self.label)
        duration = self._duration.get_cell(op.name, self.label)
        while True:
            faults = self._faults.active
            choose = self._faults.for_op(op, kernel, self.label, delegated, can_poison=not self.is_custom)
            entry = self._entries[op] = MeasuredEntry(
                op, kernel, choose, self._memory, executions, duration, fail
            )
            # If another thread has changed the faults, it dropped the entries before this one was among them.
            if self._faults.active is faults:
                return entry

    def _fail(
        self, op: Op, error: Exception, inputs: tuple[Array | Tensor, ...], attrs: dict[str, Any]
    ) -> NoReturn:
        """Counts an op's failure under its status code, and raises it."""
        failure = explain(op.definition, error, inputs, attrs)
        self._errors.get_cell(op.name, self.label, failure.error_code.name).increase_by(1)
        try:
            raise failure
        finally:
            del failure, error  # The traceback holds this frame, and a cycle would hold the arrays.
