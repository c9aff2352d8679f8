"""Plain functions in the form of layers, which is how Keras has them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from .. import nn
from ..core._tensor import Tensor
from ..core.hooks import HOOKS
from ..image import resize
from ..ops.elementwise.arithmetic import add, cast, multiply
from ..ops.extremes import reduce_max
from ..ops.joining import concat
from ..ops.reduction import reduce_mean
from ..ops.shaping import reshape
from ..ops.sizes import size_of
from . import activations
from .base import Layer


class _Function(Layer):
    def __init__(self, function: Callable[[Any], Tensor], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._function = function

    def call(self, inputs: Any) -> Tensor:
        return HOOKS.autograph(self._function)(inputs)


class Lambda(_Function):
    def __init__(self, function: Callable[[Any], Tensor], output_shape: Any = None, **kwargs: Any) -> None:
        super().__init__(function, **kwargs)


class Activation(_Function):
    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(activations.get(activation), **kwargs)


class ReLU(_Function):
    def __init__(self, max_value: float | None = None, negative_slope: float = 0.0, **kwargs: Any) -> None:
        super().__init__(
            functools.partial(activations.relu, negative_slope=negative_slope, max_value=max_value), **kwargs
        )


class LeakyReLU(ReLU):
    def __init__(self, negative_slope: float = 0.3, alpha: float | None = None, **kwargs: Any) -> None:
        super().__init__(None, negative_slope if alpha is None else alpha, **kwargs)


class ELU(_Function):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(nn.elu, **kwargs)


class Softmax(_Function):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(functools.partial(nn.softmax, axis=axis), **kwargs)


class Rescaling(_Function):
    def __init__(self, scale: float, offset: float = 0.0, **kwargs: Any) -> None:
        super().__init__(functools.partial(_rescale, scale, offset), **kwargs)


class Reshape(_Function):
    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(functools.partial(_reshape, tuple(target_shape)), **kwargs)


class UpSampling2D(_Function):
    def __init__(
        self, size: int | Sequence[int] = 2, *, interpolation: str = "nearest", **kwargs: Any
    ) -> None:
        factors = (size, size) if isinstance(size, int) else tuple(size)
        super().__init__(functools.partial(_enlarge, factors, interpolation), **kwargs)


class Concatenate(_Function):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(functools.partial(concat, axis=axis), **kwargs)


class Add(_Function):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(functools.partial(functools.reduce, add), **kwargs)


class Multiply(_Function):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(functools.partial(functools.reduce, multiply), **kwargs)


class _GlobalPooling(_Function):
    _reduce: Any
    _axes: tuple[int, ...]

    def __init__(self, *, keepdims: bool = False, **kwargs: Any) -> None:
        super().__init__(functools.partial(type(self)._reduce, axis=self._axes, keepdims=keepdims), **kwargs)


class GlobalAveragePooling1D(_GlobalPooling):
    _reduce, _axes = reduce_mean, (1,)


class GlobalAveragePooling2D(_GlobalPooling):
    _reduce, _axes = reduce_mean, (1, 2)


class GlobalMaxPooling1D(_GlobalPooling):
    _reduce, _axes = reduce_max, (1,)


class GlobalMaxPooling2D(_GlobalPooling):
    _reduce, _axes = reduce_max, (1, 2)


def _rescale(scale: float, offset: float, x: Tensor) -> Tensor:
    return (x if x.dtype.is_floating else cast(x, dt.float32)) * scale + offset


def _enlarge(factors: tuple[int, ...], method: str, x: Tensor) -> Tensor:
    return resize(x, [size_of(x, axis) * factor for axis, factor in enumerate(factors, 1)], method)


def _reshape(target: tuple[int, ...], x: Tensor) -> Tensor:
    """The size for -1 is worked out where it can be, so that a trace knows it."""
    if -1 in target and (count := x.shape[1:].num_elements()) is not None:
        target = tuple(count // -math.prod(target) if size == -1 else size for size in target)
    return reshape(x, (size_of(x, 0), *target))
