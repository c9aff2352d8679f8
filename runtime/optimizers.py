"""Optimizers, with Keras's arguments, defaults and formulas.

`apply_gradients` is one op. It changes every variable, every slot and `iterations`, or it fails and changes
nothing. A tensor that was read from a variable before the step keeps its value. A variable whose gradient is None
is left alone. `apply(gradients, variables)` is the same step.

`learning_rate` is a number, which can be changed by assigning to `optimizer.learning_rate`; a variable, which is
shared; or any function from the step, counted from 0, to a float. A rate that is negative or not finite fails the
step.

These are the slots for each variable:

- `SGD`: `momentum`, if it is used.
- `Adam`: `momentum`, `velocity`.
- `AdamW`: `momentum`, `velocity`.
- `RMSprop`: `velocity`; `momentum` and `average_gradient`, if they are used.
"""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import dtypes as dt
from . import schedules as schedules
from .core._dispatch import Op
from .core._tensor import Operand, Tensor
from .core.conversion import TensorLike, convert_to_tensor
from .core.locks import BUILDING
from .errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from .execution.context import context, device, executing_eagerly
from .ops import state
from .ops.elementwise.selection import clip_by_value
from .ops.norms import clip_by_global_norm, clip_by_norm
from .variables import Variable

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "schedules"]

_log = logging.getLogger("tapewatch")

Schedule: TypeAlias = Callable[[int], float]
"""Gives the learning rate for a step, counted from 0."""


