from contextvars import ContextVar
from typing import Any, NoReturn, Self

from ..execution.cancellation import CancellationManager
from ..execution.context import Context
from ..execution.device import Device
from ..execution.executor import Executor
from ..graph.tracer import Tracer
from ._layers import LayerPath
from ._tape import Record
from ._tensor import Tensor
from .attributes import Access
from .opdef import OpDef
from .scopes import Block
from .sites import Site

SCOPE: ContextVar[Scope]

class Op:
    definition: OpDef
    name: str
    multiple: bool
    state: str | None
    """The name of the attribute that holds the op's variables or random state."""
    access: Access | None
    reads_variable: bool
    writes_variables: bool
    broadcasts: bool
    differentiable: bool
    structural: bool
    def __init__(self, definition: OpDef) -> None: ...
    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any: ...
    def variable(self, attrs: dict[str, Any]) -> Any: ...

class Entry:
    def execute(self, scope: Scope, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Any: ...
    def reject(self, error: Exception) -> NoReturn:
        """Counts an attempt that failed before its kernel, and raises."""

class InterceptorBlock:
    _already_entered: str
    _link: Link | None
    def _begin(self) -> Interceptor: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exc_info: object) -> None: ...

class Interceptor(InterceptorBlock):
    only_looks: bool
    """Whether it neither differentiates nor rewrites, so that it may be shown an optimized graph."""
    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any: ...

class Link:
    interceptor: Interceptor | None
    below: Link | None
    def __init__(self, interceptor: Interceptor, below: Link | None) -> None: ...

class Cursor:
    record: Record | None
    site: Site | None
    layer: LayerPath | None

class Scope:
    context: Context
    device: Device
    pinned: bool
    """Whether the program asked for the device. If not, an op may follow its inputs elsewhere."""
    training: bool
    """The `training` of the enclosing layer's call, for a layer that is called without one."""
    executor: Executor | None
    cancellation: tuple[CancellationManager, ...]
    tracer: Tracer | None
    cursor: Cursor | None
    layer: LayerPath
    link: Link | None
    """The innermost interceptor."""
    blocks: tuple[tuple[Block, dict[str, Any]], ...]
    """The open blocks, outermost first, each with the values that it replaced."""
    def __init__(self, context: Context, device: Device) -> None: ...
    def position(self) -> LayerPath: ...
    def with_link(self, link: Link | None) -> Scope: ...
    def with_cursor(self, cursor: Cursor) -> Scope: ...
    def replace(self, **changes: Any) -> Scope: ...
    def entry(self, op: Op) -> Entry: ...

def set_default_scope(scope: Scope) -> None: ...
def current_scope() -> Scope: ...
def proceed(
    scope: Scope, link: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
) -> Any: ...
