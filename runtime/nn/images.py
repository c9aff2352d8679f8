"""Layers for batches of images, of shape (batch, height, width, channels)."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from .. import initializers, shapes
from ..core._tensor import Tensor
from ..errors import InvalidArgumentError
from ..initializers import Initializer
from ..ops.nn.activations import bias_add
from ..ops.nn.convolution import conv2d, depthwise_conv2d
from ..ops.nn.pooling import avg_pool2d, max_pool2d
from ..shapes import TensorSpec
from .layers import Activation, channels, find_activation, positive, weight
from .module import Layer


def _pair(layer: Layer, name: str, value: int | Sequence[int]) -> tuple[int, int]:
    numbers = list(value) if isinstance(value, Sequence) else [value, value]
    if len(numbers) != 2:
        raise InvalidArgumentError(f"{type(layer).__name__}: {name} must be one number or two, got {value!r}")
    return positive(layer, name, numbers[0]), positive(layer, name, numbers[1])


def _padding(layer: Layer, padding: str) -> str:
    if str(padding).lower() not in ("same", "valid"):
        raise InvalidArgumentError(
            f"{type(layer).__name__}: padding must be 'same' or 'valid', got {padding!r}"
        )
    return padding.lower()


class Conv2D(Layer):
    """`activation(conv2d(x, kernel) + bias)`, with `filters` channels.

    With `groups`, the input's channels and the filters are cut into as many groups, which do not see each other.
    """

    groups = 1  # For a layer that was pickled without it.

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        activation: str | Activation | None = None,
        use_bias: bool = True,
        dilation_rate: int | Sequence[int] = 1,
        kernel_initializer: str | Initializer = "glorot_uniform",
        bias_initializer: str | Initializer = "zeros",
        name: str | None = None,
        *,
        groups: int = 1,
    ) -> None:
        super().__init__(name)
        self.filters = positive(self, "filters", filters)
        self.groups = positive(self, "groups", groups)
        if self.filters % self.groups:
            raise InvalidArgumentError(f"Conv2D: {groups} groups cannot share {filters} filters evenly")
        self.kernel_size = _pair(self, "kernel_size", kernel_size)
        self.strides = _pair(self, "strides", strides)
        self.dilation_rate = _pair(self, "dilation_rate", dilation_rate)
        self.padding = _padding(self, padding)
        self.activation = find_activation(activation)
        self.use_bias = use_bias
        self._initializers = initializers.get(kernel_initializer), initializers.get(bias_initializer)

    def build(self, spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, 4, "Conv2D: a batch of images")
        for_kernel, for_bias = self._initializers
        taken, rest = divmod(channels(self, spec), self.groups)
        if rest:
            raise InvalidArgumentError(
                f"Conv2D: {self.groups} groups cannot share the channels of shape {spec.dims} evenly"
            )
        shape = (*self.kernel_size, taken, self.filters)
        self.kernel = weight("kernel", for_kernel, shape, spec.dtype)
        self.bias = weight("bias", for_bias, (self.filters,), spec.dtype) if self.use_bias else None

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        y = conv2d(x, self.kernel, self.strides, self.padding.upper(), dilations=self.dilation_rate)
        if self.bias is not None:
            y = bias_add(y, self.bias)
        return y if self.activation is None else self.activation(y)


class DepthwiseConv2D(Layer):
    """Convolves each channel by itself, and gives `depth_multiplier` channels for each."""

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        *,
        activation: str | Activation | None = None,
        use_bias: bool = True,
        dilation_rate: int | Sequence[int] = 1,
        depthwise_initializer: str | Initializer = "glorot_uniform",
        bias_initializer: str | Initializer = "zeros",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.depth_multiplier = positive(self, "depth_multiplier", depth_multiplier)
        self.kernel_size = _pair(self, "kernel_size", kernel_size)
        self.strides = _pair(self, "strides", strides)
        self.dilation_rate = _pair(self, "dilation_rate", dilation_rate)
        self.padding = _padding(self, padding)
        self.activation = find_activation(activation)
        self.use_bias = use_bias
        self._initializers = initializers.get(depthwise_initializer), initializers.get(bias_initializer)

    def build(self, spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, 4, "DepthwiseConv2D: a batch of images")
        for_kernel, for_bias = self._initializers
        taken, copies = channels(self, spec), self.depth_multiplier
        self.kernel = weight("kernel", for_kernel, (*self.kernel_size, taken, copies), spec.dtype)
        self.bias = weight("bias", for_bias, (taken * copies,), spec.dtype) if self.use_bias else None

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        y = depthwise_conv2d(x, self.kernel, self.strides, self.padding.upper(), dilations=self.dilation_rate)
        if self.bias is not None:
            y = bias_add(y, self.bias)
        return y if self.activation is None else self.activation(y)


class _Pooling(Layer):
    _pool: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.pool_size = _pair(self, "pool_size", pool_size)
        self.strides = self.pool_size if strides is None else _pair(self, "strides", strides)
        self.padding = _padding(self, padding)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return type(self)._pool(x, self.pool_size, self.strides, self.padding.upper())


class MaxPool2D(_Pooling):
    """The largest value of each window. Windows do not overlap unless `strides` says so."""

    _pool = max_pool2d


class AveragePool2D(_Pooling):
    """The mean of each window. Windows do not overlap unless `strides` says so."""

    _pool = avg_pool2d