class Optimizer:
    """Applies a step to every variable, every slot and `iterations` in one op: wholly or not at all.

    Every optimizer takes one of `clipnorm`, which limits each gradient's norm, `global_clipnorm`, which limits that
    of all together, and `clipvalue`, which limits each element.
    """

    clipnorm: float | None = None
    clipvalue: float | None = None
    global_clipnorm: float | None = None

    def __init__(
        self,
        op: Op,
        slots: tuple[str, ...],
        learning_rate: float | Variable | Schedule,
        weight_decay: float | None,
        *,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        limits = {"clipnorm": clipnorm, "clipvalue": clipvalue, "global_clipnorm": global_clipnorm}
        given = {key: limit for key, limit in limits.items() if limit is not None}
        if len(given) > 1 or not all(limit > 0 for limit in given.values()):
            raise InvalidArgumentError(
                f"an optimizer takes one limit for its gradients, above 0, got {given}"
            )
        for unknown in settings.keys() - op.definition.attrs.keys():
            raise TypeError(f"{type(self).__name__} has no argument {unknown!r}")
        self.clipnorm, self.clipvalue, self.global_clipnorm = limits.values()
        self.name = name or type(self).__name__.lower()
        self._op, self._slot_names = op, slots
        self._settings = {"weight_decay": _within("weight_decay", weight_decay or 0.0, math.inf), **settings}
        self._groups: dict[int, tuple[Variable, ...]] = {}
        self._unused_copies: dict[int, None] = {}
        """In a copy of an optimizer, the keys of the groups that it has not updated yet, in order."""
        self._warned = False
        self.iterations = Variable(np.int64(0), trainable=False, name="iterations")
        self._rate = learning_rate if callable(learning_rate) else _rate_variable(learning_rate)
        _mark_as_state([self.iterations, self._rate])

    @property
    def learning_rate(self) -> Any:
        """A variable or, with a schedule, the rate of the next step."""
        if isinstance(self._rate, Variable):
            return self._rate
        if not executing_eagerly():
            raise FailedPreconditionError(
                "a schedule is Python, so a trace cannot read its rate; read learning_rate outside tw.function"
            )
        return float(self._rate(int(self.iterations)))

    @learning_rate.setter
    def learning_rate(self, value: TensorLike) -> None:
        if not isinstance(self._rate, Variable):
            raise TypeError("this optimizer follows a schedule, so its learning rate cannot be set")
        self._rate.assign(value if isinstance(value, Operand) else _within("learning_rate", value, math.inf))

    @property
    def variables(self) -> list[Variable]:
        """The optimizer's own state: `iterations`, then the slots of each variable that it has met."""
        return [self.iterations, *(slot for _, *slots in self._groups.values() for slot in slots)]

    def build(self, variables: Iterable[Variable]) -> None:
        """Makes the slots for these variables, which the first step would otherwise do."""
        for variable in variables:
            if not isinstance(variable, Variable) or variable.dtype not in dt.FLOATS:
                raise InvalidArgumentError(
                    f"an optimizer takes (gradient, variable) pairs of float32 or float64, got {variable!r} "
                    "for a variable"
                )
            if id(variable) not in self._groups:
                BUILDING.run(functools.partial(self._add_group, variable))

    def _add_group(self, variable: Variable) -> None:
        if id(variable) in self._groups:  # Another thread was first.
            return
        slots = self._take_copied_slots(variable)
        if slots is None:
            zeros = np.zeros(variable.shape, variable.dtype.dtype)
            beside = any(each.name == variable.device for each in context().devices)
            with device(variable.device if beside else None):
                slots = [Variable(zeros, False, name=f"{variable.name}/{slot}") for slot in self._slot_names]
        self._groups[id(variable)] = (variable, *slots)
        _mark_as_state(slots)

    def _take_copied_slots(self, variable: Variable) -> list[Variable] | None:
        """An optimizer that was copied apart from its model holds copies of the variables, which nobody trains.

        The slots of such a copy go to the original, or to another copy of it.
        """
        for key in self._unused_copies:
            copied, *slots = self._groups[key]
            if copied._lineage == variable._lineage:
                del self._unused_copies[key], self._groups[key]
                return slots
        if self._unused_copies and self._slot_names and not self._warned:
            self._warned = True
            _log.warning(
                "A copied optimizer has state for other variables, but none for %r, whose slots start from zero. "
                "Copy the model with its optimizer, or use tw.train.Checkpoint.",
                variable.name,
            )
        return None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._groups = {id(group[0]): group for group in self._groups.values()}
        self._unused_copies, self._warned = dict.fromkeys(self._groups), False
        _mark_as_state([*self.variables, self._rate])

    def apply_gradients(self, grads_and_vars: Iterable[tuple[TensorLike, Variable]]) -> None:
        """Takes one step. A variable whose gradient is None is left as it is."""
        gradients, groups = [], []
        for gradient, variable in grads_and_vars:
            if gradient is not None:
                if id(variable) not in self._groups:
                    self.build([variable])
                if self._unused_copies:
                    self._unused_copies.pop(id(variable), None)
                gradients.append(convert_to_tensor(gradient, dtype_hint=variable.dtype))
                groups.append(self._groups[id(variable)])
        if not groups:
            raise ValueError("no variable has a gradient; was the loss computed inside the tape's block?")
        if len(set(map(id, groups))) < len(groups):
            raise InvalidArgumentError("a variable appears twice in one step; sum its gradients first")
        self._op(
            *self._clipped(gradients),
            groups=tuple(groups),
            iterations=self.iterations,
            learning_rate=self._rate,
            **self._settings,
        )

    def apply(self, grads: Iterable[TensorLike], trainable_variables: Iterable[Variable]) -> None:
        self.apply_gradients(zip(grads, trainable_variables, strict=True))

    def _clipped(self, gradients: list[Tensor]) -> Sequence[Any]:
        if self.clipnorm is not None:
            return [clip_by_norm(g, self.clipnorm) for g in gradients]
        if self.global_clipnorm is not None:
            return clip_by_global_norm(gradients, self.global_clipnorm)[0]
        if self.clipvalue is not None:
            return [clip_by_value(g, -self.clipvalue, self.clipvalue) for g in gradients]
        return gradients


class SGD(Optimizer):
    """Gradient descent. With momentum: `velocity = momentum * velocity - rate * g`, then `w += velocity`."""

    def __init__(
        self,
        learning_rate: float | Variable | Schedule = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float | None = None,
        **common: Any,
    ) -> None:
        if _within("momentum", momentum, 1):
            settings: dict[str, Any] = {"momentum": float(momentum), "nesterov": bool(nesterov)}
            super().__init__(
                state.APPLY_MOMENTUM, ("momentum",), learning_rate, weight_decay, **settings, **common
            )
        else:
            super().__init__(state.APPLY_DESCENT, (), learning_rate, weight_decay, **common)


class Adam(Optimizer):
    """Adam. `weight_decay` is decoupled from the gradient: each step first shrinks `w` by `rate * weight_decay`."""

    def __init__(
        self,
        learning_rate: float | Variable | Schedule = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        *,
        amsgrad: bool = False,
        weight_decay: float | None = None,
        **common: Any,
    ) -> None:
        if amsgrad:
            raise UnimplementedError("Adam has no amsgrad")
        super().__init__(
            state.APPLY_ADAM,
            ("momentum", "velocity"),
            learning_rate,
            weight_decay,
            beta_1=_within("beta_1", beta_1, 1),
            beta_2=_within("beta_2", beta_2, 1),
            epsilon=_within("epsilon", epsilon, math.inf),
            **common,
        )


class AdamW(Adam):
    """Adam with weight decay on by default."""

    def __init__(
        self,
        learning_rate: float | Variable | Schedule = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **common: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, weight_decay=weight_decay, **common)


class RMSprop(Optimizer):
    """Divides each gradient by the root of its moving mean square or, if `centered`, of its moving variance."""

    def __init__(
        self,
        learning_rate: float | Variable | Schedule = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        weight_decay: float | None = None,
        **common: Any,
    ) -> None:
        super().__init__(
            state.APPLY_RMS_PROP,
            ("velocity", *["momentum"] * bool(momentum), *["average_gradient"] * bool(centered)),
            learning_rate,
            weight_decay,
            rho=_within("rho", rho, 1),
            momentum=_within("momentum", momentum, 1),
            epsilon=_within("epsilon", epsilon, math.inf),
            centered=bool(centered),
            **common,
        )


def _mark_as_state(values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, Variable):
            value._is_optimizer_state = True


def _rate_variable(rate: float | Variable) -> Variable:
    """A variable, so that a change reaches functions that are already traced. The user's own is shared."""
    if not isinstance(rate, Variable):
        return Variable(np.float64(_within("learning_rate", rate, math.inf)), False, name="learning_rate")
    if rate.dtype not in dt.FLOATS or rate._dims != ():
        raise InvalidArgumentError(f"learning_rate must be one float, got a variable of {rate._spec}")
    return rate


def _within(name: str, value: float, limit: float) -> float:
    if not 0 <= float(value) < limit:
        raise InvalidArgumentError(f"{name} must be at least 0 and below {limit}, got {value}")
    return float(value)
