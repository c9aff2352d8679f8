"""A fused op's kernel for what its compiled code does not take: the kernels of its composed form, one by one."""

from typing import Any

import numpy as np

from ...core import scopes
from ...core._dispatch import Interceptor, Link, Op, Scope, current_scope
from ...core._tensor import Memory, Tensor, spec_of, wrap
from ...core.opdef import Array, Kernel
from ...core.registry import find_kernel, set_kernel

# The values on the way are scratch, which no device's account of tensors should show.
_SCRATCH = Memory("scratch", True)


class _Unmeasured(Interceptor):
    """Calls each op's kernel directly, so that only the fused op is counted, timed and open to faults."""

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        result = find_kernel(op.name, "CPU")(*[x._value() for x in inputs], **attrs)
        return tuple(map(_tensor, result)) if op.multiple else _tensor(result)


def _tensor(array: Array) -> Tensor:
    return wrap(np.asarray(array), _SCRATCH)


def run_composed(op: Op, *arrays: Array, **attrs: Any) -> Any:
    definition = op.definition
    assert definition._composed is not None
    definition._output_specs([spec_of(array) for array in arrays], attrs)
    scope = current_scope()
    # Its constants belong on the host, whatever device the caller is on.
    with scopes.using(scope.replace(link=Link(_Unmeasured(), None), device=scope.context.devices[0])):
        result = definition._composed(*map(_tensor, arrays), **attrs)
    return tuple([y._value() for y in result]) if op.multiple else result._value()


def set_fused_kernel(op: Op, compiled: Kernel) -> None:
    """`compiled` gives None for a dtype or for shapes that it does not take, which may also be wrong ones."""

    def kernel(*arrays: Array, **attrs: Any) -> Any:
        result = compiled(*arrays, **attrs)
        if result is None:
            attrs.pop("out", None)
            return run_composed(op, *arrays, **attrs)
        return result

    set_kernel(op, kernel)
