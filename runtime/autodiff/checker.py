"""Checks derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import nest
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, constant, convert_to_tensor
from ..core.opdef import Array
from .forward import ForwardAccumulator
from .tape import GradientTape

Flat = Callable[..., list[Tensor]]

_MODES = ("reverse", "forward")
_DIRECTIONS = 2


class GradientCheckError(AssertionError):
    """A derivative disagrees with finite differences."""


def numerical_gradient(f: Callable[..., Any], inputs: Sequence[TensorLike], index: int = 0) -> Tensor:
    """The gradient of `sum(f(*inputs))` by one real input, from central differences with a step of |x| / 10,000."""
    tensors = [convert_to_tensor(x) for x in inputs]
    index = range(len(tensors))[index]
    x = np.array(tensors[index])
    if x.dtype.kind != "f":
        raise ValueError(f"input {index} must be of a floating-point dtype, got {x.dtype}")

    def total(at: tuple[int, ...], value: Any) -> float:
        moved = x.copy()
        moved[at] = value
        y = f(*tensors[:index], constant(moved), *tensors[index + 1 :])
        return float(np.sum(np.array(y), dtype=np.float64))

    gradient = np.empty_like(x)
    for at in np.ndindex(x.shape):
        step = x.dtype.type(1e-4 * (abs(x[at]) or 1))
        high, low = x[at] + step, x[at] - step
        gradient[at] = (total(at, high) - total(at, low)) / float(high - low)
    return constant(gradient)


def check_gradients(
    f: Callable[..., Any],
    inputs: Sequence[TensorLike],
    order: int = 1,
    modes: Sequence[str] = _MODES,
    tolerance: float | None = None,
    seed: int = 0,
) -> None:
    """Raises GradientCheckError unless the derivatives of `f(*inputs)`, up to `order`, match finite differences.

    Each floating-point or complex input is moved along seeded random directions. Higher orders are checked in
    every combination of `modes`. The tolerance, relative and absolute, is 1e-5 in double precision and 1e-2 in
    single, which is rarely enough beyond the first order. Keep the inputs away from kinks.
    """
    # Copies, so that each input moves alone even if it is given twice, or `f` also closes over it.
    tensors = [constant(x) for x in inputs]
    if order < 1 or not modes or not set(modes) <= set(_MODES):
        raise ValueError(f"needs an order of 1 or more and modes among {_MODES}, got {order} and {modes}")
    if not _differentiable(tensors):
        raise ValueError("no input is floating-point or complex, so there is nothing to check")

    def flat(*xs: Tensor) -> list[Tensor]:
        return _differentiable([convert_to_tensor(y) for y in nest.flatten(f(*xs))])

    _Checker(modes, tolerance, seed).check(flat, tensors, order, "")


class _Checker:
    def __init__(self, modes: Sequence[str], tolerance: float | None, seed: int) -> None:
        self._modes, self._tolerance = modes, tolerance
        self._random = np.random.default_rng(seed)

    def check(self, f: Flat, xs: list[Tensor], order: int, within: str) -> None:
        ys = f(*xs)
        if not ys:
            raise ValueError("no output is floating-point or complex, so there is nothing to check")
        for index, x in enumerate(xs):
            for _ in range(_DIRECTIONS if x.dtype in dt.DIFFERENTIABLE else 0):
                self._check_direction(f, xs, ys, index, within)
        if order > 1:
            for mode in self._modes:
                # The weights or directions become inputs, so that the rules are differentiated by them too.
                extra = [self._like(t) for t in (ys if mode == "reverse" else _differentiable(xs))]
                self.check(
                    _derivative(mode, f, len(xs)),
                    [*xs, *extra],
                    order - 1,
                    f" of the {mode} derivative{within}",
                )

    def _check_direction(self, f: Flat, xs: list[Tensor], ys: list[Tensor], index: int, within: str) -> None:
        x, direction, weights = xs[index], self._like(xs[index]), [self._like(y) for y in ys]
        precise = all(t.dtype.real_dtype is dt.float64 for t in (x, *ys))
        step, tolerance = (1e-6, 1e-5) if precise else (3e-3, 1e-2)
        tolerance = tolerance if self._tolerance is None else self._tolerance

        def partial(value: Tensor) -> list[Tensor]:
            return f(*xs[:index], value, *xs[index + 1 :])

        high, low = (
            _dot(weights, partial(constant(np.array(x) + s * np.array(direction)))) for s in (step, -step)
        )
        expected = (high - low) / (2 * step)
        for mode in self._modes:
            if mode == "reverse":
                actual = _dot([direction], _derivative(mode, partial, 1)(x, *weights))
            else:
                actual = _dot(weights, _derivative(mode, partial, 1)(x, direction))
            if not abs(actual - expected) <= tolerance * (1 + abs(expected)):
                raise GradientCheckError(
                    f"the {mode} derivative{within} by input {index}, along a random direction, is {actual:.8g}, "
                    f"but finite differences give {expected:.8g}"
                )

    def _like(self, tensor: Tensor) -> Tensor:
        values: Any = self._random.standard_normal(tuple(tensor.shape))
        if tensor.dtype.is_complex:
            values = values + 1j * self._random.standard_normal(tuple(tensor.shape))
        return constant(np.asarray(values), tensor.dtype)


def _derivative(mode: str, f: Flat, count: int) -> Flat:
    """A function of `f`'s `count` inputs followed by output weights (reverse) or input directions (forward)."""

    def reverse(*values: Tensor) -> list[Tensor]:
        sources = _differentiable(values[:count])
        with GradientTape() as tape:
            tape.watch(sources)
            ys = f(*values[:count])
        return list(tape.gradient(ys, sources, list(values[count:]), "zero"))

    def forward(*values: Tensor) -> list[Tensor]:
        with ForwardAccumulator(_differentiable(values[:count]), list(values[count:])) as accumulator:
            ys = f(*values[:count])
        return list(accumulator.jvp(ys, "zero"))

    return reverse if mode == "reverse" else forward


def _differentiable(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.dtype in dt.DIFFERENTIABLE]


def _dot(left: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    def wide(tensor: Tensor) -> Array:
        return np.array(tensor, np.complex128)

    return float(sum(np.vdot(wide(a), wide(b)).real for a, b in zip(left, right, strict=True)))
