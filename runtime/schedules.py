"""Learning-rate schedules, with Keras's arguments and formulas. Each is a function of the step, counted from 0."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise

from .errors import InvalidArgumentError

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]


class LearningRateSchedule:
    """A base for schedules, though any function of the step will do. It runs in Python, even for a traced step."""

    def __call__(self, step: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step)")


def _check(schedule: object, numbers: Mapping[str, float | None]) -> None:
    for name, value in numbers.items():
        divides = name == "decay_steps"
        if value is not None and (not 0 <= value < math.inf or (divides and not value)):
            raise InvalidArgumentError(
                f"{type(schedule).__name__}: {name} must be finite and {'above' if divides else 'at least'} 0, "
                f"got {value}"
            )


@dataclass(frozen=True)
class ExponentialDecay(LearningRateSchedule):
    """Multiplies the rate by `decay_rate` over every `decay_steps`: smoothly or, with `staircase`, at their end."""

    initial_learning_rate: float
    decay_steps: int
    decay_rate: float
    staircase: bool = False

    def __post_init__(self) -> None:
        _check(self, vars(self))

    def __call__(self, step: int) -> float:
        periods = int(step) / self.decay_steps
        return self.initial_learning_rate * math.pow(
            self.decay_rate, periods // 1 if self.staircase else periods
        )


@dataclass(frozen=True)
class CosineDecay(LearningRateSchedule):
    """Falls along half a cosine over `decay_steps`, to `alpha` times the rate that it fell from.

    With a `warmup_target` it first rises to that in a straight line over `warmup_steps`.
    """

    initial_learning_rate: float
    decay_steps: int
    alpha: float = 0.0
    _: KW_ONLY
    warmup_target: float | None = None
    warmup_steps: int = 0

    def __post_init__(self) -> None:
        _check(self, vars(self))
        if self.warmup_steps and self.warmup_target is None:
            raise InvalidArgumentError(f"CosineDecay: warmup_steps={self.warmup_steps} needs a warmup_target")

    def __call__(self, step: int) -> float:
        start, step = self.initial_learning_rate, int(step)
        peak = start if self.warmup_target is None else self.warmup_target
        if step < self.warmup_steps:
            return start + (peak - start) * step / self.warmup_steps
        done = min((step - self.warmup_steps) / self.decay_steps, 1)
        return peak * (self.alpha + (1 - self.alpha) * (1 + math.cos(math.pi * done)) / 2)


@dataclass(frozen=True)
class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value from then on."""

    boundaries: Sequence[int]
    values: Sequence[float]

    def __post_init__(self) -> None:
        # As tuples they cannot change later, and the schedule can be an op's attribute.
        object.__setattr__(self, "boundaries", tuple(self.boundaries))
        object.__setattr__(self, "values", tuple(self.values))
        if len(self.values) != len(self.boundaries) + 1 or any(a > b for a, b in pairwise(self.boundaries)):
            raise InvalidArgumentError(
                "PiecewiseConstantDecay: needs boundaries in order, and one value more than boundaries, "
                f"got {self.boundaries} and {self.values}"
            )
        _check(self, {f"values[{at}]": value for at, value in enumerate(self.values)})

    def __call__(self, step: int) -> float:
        return float(self.values[bisect.bisect_left(self.boundaries, int(step))])


@dataclass(frozen=True)
class PolynomialDecay(LearningRateSchedule):
    """Falls to `end_learning_rate` over `decay_steps`. With `cycle`, the span then grows by as many again."""

    initial_learning_rate: float
    decay_steps: int
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False

    def __post_init__(self) -> None:
        _check(self, vars(self))

    def __call__(self, step: int) -> float:
        span = self.decay_steps * (max(math.ceil(int(step) / self.decay_steps), 1) if self.cycle else 1)
        left = math.pow(max(1 - int(step) / span, 0), self.power)
        return self.end_learning_rate + (self.initial_learning_rate - self.end_learning_rate) * left
