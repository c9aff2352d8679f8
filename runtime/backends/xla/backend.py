"""An XLA device as a backend: eager ops one executable at a time, and graphs whole."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....monitoring import catalogue
from ... import dtypes as dt
from ... import shapes
from ...core._dispatch import Op, current_scope
from ...core._tensor import Memory, Tensor, alias, wrap
from ...core.attributes import Access, operands_in
from ...core.device_spec import DeviceSpec
from ...core.opdef import Array, Kernel
from ...core.registry import find_kernel
from ...errors import InvalidArgumentError, OpError, ResourceExhaustedError, UnimplementedError
from ...execution.backend import CompilingBackend
from ...execution.context import Context
from ...execution.copies import copy_to
from ...execution.device import Device
from ...execution.precision import PRECISION
from ...graph.graph import Graph
from ...ops.state import READ
from . import client, eager
from .cache import Cache, Key
from .control_flow import STATUS_SIZE
from .executable import Executable
from .manifest import SMALL, Manifest, has_lowering, is_masked
from .profile import Sampler
from .rules.shaping import MEASURES
from .rules.table import NotCompilable
from .storage import Buffer, VariableBuffer, host_tensor, tensor_of
from .stream import stream_of
from .tally import Tally

MAX_OP_EXECUTABLES = 2048
MAX_FUNCTION_EXECUTABLES = 32
"""For each trace."""
_UNCHANGED = ("Identity", "StopGradient")
_STATISTICS = {"in_use": "bytes_in_use", "peak": "peak_bytes_in_use", "limit": "bytes_limit"}

_log = logging.getLogger("tapewatch")
_ops: Cache[Executable] = Cache("op", MAX_OP_EXECUTABLES)


@dataclass
class _Function:
    executable: Executable
    sampler: Sampler
    tally: Tally | None = None


class XlaBackend(CompilingBackend):
    device: Device

    def __init__(self, spec: DeviceSpec) -> None:
        self.stream = stream_of(client.find_device(spec))
        self._warned: set[str] = set()

    def attach(self, device: Device, context: Context) -> None:
        self.device, self._context, stream = device, context, self.stream
        self._fallbacks = catalogue.XLA_FALLBACKS.on(context.registry)
        memory = catalogue.XLA_MEMORY.on(context.registry)
        memory.get_cell(device.label, "scratch").set(lambda: stream.most_scratch)
        for use, name in _STATISTICS.items():
            if name in (stream.device.memory_stats() or {}):
                memory.get_cell(device.label, use).set(partial(_statistic, stream.device, name))

    def copy_in(self, tensor: Tensor, memory: Memory) -> Tensor:
        array = tensor._value()
        data = client.put(array, self.stream.device)
        return tensor_of(Buffer(self.device, self.stream, array.nbytes, data), tensor._spec)

    def new_constant(self, staged: Tensor) -> Tensor:
        """A small one is often a shape or a bound, which the host would only have to fetch back."""
        return staged if staged._value().size <= SMALL else copy_to(staged, self.device)

    def new_variable(self, initial: Tensor, trainable: bool, name: str) -> VariableBuffer:
        return VariableBuffer(self.device, self.stream, initial)

    def poisoned(self, tensor: Tensor) -> Tensor:
        nans = np.full(tuple(tensor.shape), np.nan, tensor.dtype.dtype)
        return self.copy_in(host_tensor(nans), self.device._memory)

    def synchronize(self, wait: bool = True) -> None:
        self.stream.synchronize(wait)

    def _fall_back(self, kind: str, warning: str) -> None:
        self._fallbacks.get_cell(self.device.label, kind).increase_by(1)
        if warning not in self._warned:
            self._warned.add(warning)
            _log.warning("%s", warning)

    # Eager ops

    def accepts(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> bool:
        masked = is_masked(op, [x.dtype.dtype for x in inputs])
        if has_lowering(op) and not masked:
            return True
        label, definition = self.device.label, op.definition
        if op.writes_variables:
            raise UnimplementedError(f"it has no lowering, so it cannot update variables on {label}")
        allowed = [definition.dtypes if each == "T" else each for each in definition.inputs.values()]
        for x in inputs:
            if x.dtype in dt.HALVES and not any(x.dtype in each for each in allowed):
                raise InvalidArgumentError(
                    f"it runs on the CPU, which cannot compute with {x.dtype.name}; use tw.cast"
                )
        what = f"{op.name} with a mask" if masked else op.name
        self._fall_back("op", f"{what} has no lowering for {label}, so it runs on the CPU, with copies.")
        return False

    def find_kernel(self, op: Op, device_type: str) -> Kernel:
        return partial(self._run_op, op)

    def _run_op(self, op: Op, /, *inputs: Tensor, **attrs: Any) -> Any:
        timed = partial(self.device._entry(op).add_time, current_scope().position(), attrs)
        if (result := self._without_running(op, inputs, attrs)) is not None:
            timed(0.0)
            return result
        manifest, precision = Manifest(), PRECISION.get()
        manifest.add(op, attrs)
        self._move_optimizer_state(op, attrs)
        key = Key((self.stream, op.name), eager.signature_of(inputs, attrs, manifest), precision)

        def make() -> Executable:
            graph = eager.graph_of(op, inputs, attrs)
            return Executable(graph, Manifest.of(graph), [x._spec for x in inputs], self.stream, precision)

        executable = _ops.get(key, self._context.registry, self.device.label, make)

        def finish(report: Array, seconds: float) -> OpError | None:
            timed(seconds)
            failure = executable.failure(report, located=False)
            return failure and failure[1]

        outputs, execution = executable.start(self.device, manifest, inputs, finish)
        if executable.ledger.checks:  # An eager op fails where it is called, as on the CPU.
            self.stream.check(execution)
        return tuple(outputs) if op.multiple else outputs[0]

    def _without_running(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Tensor | None:
        if op is READ:
            return attrs["variable"]._storage.read()
        if op.name in _UNCHANGED:
            return alias(inputs[0])
        if op.name in MEASURES:
            outline = np.broadcast_to(False, tuple(inputs[0].shape))
            memory = self.device._memory
            return wrap(memory.adopt(find_kernel(op.name, "CPU")(outline, **attrs)), memory)
        return None

    def _move_optimizer_state(self, op: Op, attrs: dict[str, Any]) -> None:
        """An optimizer makes its step count and rate before it sees any weights, so they may be elsewhere."""
        if op.access is Access.OPTIMIZE and attrs["groups"][0][0].device == self.device.name:
            for variable in operands_in(attrs):
                if variable._is_optimizer_state:  # type: ignore[attr-defined]
                    variable._move_to(self.device)  # type: ignore[attr-defined]

    # Graphs

    def run_graph(
        self, graph: Graph, inputs: Sequence[Tensor], timed: Callable[[float], None] | None
    ) -> list[Tensor] | None:
        if not all(map(_is_plain, inputs)):
            return None
        if graph._compiled is None:
            try:
                graph._compiled = Manifest.of(graph), Cache("function", MAX_FUNCTION_EXECUTABLES)
            except NotCompilable as reason:
                graph._compiled = str(reason)
        found: _Function | str = graph._compiled
        if not isinstance(found, str):
            manifest, cache = graph._compiled
            key = Key(self.stream, tuple([(x._dims, x.dtype) for x in inputs]), PRECISION.get())
            make = partial(self._compile, graph, manifest, inputs)
            found = cache.get(key, self._context.registry, self.device.label, make)
        if isinstance(found, str):
            self._fall_back(
                "function", f"{graph.name} runs op by op on {self.device.label}, because {found}."
            )
            return None
        return self._call(found, manifest, inputs, timed)

    def _compile(self, graph: Graph, manifest: Manifest, inputs: Sequence[Tensor]) -> _Function | str:
        try:
            executable = Executable(graph, manifest, [x._spec for x in inputs], self.stream, PRECISION.get())
        except ResourceExhaustedError as error:
            raise ResourceExhaustedError(f"{graph.name}: {error}") from None
        except (NotCompilable, InvalidArgumentError) as reason:
            # An invalid op may be in a branch that is never taken, so running op by op decides.
            return str(reason)
        for node in manifest.nodes_in([graph]):
            self._move_optimizer_state(node.op, node.attrs)
        return _Function(executable, Sampler(executable))

    def _call(
        self,
        function: _Function,
        manifest: Manifest,
        inputs: Sequence[Tensor],
        timed: Callable[[float], None] | None,
    ) -> list[Tensor]:
        executable, tally = function.executable, function.tally
        device, caller = self.device, current_scope().position()
        if tally is None or tally.caller is not caller:
            tally = function.tally = Tally(
                executable.ledger, device, caller, list(manifest.variables.values())
            )

        def finish(report: Array, seconds: float) -> OpError | None:
            tally.book(report[STATUS_SIZE:])
            if timed is not None:
                timed(seconds)
            if (failure := executable.failure(report, located=True)) is None:
                return None
            # After an earlier failure the inputs mean nothing, so this one is not counted.
            if self.stream.failure is None:
                device._errors.get_cell(failure[0], device.label, failure[1].error_code.name).increase_by(1)
            return failure[1]

        start = partial(executable.start, device, manifest, inputs, finish)
        is_sampled = timed is not None and function.sampler.is_due()
        return (function.sampler.sample(self._context, tally, start) if is_sampled else start())[0]


def _is_plain(tensor: Tensor) -> bool:
    """Whether it is only numbers, unlike a TensorArray's handle or a tensor of a custom device."""
    storage = tensor._storage
    if storage is None:
        return type(tensor._value()) is np.ndarray
    return isinstance(storage, Buffer) and shapes.is_known(tensor._dims)


def _statistic(device: Any, name: str) -> int:
    return int(device.memory_stats()[name])
