"""Finding what an object holds that a checkpoint can store, and naming it."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from ..core._dispatch import Op
from ..errors import FailedPreconditionError, InvalidArgumentError
from ..execution.context import Context
from ..execution.random_state import RandomState
from ..nest import MAX_MEMBER_DEPTH, NestingError
from ..nn import Module
from ..nn.members import members, unwrapped
from ..optimizers import Optimizer
from ..variables import Variable


class State:
    """Something other than a variable that a checkpoint holds, as JSON."""

    def saved(self) -> Any:
        raise NotImplementedError

    def restorer(self, saved: Any) -> Callable[[], None]:
        """Checks what was saved and changes nothing. What it returns makes the change, and cannot fail."""
        raise NotImplementedError


class _Random(State):
    def __init__(self, state: RandomState) -> None:
        self._state = state

    def saved(self) -> Any:
        seed, streams = self._state.snapshot()
        return {"seed": seed, "streams": list(streams.items())}

    def restorer(self, saved: Any) -> Callable[[], None]:
        snapshot = saved["seed"], dict(saved["streams"])
        trial = RandomState()
        trial.restore(snapshot)
        for op_seed in (None, *snapshot[1]):
            trial.stream(op_seed)  # Raises if the state is malformed.
        return lambda: self._state.restore(snapshot)


class _OptimizerKind(State):
    """An optimizer's update op is saved so that slots are never restored into another kind of optimizer."""

    def __init__(self, path: str, optimizer: Optimizer) -> None:
        self._path, self._op_name = path, optimizer._op.name

    def saved(self) -> Any:
        return self._op_name

    def restorer(self, saved: Any) -> Callable[[], None]:
        if saved != self._op_name:
            raise FailedPreconditionError(
                f"{self._path!r} was saved with {saved}, and now uses {self._op_name}"
            )
        return lambda: None


class Contents:
    """The variables and other state under some named objects, each once, by a path such as `model/layers/0/bias`."""

    def __init__(self, objects: Mapping[str, object]) -> None:
        self.variables: dict[str, Variable] = {}
        self.states: dict[str, State] = {}
        self._optimizers: dict[str, Optimizer] = {}
        self._seen: set[int] = set()
        for name, value in objects.items():
            self._visit(name, value, in_module=False, depth=0)

    def with_slots(self) -> dict[str, Variable]:
        """The variables, and the slots that the optimizers have for them."""
        found = dict(self.variables)
        for path, optimizer in self._optimizers.items():
            for name, variable in self.variables.items():
                if id(variable) in optimizer._groups:
                    slots = optimizer._groups[id(variable)][1:]
                    for key, slot in zip(_slot_paths(path, optimizer, name), slots, strict=True):
                        _add(found, key, slot)
        return found

    def check_optimizers(self) -> None:
        for path, optimizer in self._optimizers.items():
            held = any(id(variable) in optimizer._groups for variable in self.variables.values())
            if optimizer._slot_names and optimizer._groups and not held:
                raise without_model(path)

    def possible_slots(self) -> dict[str, tuple[Optimizer, Variable]]:
        """Every slot that an optimizer has or could make, with the variable that it is for."""
        return {
            key: (optimizer, variable)
            for path, optimizer in self._optimizers.items()
            for name, variable in self.variables.items()
            for key in _slot_paths(path, optimizer, name)
        }

    def _visit(self, path: str, value: object, in_module: bool, depth: int) -> None:
        """A value that cannot be saved is skipped in a module, where it is a setting, and refused elsewhere."""
        value = unwrapped(value)
        inner = members(value)
        if inner is None and not isinstance(value, Variable | State | Context | Optimizer):
            if in_module or value is None or inspect.isfunction(value) or isinstance(value, Op):
                return
            raise cannot_hold(path, value)
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if depth > MAX_MEMBER_DEPTH:
            raise NestingError.at(path, MAX_MEMBER_DEPTH)
        if isinstance(value, Variable):
            _add(self.variables, path or "root", value)
        elif isinstance(value, State | Context):
            _add(self.states, path, value if isinstance(value, State) else _Random(value._random))
        elif isinstance(value, Optimizer):
            self._optimizers[path] = value
            _add(self.states, path, _OptimizerKind(path, value))
            rate = value._rate if isinstance(value._rate, Variable) else None
            inner = [("iterations", value.iterations), ("learning_rate", rate)]
        in_module = in_module or isinstance(value, Module)
        for key, member in inner or ():
            self._visit(f"{path}/{key}" if path else str(key), member, in_module, depth + 1)


def cannot_hold(path: str, value: object) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"a checkpoint cannot hold {path}={reprlib.repr(value)}; it takes variables, modules, optimizers and "
        "tw.context(), also in lists, tuples, dicts and dataclasses"
    )


def without_model(path: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the slots of {path or 'the optimizer'} go with the variables that it trains, and this checkpoint "
        "holds none of them; add the model"
    )


def _slot_paths(path: str, optimizer: Optimizer, variable: str) -> list[str]:
    return [f"{path}/{slot}/{variable}".lstrip("/") for slot in optimizer._slot_names]


def _add(found: dict[str, Any], path: str, value: object) -> None:
    if found.setdefault(path, value) is not value:
        raise InvalidArgumentError(f"two things would be saved as {path!r}; rename a key or an attribute")
