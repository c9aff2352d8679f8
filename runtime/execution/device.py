"""A device: its name, its backend, its memory, and its cache of ops that are ready to run."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ...monitoring import CollectionRegistry, catalogue
from ...monitoring.copying import Unpicklable
from ...monitoring.layers import SAMPLE_EVERY
from ..core._dispatch import Op, current_scope
from ..core._layers import LayerPath
from ..core._tensor import Memory, Tensor
from ..core.costs import Call
from ..core.device_spec import DeviceSpec, short_name
from ..core.opdef import Array
from ..core.sites import Site, current_site
from ..errors import Code
from ._entry import MeasuredEntry, for_any_size
from .backend import Backend, CompilingBackend
from .failures import explain, locate, specs_of
from .fault_set import FaultSet, poisoned
from .layer_samples import LayerSamples, saved_by_open_tapes


class Device(Unpicklable):
    def __init__(
        self, spec: DeviceSpec, backend: Backend, registry: CollectionRegistry, faults: FaultSet
    ) -> None:
        self._backend = backend
        self.is_custom = not backend.holds_arrays
        self.compiles = isinstance(backend, CompilingBackend)
        self._poison: Callable[[Any], Any] | None = poisoned if backend.holds_arrays else None
        """Turns an output to NaN, for an injected fault. A custom device's outputs are left alone."""
        if isinstance(backend, CompilingBackend):
            self._poison = backend.poisoned
        self.spec = spec
        self.name = spec.to_string()
        self.label = short_name(self.name)
        self.device_type = spec.device_type or ""
        self._faults = faults
        self._entries: dict[Op, MeasuredEntry] = {}
        self._executions = catalogue.OP_EXECUTIONS.on(registry)
        self._duration = catalogue.OP_DURATION.on(registry)
        self._errors = catalogue.OP_ERRORS.on(registry)
        self._flops = catalogue.OP_FLOPS.on(registry)
        self._bytes = catalogue.OP_BYTES.on(registry)
        self._samples = LayerSamples.of(registry)
        self._memory = memory = self._samples.accounts.setdefault(
            self.label, Memory(self.name, backend.holds_arrays, registry._memory_tallies)
        )
        catalogue.TENSOR_LIVE.on(registry).get_cell(self.label).set(lambda: memory.live)
        catalogue.TENSOR_PEAK.on(registry).get_cell(self.label).set(lambda: memory.peak)
        catalogue.LABEL_VALUES["device"].add(self.label)

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    def _entry(self, op: Op) -> MeasuredEntry:
        """The op bound to its kernel, faults and cells. It is made once, and again when the faults change."""
        if (entry := self._entries.get(op)) is not None:
            return entry
        kernel = self._backend.find_kernel(op, self.device_type)
        delegated = self._backend.delegates(op, self.device_type)
        while True:
            faults = self._faults.active
            choose = self._faults.for_op(
                op, for_any_size(kernel), self.label, delegated, self._poison, self._backend.fault_sites
            )
            entry = self._entries[op] = MeasuredEntry(op, self, kernel, choose)
            # If another thread has changed the faults, it dropped the entries before this one was among them.
            if self._faults.active is faults:
                return entry

    def _cells(self, op: Op) -> list[Any]:
        metrics = self._executions, self._duration, self._flops, self._bytes
        return [metric.get_cell(op.name, self.label) for metric in metrics]

    def _cost(
        self, op: Op, inputs: Sequence[Array | Tensor], result: Any, attrs: dict[str, Any]
    ) -> tuple[float, float]:
        outputs = result if type(result) is tuple else [result]
        try:
            flops, moved = op.definition._cost.of(Call(specs_of(inputs), specs_of(outputs), attrs))
            if 0 <= flops < math.inf:
                return flops, moved
        except Exception:  # A user's rule must not fail an op that has run.
            pass
        self._samples.errors.increase_by(1)
        return 0, 0

    def _before_update(self, gradients: Sequence[Array], attrs: dict[str, Any]) -> Callable[[], None] | None:
        """On a sampled step, looks at the gradients, and gives what is to be called after the update."""
        iterations = attrs["iterations"]
        if self.is_custom or iterations._storage is not None or iterations._array.item() % SAMPLE_EVERY:
            return None
        return self._samples.before_update(self._faults, gradients, attrs["groups"])

    def _after_activation(self, op: Op, attrs: dict[str, Any], layer: LayerPath, result: Any) -> None:
        parts = op.definition.parts
        if not op.multiple and (parts is None or list(parts(attrs))[-1:] == ["Relu"]):
            self._samples.rectified(self._faults, layer, result)

    def _fail(
        self,
        op: Op,
        error: Exception,
        inputs: tuple[Array | Tensor, ...],
        attrs: dict[str, Any],
        layer: LayerPath,
        site: Site | None,
    ) -> NoReturn:
        """Counts an op's failure under its status code, and raises it."""
        failure = explain(op.definition, error, inputs, attrs)
        self._errors.get_cell(op.name, self.label, failure.error_code.name).increase_by(1)
        scope = current_scope()
        exhausted = failure.error_code is Code.RESOURCE_EXHAUSTED
        holders = self._samples.largest_holders(saved_by_open_tapes(scope)) if exhausted else ""
        locate(failure, layer, site or current_site(scope), holders)
        try:
            raise failure
        finally:
            del failure, error  # The traceback holds this frame, and a cycle would hold the arrays.
