"""Compiling a graph for inputs of given shapes, and starting the result."""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import dtypes as dt
from ...core._tensor import Tensor
from ...core.opdef import Array
from ...errors import InvalidArgumentError, OpError, ResourceExhaustedError
from ...execution.copies import copy_to
from ...execution.device import Device
from ...graph.graph import Graph
from ...shapes import TensorSpec
from . import client
from .control_flow import STATUS_SIZE
from .lowering import Lowering, spec_of
from .manifest import Manifest
from .rules.table import Value
from .storage import Buffer, VariableBuffer, buffer_of, tensor_of
from .stream import Execution, Stream


class Executable:
    """It takes the stream's flag, the variables, the constants, the inputs, and any random words and learning rates.

    It gives the variables that it writes, the outputs, the flag, and a report: the status, then each region's runs.
    """

    def __init__(
        self,
        graph: Graph,
        manifest: Manifest,
        specs: Sequence[TensorSpec],
        stream: Stream,
        precision: dt.DType,
    ) -> None:
        self.stream = stream
        lowering = Lowering(manifest, stream.device, precision)
        operands = [*manifest.variables.values(), *manifest.constants.values()]
        arguments = [TensorSpec((), dt.bool), *(x._spec for x in operands), *specs]
        if manifest.draws:
            arguments.append(TensorSpec((manifest.words,), dt.int64))
        if count := len(manifest.schedules):
            arguments.append(TensorSpec((count, count + 1), dt.float64))
        donated = [at for at, key in enumerate(manifest.variables, 1) if key in manifest.written]
        sharding = jax.sharding.SingleDeviceSharding(stream.device)
        try:
            with client.settings():
                function = jax.jit(
                    partial(self._trace, graph, lowering), donate_argnums=donated, keep_unused=True,
                    out_shardings=sharding,
                )  # fmt: skip
                shapes = [jax.ShapeDtypeStruct(x.dims, x.dtype.dtype, sharding=sharding) for x in arguments]
                self.compiled = function.lower(*shapes).compile()
        except jax.errors.JaxRuntimeError as error:
            raise client.translated(error) from None
        self._execute = self.compiled.runtime_executable().execute
        self.ledger = lowering.ledger
        self._check_memory()

    def _trace(self, graph: Graph, lowering: Lowering, stopped: Value, *arguments: Value) -> list[Value]:
        manifest, rest = lowering.manifest, iter(arguments)
        before = {key: next(rest) for key in manifest.variables}
        lowering.stopped, lowering.variables = stopped, dict(before)
        lowering.constants = {key: next(rest) for key in manifest.constants}
        inputs = [next(rest) for _ in graph.inputs]
        lowering.words = next(rest) if manifest.draws else None
        lowering.rates = next(rest, None)
        outputs = lowering.function(graph, inputs)
        self.specs = [spec_of(y) for y in outputs]
        self._sizes = [math.prod(y.shape) * y.dtype.itemsize for y in outputs]
        after = [lowering.final_value(key, old) for key, old in before.items() if key in manifest.written]
        lowering.ledger.regions = len(runs := lowering.all_runs())
        report = jnp.concatenate([lowering.status, jnp.array(runs, np.float64)])
        return [*after, *outputs, lowering.failed(), report]

    def _check_memory(self) -> None:
        """Refuses now what can never fit, since a failure while running may cost the variables that were donated."""
        if (usage := self.compiled.memory_analysis()) is not None:
            needed = usage.temp_size_in_bytes + usage.argument_size_in_bytes + usage.output_size_in_bytes
            needed, limit = needed - usage.alias_size_in_bytes, client.memory_limit(self.stream.device)
            if needed > limit:
                raise ResourceExhaustedError(
                    f"out of device memory: it needs {needed / 1e9:,.1f} GB, and the device has {limit / 1e9:,.1f} GB"
                )
            self.stream.most_scratch = max(self.stream.most_scratch, usage.temp_size_in_bytes)

    def failure(self, report: Array, located: bool) -> tuple[str, OpError] | None:
        """The op whose check failed, and its error."""
        if not report[0]:
            return None
        op_type, place, describe, count = self.ledger.checks[int(report[0]) - 1]
        message = f"{op_type}: {describe(*report[1:STATUS_SIZE][:count].tolist())}"
        return op_type, InvalidArgumentError(f"{message}\n{place}" if located else message)

    def start(
        self,
        device: Device,
        manifest: Manifest,
        inputs: Sequence[Tensor],
        finish: Callable[[Array, float], Any],
    ) -> tuple[list[Tensor], Execution]:
        stream = self.stream
        buffers = [buffer_of(copy_to(x, device)) for x in (*manifest.constants.values(), *inputs)]
        for buffer in buffers:
            if buffer.execution is not None and buffer.execution.error is not None:
                stream.check(buffer.execution)
        storages = {key: self._storage_of(device, variable) for key, variable in manifest.variables.items()}
        stream.make_room()
        with stream.lock:
            stream.synchronize(wait=False)
            rates = [client.put(manifest.rates(), stream.device)] if manifest.schedules else []
            words = [client.put(manifest.draw(), stream.device)] if manifest.draws else []
            state = [
                storage.donation() if key in manifest.written else storage.data
                for key, storage in storages.items()
            ]
            execution = Execution(finish)
            results = [Buffer(device, stream, size, None, execution) for size in self._sizes]
            holders: list[Any] = [
                *(storage for key, storage in storages.items() if key in manifest.written),
                *results,
            ]
            stores: list[Callable[[Any], None]] = [partial(setattr, holder, "data") for holder in holders]
            stores += [partial(setattr, stream, "flag"), partial(setattr, execution, "report")]
            stores += [partial(setattr, stream, "last"), stream.pending.put]
            arguments = [stream.flag, *state, *(buffer.data for buffer in buffers), *words, *rates]
            produced = itertools.chain(
                itertools.chain.from_iterable(map(self._execute, [arguments])), [execution] * 2
            )
            try:
                # No Python code runs from the donation of the variables' buffers until their successors are stored,
                # so an interrupt cannot come between.
                collections.deque(map(operator.call, stores, produced), maxlen=0)
            except jax.errors.JaxRuntimeError as error:
                raise client.translated(error) from None
        foreign = [
            (x, storages[key]) for key, x in manifest.written.items() if storages[key] is not x._storage
        ]
        if foreign:
            stream.check(execution)
            values = [storage.array() for _, storage in foreign]
            for (variable, _), value in zip(foreign, values, strict=True):
                variable._put(value)
        return [tensor_of(*pair) for pair in zip(results, self.specs, strict=True)], execution

    def _storage_of(self, device: Device, variable: Any) -> VariableBuffer:
        """A variable of another device is copied in for this run, and back if the run writes it."""
        storage = variable._storage
        if isinstance(storage, VariableBuffer) and storage.stream is self.stream:
            return storage
        return VariableBuffer(device, self.stream, variable._as_tensor())
