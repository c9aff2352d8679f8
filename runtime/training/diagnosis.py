"""Runs a step again under the numerics watch, and leaves no mark of having done so."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from ...monitoring import CollectionRegistry, catalogue
from ..debugging import NumericsError, NumericsWatch
from ..errors import OpError
from ..execution.context import Context, context
from ..variables import Variable


class StateSnapshot:
    """What a step can change before it fails. Taking one copies no tensor."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self._context = context()
        self._values = [(variable, variable._kept()) for variable in variables]
        self._random = self._context._random.snapshot()
        self.faults = self._context._faults.snapshot()

    def restore_variables(self) -> None:
        for variable, value in self._values:
            variable._put(value)

    def restore(self) -> None:
        self.restore_variables()
        self._context._random.restore(self._random)


def diagnose(
    run: Callable[[], object], before: StateSnapshot, variables: Iterable[Variable], step: int, symptom: str
) -> NumericsError:
    """`run` repeats the step that began at `before`. It is measured into a registry that is then dropped."""
    real, scratch = (
        context(),
        Context(CollectionRegistry(), cpus=sum(not d.is_custom for d in context().devices)),
    )
    catalogue.NUMERICS_REPLAYS.on(real.registry).get_cell().increase_by(1)
    scratch._random = real._random  # A traced function draws from the state that it was traced with.
    for fault in before.faults:
        scratch._faults.add(fault)
    after = StateSnapshot(variables)  # Should the replay come out finite, it would update the weights.
    before.restore()
    watch = NumericsWatch(raise_error=True, step=step, registry=real.registry)
    try:
        with scratch, watch, suppress(OpError):
            run()
    finally:
        after.restore()
    if watch.origin is not None:
        cause = f"It began where {watch.origin}"
    elif watch.first_seen is not None:
        cause = f"No op made it, so it came in with the data or the weights. It first showed where {watch.first_seen}"
    else:
        cause = f"A replay of step {step} stayed finite, so the model depends on something that changes between runs"
    return NumericsError(f"{symptom}. {cause}", watch.origin)
