from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core._dispatch import Op, Scope
from ..core._tensor import Tensor
from .schedule import Schedule

class Plan:
    def __init__(self, schedule: Schedule, expansions: Mapping[Op, Callable[..., Any]]) -> None: ...
    def run(self, scope: Scope, inputs: Sequence[Tensor]) -> list[Tensor]: ...
