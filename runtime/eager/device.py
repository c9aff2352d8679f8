"""A device: its name, its memory, and its cache of ops that are ready to run."""

import re
import weakref
from typing import Any, NoReturn

from ...monitoring import CollectionRegistry, catalogue
from .. import errors
from ._dispatch import Entry, Op
from ._tensor import Memory, spec_of
from .device_spec import DeviceSpec, short_name
from .fault_set import FaultSet
from .opdef import Array, OpDef
from .registry import find_kernel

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

        def fail(error: Exception, arrays: tuple[Array, ...] | None, attrs: dict[str, Any]) -> NoReturn:
            failure = explain(op.definition, error, arrays, attrs)
            self._errors.get_cell(op.name, self.label, failure.error_code.name).increase_by(1)
            try:
                raise failure
            finally:
                del failure, error  # The traceback holds this frame, and a cycle would hold the arrays.

        kernel = find_kernel(op.name, self.device_type)
        executions = self._executions.get_cell(op.name, self.label)
        duration = self._duration.get_cell(op.name, self.label)
        while True:
            faults = self._faults.active
            arm = self._faults.for_op(op, kernel, self.label)
            entry = self._entries[op] = Entry(kernel, arm, self._memory, executions, duration, fail)
            if (
                self._faults.active is faults
            ):  # Else another thread changed them, and dropped the entries too early.
                return entry


def explain(
    definition: OpDef, error: Exception, arrays: tuple[Array, ...] | None, attrs: dict[str, Any]
) -> errors.OpError:
    """What a kernel's exception means, as an error with a status code and the op's name."""
    failure: errors.OpError
    if isinstance(error, errors.OpError):
        if not isinstance(error, errors.UnavailableError) or definition.communicates:
            return definition.named(error)
        # Callers take UNAVAILABLE to mean a lost peer, and retry.
        failure = errors.InternalError(f"{error} (UNAVAILABLE, from an op that does not communicate)")
    else:
        specs = [spec_of(array) for array in arrays or ()]
        try:
            definition.output_specs(specs, attrs)
        except errors.OpError as reason:
            reason.__suppress_context__ = True
            return definition.named(reason.with_traceback(None))
        if isinstance(error, MemoryError) or _is_too_big(error):
            failure = errors.ResourceExhaustedError(f"out of memory: {error}")
        elif isinstance(error, TypeError) and (name := _holding_none(definition, attrs)):
            failure = errors.InvalidArgumentError(
                f"{name} needs numbers, got {attrs[name]}. For a size that tracing does not know, use tw.shape."
            )
        else:
            inputs = ", ".join(map(str, specs))
            failure = errors.InternalError(
                f"the kernel failed on ({inputs}): {type(error).__name__}: {error}"
            )
    failure.__cause__ = error
    return definition.named(failure)


def _holding_none(definition: OpDef, attrs: dict[str, Any]) -> str | None:
    """A fed attribute with None in it, which `infer` took for a number that is not known yet."""
    for name in definition.fed_attrs:
        value = attrs.get(name, ())
        if value is None or (isinstance(value, tuple) and None in value):
            return name
    return None


def _is_too_big(error: Exception) -> bool:
    """NumPy raises ValueError, not MemoryError, for a size beyond the address space."""
    return isinstance(error, ValueError) and bool(re.search("too (big|large)|Maximum allowed", str(error)))
