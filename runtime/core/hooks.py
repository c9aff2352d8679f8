"""Every call that a lower layer of the runtime makes to a higher one.

Imports point down, so the higher layer assigns its function to `HOOKS` when it is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ..shapes import Dims
    from ._dispatch import Op, Scope
    from ._tape import Record
    from ._tensor import Operand, Tensor

    SliceGradients: TypeAlias = list[tuple[Record, dict[str, Any], Tensor]]
    Unary: TypeAlias = Callable[[Any], Tensor]
    Binary: TypeAlias = Callable[[Any, Any], Tensor]


class Hooks:
    # From ops/operators.py: what Python's operators and built-in functions do to tensors and variables.
    add: Binary
    subtract: Binary
    multiply: Binary
    divide: Binary
    floordiv: Binary
    mod: Binary
    power: Binary
    matmul: Binary
    less: Binary
    less_equal: Binary
    greater: Binary
    greater_equal: Binary
    equal: Binary
    not_equal: Binary
    logical_and: Binary
    logical_or: Binary
    logical_xor: Binary
    getitem: Binary
    negative: Unary
    absolute: Unary
    logical_not: Unary
    length: Callable[[Operand], int]
    reference: Callable[[Operand], object]
    represent: Callable[[Tensor], str]

    # From ops/operators.py too: the ops that conversion, the tape and the op families need.
    read_variable: Op
    identity: Unary
    stack: Unary
    reshape: Binary
    broadcast_to: Binary
    add_slices: Callable[[SliceGradients, Tensor | None, bool], Tensor]
    nest_slices: Callable[[Record, SliceGradients], SliceGradients | None]
    cast: Binary
    conj: Unary
    ensure_shape: Binary
    static_shape: Callable[[Tensor], Dims | Tensor]
    sum_to_shape: Op
    zeros: Binary

    # From core/conversion.py and core/registry.py, which import the compiled modules that call these.
    bind: Callable[[Scope, Op, tuple[Any, ...], dict[str, Any]], tuple[tuple[Tensor, ...], dict[str, Any]]]
    constant: Unary
    convert: Callable[..., Tensor]
    find_op: Callable[[str], Op]

    # From autodiff/composition.py: the reverse rule of any op that has a composed form.
    composed_vjp: Callable[..., Any]

    # From autodiff/composition.py: `pull_back(function, inputs, output_gradients)` gives the inputs' gradients.
    pull_back: Callable[..., list[Tensor]]

    # From graph/functional.py: `tw.scan`, for a recurrent layer whose number of steps is not known.
    scan: Callable[..., Any]

    # From variables.py: the `assign` of a tensor that is a slice of a variable.
    slice_assigner: Callable[[Tensor], Callable[..., Any]]

    # From nn/members.py: each module and variable under a module, by path.
    members_of: Callable[[Any], Mapping[str, Any]]

    # From graph/autograph: what to call, while tracing, in place of a function of the user's.
    autograph: Callable[[Any], Any]

    # From backends/cpu/backend.py: what a context makes its devices with.
    cpu_backend: Callable[[], Any]

    # From backends/xla/__init__.py: the backend of a device such as GPU:0, and a graph as a StableHLO module.
    xla_backend: Callable[[Any], Any]
    to_stablehlo: Callable[[Any], str]

    # From execution/placement.py: runs an op whose operands are not all arrays on the scope's device.
    route: Callable[[Scope, Op, tuple[Tensor, ...], dict[str, Any]], Any]


HOOKS = Hooks()
