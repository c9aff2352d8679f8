"""One program on several devices at once. It uses only what any custom device can."""

import dataclasses
import itertools
import json
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy as copied
from typing import Any

from ...core._tensor import Tensor
from ...core.attributes import Access
from ...core.conversion import TensorLike
from ...core.registry import find_op
from ...errors import CancelledError, InternalError, InvalidArgumentError, OpError, UnimplementedError
from ...execution.cancellation import CancellationManager
from ...execution.context import context, device
from ...execution.copies import copy
from ...execution.executor import Executor
from ...ops.collective import COLLECTIVE_REDUCE
from ...ops.operators import value_text
from ...shapes import TensorSpec, widest
from ...variables import Variable
from .calls import OpCall
from .device import CustomDevice, register
from .rendezvous import Rendezvous


class ParallelDevice(CustomDevice):
    """In its `with` block, a tensor has a component on each of `components`, and each op runs on all of them.

    It registers itself with the current context; `tw.devices.unregister` removes it.

    `pack` makes such a tensor, `unpack` gives its components, and `all_reduce` combines them.

    - Make variables and optimizers, and ask for gradients, inside the scope. A layer's components start with the
      same weights; random ops give each component its own numbers.
    - Sizes that differ between components are None in `shape`. With differing ranks, `shape` is UNIMPLEMENTED.
    - An ordinary tensor from outside the scope is INVALID_ARGUMENT until packed, an op outside the scope is
      INTERNAL, and `numpy()` is UNIMPLEMENTED.
    - `tw.cond` and `tw.while_loop` need a condition on which all components agree, and are otherwise
      UNIMPLEMENTED.
    - When a component fails, the others are cancelled and the first error that is not CANCELLED is raised. The
      device stays usable, but a component that had finished an assignment keeps it.
    - Each op is handed to threads and back, so the device pays only for ops that are large.
    """

    attributes_may_differ = True

    def __init__(self, components: Sequence[str]) -> None:
        if isinstance(components, str) or not components:
            raise InvalidArgumentError(f"components must be a list of device names, got {components!r}")
        found = [context()._find_device(name) for name in components]
        if any(each.is_custom for each in found):
            raise UnimplementedError("the components of a parallel device must be physical devices")
        self.components = tuple(each.label for each in found)
        taken = {each.label for each in context().devices}
        index = next(index for index in itertools.count() if f"PARALLEL:{index}" not in taken)
        super().__init__(f"/job:localhost/replica:0/task:0/device:PARALLEL:{index}")
        self._executors = [Executor(enable_async=True, on_error=self._fail) for _ in found]
        # One op at a time, or two all-reduces could each hold half the executors.
        self._lock = threading.RLock()
        self._failures: list[Exception] = []
        self._cancellation = CancellationManager()
        register(self)

    @property
    def device_ids(self) -> Tensor:
        """Each component's number, from 0."""
        return self.pack(list(range(len(self.components))))

    def all_reduce(self, x: TensorLike, reduction: str = "sum") -> Tensor:
        """In every component, the `sum` or `mean` of all of them. Its gradient is an all-reduce too."""
        with self:
            return COLLECTIVE_REDUCE(x, reduction=reduction, group=None)

    def copy_to(self, tensor: Tensor) -> Tensor:
        return self.pack_components([tensor] * len(self.components))

    def copy_from(self, data: Any) -> Tensor:
        raise UnimplementedError(
            f"a parallel tensor has {len(data)} values, not one; use the device's unpack"
        )

    def pack_components(self, tensors: Sequence[Tensor]) -> Tensor:
        if len(tensors) != len(self.components):
            raise InvalidArgumentError(
                f"pack takes one tensor for each of {self.components}, got {len(tensors)}"
            )
        if any(map(self.holds, tensors)):
            raise InvalidArgumentError("pack takes ordinary tensors, but one is parallel already")
        return self._joined([copy(x, name) for x, name in zip(tensors, self.components, strict=True)])

    def unpack_components(self, data: Any) -> Sequence[Tensor]:
        return data

    def component_count(self) -> int:
        return len(self.components)

    def make_variable(self, initial: Tensor, trainable: bool, name: str) -> Any:
        variables = []
        for component, value in zip(self.components, self.unwrap(initial), strict=True):
            with device(component):
                variables.append(Variable(value, trainable, name=name))
        return variables

    def summarize(self, data: Any) -> str:
        pairs = zip(self.components, data, strict=True)
        return "{" + ", ".join(f"{json.dumps(name)}: {value_text(x)}" for name, x in pairs) + "}"

    def execute(self, call: OpCall) -> Sequence[Tensor]:
        if not call.in_scope:
            raise InternalError(f"an op on parallel tensors must run inside the scope of {self.name}")
        for operand in call.operands():
            if not self.holds(operand):
                remedy = "make it inside the scope" if isinstance(operand, Variable) else "pack it first"
                raise InvalidArgumentError(f"{operand!r} is not on {self.name}; {remedy}")
        calls = [self._component(call, at) for at in range(len(self.components))]
        with self._lock:
            self._failures, self._cancellation = [], CancellationManager()
            if call.type == COLLECTIVE_REDUCE.name:
                calls = self._meeting(calls)
            # Components that draw from one stream of random numbers take turns, so that a seed fixes the result.
            results = self._run(calls, in_turn=find_op(call.type).access is Access.DRAW)
        return [self._joined(components) for components in zip(*results, strict=True)]

    def _component(self, call: OpCall, at: int) -> OpCall:
        return call.map(lambda operand: self.unwrap(operand)[at])

    def _meeting(self, calls: list[OpCall]) -> list[OpCall]:
        meeting = Rendezvous(len(calls), context().registry)
        self._cancellation.register_callback(self._cancellation.get_cancellation_token(), meeting.abort)
        return [
            dataclasses.replace(call, attrs={**call.attrs, "group": (meeting, at)})
            for at, call in enumerate(calls)
        ]

    def _run(self, calls: list[OpCall], in_turn: bool) -> list[list[Tensor]]:
        results = []
        try:
            with ExitStack() as running:  # Leaving an executor waits for it, so all are left together.
                try:
                    for name, executor, call in zip(self.components, self._executors, calls, strict=True):
                        running.enter_context(executor)
                        with device(name), self._cancellation:
                            results.append(call.run())
                        if in_turn:
                            executor.wait()
                except BaseException as error:
                    self._fail(error)
                    raise
        except OpError as error:
            raise next((e for e in self._failures if not isinstance(e, CancelledError)), error) from None
        finally:
            self._failures = []
            for executor in self._executors:
                executor.clear_error()
        return results

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, OpError):
            self._failures.append(copied(error))  # Without the traceback, which holds the tensors.
        self._cancellation.start_cancel()

    def _joined(self, components: Sequence[Tensor]) -> Tensor:
        if len({x.dtype for x in components}) > 1:
            raise InternalError(f"components must have one dtype, got {[x.dtype.name for x in components]}")
        return self.wrap(list(components), widest(*[TensorSpec.from_tensor(x) for x in components]))
