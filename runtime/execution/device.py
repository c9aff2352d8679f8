"""A device: its name, its memory, and its cache of ops that are ready to run."""

import functools
import weakref
from typing import Any, NoReturn

from ...monitoring import CollectionRegistry, catalogue
from ..core._dispatch import Entry, Op
from ..core._tensor import Memory
from ..core.device_spec import DeviceSpec, short_name
from ..core.opdef import Array
from ..core.registry import find_kernel
from .failures import explain
from .fault_set import FaultSet

# Contexts that share a registry share its series, and so the accounts behind them.
_accounts: "weakref.WeakKeyDictionary[CollectionRegistry, dict[str, Memory]]" = weakref.WeakKeyDictionary()


class Device:
    is_custom = False

    def __init__(self, spec: DeviceSpec, registry: CollectionRegistry, faults: FaultSet) -> None:
        self.spec = spec
        self.name = spec.to_string()
        self.label = short_name(self.name)
        self.device_type = spec.device_type or ""
        self._faults = faults
        self._entries: dict[Op, Entry] = {}
        self._executions = catalogue.OP_EXECUTIONS.on(registry)
        self._duration = catalogue.OP_DURATION.on(registry)
        self._errors = catalogue.OP_ERRORS.on(registry)
        self._memory = memory = _accounts.setdefault(registry, {}).setdefault(self.label, Memory(self.name))
        catalogue.TENSOR_LIVE.on(registry).get_cell(self.label).set(lambda: memory.live)
        catalogue.TENSOR_PEAK.on(registry).get_cell(self.label).set(lambda: memory.peak)
        catalogue.LABEL_VALUES["device"].add(self.label)

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    def _resolve(self, op: Op) -> Entry:
        """Binds an op to its kernel, faults and cells, once."""
        fail = functools.partial(self._fail, op)
        kernel = find_kernel(op.name, self.device_type)
        executions = self._executions.get_cell(op.name, self.label)
        duration = self._duration.get_cell(op.name, self.label)
        while True:
            faults = self._faults.active
            arm = self._faults.for_op(op, kernel, self.label)
            entry = self._entries[op] = Entry(kernel, arm, self._memory, executions, duration, fail)
            # If another thread has changed the faults, it dropped the entries before this one was among them.
            if self._faults.active is faults:
                return entry

    def _fail(
        self, op: Op, error: Exception, arrays: tuple[Array, ...] | None, attrs: dict[str, Any]
    ) -> NoReturn:
        """Counts an op's failure under its status code, and raises it."""
        failure = explain(op.definition, error, arrays, attrs)
        self._errors.get_cell(op.name, self.label, failure.error_code.name).increase_by(1)
        try:
            raise failure
        finally:
            del failure, error  # The traceback holds this frame, and a cycle would hold the arrays.
