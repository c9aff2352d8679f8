from collections.abc import Callable, Sequence
from typing import Any

from ..dtypes import DType
from ._dispatch import Interceptor, Op
from ._tensor import Mark, Operand, Tensor

class Record:
    op: Op
    attrs: dict[str, Any]
    saved: tuple[Tensor, ...]
    lookup: Callable[[str], Any] | None
    needs: tuple[bool, ...]
    output_marks: tuple[Mark, ...]
    def __init__(
        self, op: Op, inputs: tuple[Operand, ...], outputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> None: ...
    @property
    def type(self) -> str: ...
    @property
    def inputs(self) -> tuple[Tensor, ...]: ...
    @property
    def outputs(self) -> tuple[Tensor, ...]: ...
    def get_attr(self, name: str) -> Any: ...
    def dtype(self, index: int = 0) -> DType: ...
    def shape(self, index: int = 0) -> Any: ...
    def output_shape(self, index: int = 0) -> Any: ...

class Recorder(Interceptor):
    paused: bool
    count: Callable[[int], None]
    variables: dict[Mark, Any]
    def __init__(self, keep_all: bool, watch_variables: bool) -> None: ...
    def clear(self) -> None: ...
    def release(self) -> None: ...
    def watch(self, operand: Operand) -> None: ...
    def backward(
        self,
        gradients: dict[Mark, Tensor],
        sources: list[Mark],
        release: bool,
        lookup: Callable[[str], Callable[..., Any]],
        hook: Callable[[str, Sequence[Any]], Sequence[Any]] | None,
        cursor: list[Record | None],
    ) -> None: ...
