"""First values for variables. An initializer is a function of a shape and a dtype.

Keras's classes can be given as an instance, as a class, or by a name such as `"HeNormal"` or `"random_normal"`.
With a `seed`, one gives the same values at every call. The type `Initializer` stands for any such function.

- `Zeros`, `Ones`, `Constant(value)`: Fixed. Also `tw.zeros_initializer`, `tw.ones_initializer` and
  `tw.constant_initializer`.
- `RandomUniform(minval, maxval)`, `RandomNormal(mean, stddev)`, `TruncatedNormal(mean, stddev)`: Independent of
  the shape. Also `tw.random_uniform_initializer` and `tw.random_normal_initializer`.
- `GlorotUniform`, `GlorotNormal`, `HeUniform`, `HeNormal`, `LecunUniform`, `LecunNormal`,
  `VarianceScaling(scale, mode, distribution)`: Scaled by the numbers of inputs and outputs.
- `Orthogonal(gain)`: Orthogonal rows or columns.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from . import dtypes as dt
from .core._tensor import Tensor
from .core.conversion import constant
from .core.registry import did_you_mean
from .errors import InvalidArgumentError
from .ops import random
from .ops.algebra.decompositions import qr
from .ops.algebra.matrices import diag_part
from .ops.creation import ones, zeros
from .ops.elementwise.components import sign
from .ops.shaping import reshape, transpose

Initializer: TypeAlias = Callable[[Sequence[int], dt.DType], Tensor]

_TRUNCATED_STDDEV = 0.87962566103423978  # Of a unit normal that is cut off at two.


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """The last two axes are inputs and outputs; any before them are a convolution's window."""
    if len(shape) < 2:
        return (max(math.prod(shape), 1),) * 2
    window = math.prod(shape[:-2])
    return max(window * shape[-2], 1), max(window * shape[-1], 1)


def _also_a_class(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Any]]:
    """In Keras these names stand for classes, so a call without a shape gives an initializer."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Any]:
        @functools.wraps(function)
        def either(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if args or "shape" in kwargs else globals()[name](**kwargs)

        return either

    return decorate


def _uniform(shape: Sequence[int], dtype: dt.DTypeLike, variance: float) -> Tensor:
    limit = math.sqrt(3 * variance)
    return random.uniform(shape, -limit, limit, dtype)


def _normal(shape: Sequence[int], dtype: dt.DTypeLike, variance: float) -> Tensor:
    return random.truncated_normal(shape, 0.0, math.sqrt(variance) / _TRUNCATED_STDDEV, dtype)


@_also_a_class("GlorotUniform")
def glorot_uniform(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    """Uniform, with variance 2 / (fan in + fan out)."""
    return _uniform(shape, dtype, 2 / sum(_fans(shape)))


@_also_a_class("GlorotNormal")
def glorot_normal(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    """Truncated normal, with variance 2 / (fan in + fan out)."""
    return _normal(shape, dtype, 2 / sum(_fans(shape)))


@_also_a_class("HeUniform")
def he_uniform(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    """Uniform, with variance 2 / fan in."""
    return _uniform(shape, dtype, 2 / _fans(shape)[0])


@_also_a_class("HeNormal")
def he_normal(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    """Truncated normal, with variance 2 / fan in."""
    return _normal(shape, dtype, 2 / _fans(shape)[0])


def uniform(shape: Sequence[int], dtype: dt.DTypeLike = dt.float32) -> Tensor:
    """Within 0.05 of zero, whatever the shape."""
    return random.uniform(shape, -0.05, 0.05, dtype)


class Constant:
    """A number, or values that broadcast to the shape."""

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int], dtype: dt.DTypeLike = None) -> Tensor:
        values = np.asarray(self.value, dt.as_dtype(dtype or dt.float32).dtype)
        fits = values.size == math.prod(shape)
        return constant(values.reshape(shape) if fits else np.broadcast_to(values, tuple(shape)))


class Zeros(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    def __init__(self) -> None:
        super().__init__(1)


class _Random:
    """With a `seed`, every call gives the same values, as in Keras. Without one, it follows `tw.random.set_seed`."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def __call__(self, shape: Sequence[int], dtype: dt.DTypeLike = None) -> Tensor:
        return self._make(tuple(shape), dt.as_dtype(dtype or dt.float32))

    def _make(self, shape: tuple[int, ...], dtype: dt.DType) -> Tensor:
        raise NotImplementedError

    def _draw(self, distribution: str, shape: tuple[int, ...], dtype: dt.DType) -> Tensor:
        """Uniform in [0, 1), or a unit normal that may be cut off at two."""
        if self.seed is None:
            return getattr(random, distribution)(shape, dtype=dtype)
        generator = np.random.default_rng(self.seed)
        if distribution == "uniform":
            return constant(generator.random(shape), dtype)
        values = generator.standard_normal(shape)
        while distribution == "truncated_normal" and (outside := np.abs(values) > 2).any():
            values = np.where(outside, generator.standard_normal(shape), values)
        return constant(values, dtype)


