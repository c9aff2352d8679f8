from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from numpy.typing import NDArray

from ...monitoring import CounterCell, SamplerCell
from ._tensor import Memory, Tensor
from .opdef import OpDef

SCOPE: ContextVar[Scope]

class Op:
    definition: OpDef
    name: str
    multiple: bool
    reads_variable: bool
    broadcasts: bool
    differentiable: bool
    structural: bool
    def __init__(self, definition: OpDef) -> None: ...
    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any: ...

class Entry:
    kernel: Callable[..., Any]
    arm: Callable[[dict[str, Any]], Callable[..., Any]] | None
    memory: Memory
    def __init__(
        self,
        kernel: Callable[..., Any],
        arm: Callable[[dict[str, Any]], Callable[..., Any]] | None,
        memory: Memory,
        executions: CounterCell,
        duration: SamplerCell,
        fail: Callable[[Exception, Any, Any], NoReturn],
    ) -> None: ...
    def run(
        self, kernel: Callable[..., Any], arrays: tuple[NDArray[Any], ...], attrs: dict[str, Any]
    ) -> Any: ...
    def reject(self, error: Exception) -> NoReturn: ...

class Interceptor:
    only_looks: bool
    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any: ...

class Link:
    interceptor: Interceptor
    below: Link | None
    active: bool
    def __init__(self, interceptor: Interceptor, below: Link | None) -> None: ...

class Scope:
    # The context, device and the rest belong to layers above this module.
    context: Any
    device: Any
    pinned: bool
    executor: Any
    cancellation: Any
    tracer: Any
    backward: Any
    link: Link | None
    outer: Scope | None
    def __init__(self, context: Any, device: Any, link: Link | None = None) -> None: ...
    def with_link(self, link: Link | None) -> Scope: ...
    def with_backward(self, cursor: list[Any]) -> Scope: ...
    def replace(self, **changes: Any) -> Scope: ...
    def entry(self, op: Op) -> Entry: ...

def set_default_scope(scope: Scope) -> None: ...
def current_scope() -> Scope: ...
def proceed(
    scope: Scope, link: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
) -> Any: ...
def execute(scope: Scope, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Any: ...
def first_variable(attrs: Any) -> Any: ...
