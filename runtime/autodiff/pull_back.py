"""The reverse derivative of a function, for rules that are easier to get from other ops than to write."""

from collections.abc import Callable, Sequence

from ..core._tensor import Tensor
from ..core.hooks import HOOKS
from .tape import GradientTape


def pull_back(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], gradients: Sequence[Tensor]
) -> list[Tensor]:
    sources = [HOOKS.identity(x) for x in inputs]  # One tensor may be several of the inputs.
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = list(function(*sources))
    return tape.gradient(outputs, sources, list(gradients))


HOOKS.pull_back = pull_back