class RandomUniform(_Random):
    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def _make(self, shape: tuple[int, ...], dtype: dt.DType) -> Tensor:
        return self._draw("uniform", shape, dtype) * (self.maxval - self.minval) + self.minval


class RandomNormal(_Random):
    _DISTRIBUTION = "normal"

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def _make(self, shape: tuple[int, ...], dtype: dt.DType) -> Tensor:
        return self._draw(self._DISTRIBUTION, shape, dtype) * self.stddev + self.mean


class TruncatedNormal(RandomNormal):
    _DISTRIBUTION = "truncated_normal"


class VarianceScaling(_Random):
    """A variance of `scale` over the number of inputs, of outputs, or their mean."""

    _MODES = ("fan_in", "fan_out", "fan_avg")
    _DISTRIBUTIONS = ("truncated_normal", "normal", "untruncated_normal", "uniform")

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        if not scale > 0 or mode not in self._MODES or distribution not in self._DISTRIBUTIONS:
            raise InvalidArgumentError(
                f"VarianceScaling takes a scale above 0, one of {self._MODES} and one of {self._DISTRIBUTIONS}, "
                f"got {scale}, {mode!r} and {distribution!r}"
            )
        self.scale, self.mode, self.distribution = scale, mode, distribution

    def _make(self, shape: tuple[int, ...], dtype: dt.DType) -> Tensor:
        fans = _fans(shape)
        stddev = math.sqrt(self.scale / (*fans, sum(fans) / 2)[self._MODES.index(self.mode)])
        if self.distribution == "uniform":
            return (self._draw("uniform", shape, dtype) - 0.5) * (math.sqrt(12) * stddev)
        if self.distribution == "untruncated_normal":
            return self._draw("normal", shape, dtype) * stddev
        return self._draw("truncated_normal", shape, dtype) * (stddev / _TRUNCATED_STDDEV)


class _Preset(VarianceScaling):
    _SETTINGS: ClassVar[tuple[float, str, str]]

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(*self._SETTINGS, seed)


class GlorotUniform(_Preset):
    _SETTINGS = 1, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    _SETTINGS = 1, "fan_avg", "truncated_normal"


class HeUniform(_Preset):
    _SETTINGS = 2, "fan_in", "uniform"


class HeNormal(_Preset):
    _SETTINGS = 2, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    _SETTINGS = 1, "fan_in", "uniform"


class LecunNormal(_Preset):
    _SETTINGS = 1, "fan_in", "truncated_normal"


class Orthogonal(_Random):
    """Seen as a matrix whose columns are the last axis, the rows or the columns are orthogonal and `gain` long."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def _make(self, shape: tuple[int, ...], dtype: dt.DType) -> Tensor:
        if len(shape) < 2:
            raise InvalidArgumentError(f"Orthogonal needs a shape of rank 2 or more, got {shape}")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = qr(self._draw("normal", (max(rows, columns), min(rows, columns)), dtype))
        # Without the signs, some directions would be likelier than others.
        q = q * (sign(diag_part(r)) * self.gain)
        return reshape(transpose(q) if rows < columns else q, shape)


_CLASSES = (
    Constant, GlorotNormal, GlorotUniform, HeNormal, HeUniform, LecunNormal, LecunUniform, Ones, Orthogonal,
    RandomNormal, RandomUniform, TruncatedNormal, VarianceScaling, Zeros,
)  # fmt: skip
_BY_NAME: dict[str, Initializer] = {
    name: kind()
    for kind in _CLASSES
    for name in (kind.__name__, re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__).lower())
}
_BY_NAME |= {
    f.__name__: f for f in (glorot_uniform, glorot_normal, he_uniform, he_normal, uniform, zeros, ones)
}


def get(identifier: str | Initializer) -> Initializer:
    """The initializer of that name or class, such as "he_normal" or "HeNormal", or the function as it is."""
    if callable(identifier):
        return identifier() if isinstance(identifier, type) else identifier
    if identifier not in _BY_NAME:
        raise InvalidArgumentError(
            f"there is no initializer {identifier!r}.{did_you_mean(identifier, filter(str.islower, _BY_NAME))}"
        )
    return _BY_NAME[identifier]


__all__ = [
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Initializer", "LecunNormal",
    "LecunUniform", "Ones", "Orthogonal", "RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling",
    "Zeros", "get", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "ones", "uniform", "zeros",
]  # fmt: skip
