"""Layers for batches of images, of shape (batch, height, width, channels)."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import shapes
from ..core._tensor import Tensor
from ..errors import InvalidArgumentError
from ..initializers import Initializer
from ..ops.nn.convolution import conv2d, conv2d_transpose, depthwise_conv2d
from ..ops.nn.pooling import avg_pool2d, max_pool2d
from ..ops.sizes import size_of
from ..shapes import TensorSpec
from .convolution import Convolution, checked_padding, checked_pair
from .layers import Activation, channels, positive
from .module import Layer


class Conv2D(Convolution):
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
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, name)
        self.filters = positive(self, "filters", filters)
        self.groups = positive(self, "groups", groups)
        if self.filters % self.groups:
            raise InvalidArgumentError(f"Conv2D: {groups} groups cannot share {filters} filters evenly")
        self.kernel_size = checked_pair(self, "kernel_size", kernel_size)
        self.strides = checked_pair(self, "strides", strides)
        self.dilation_rate = checked_pair(self, "dilation_rate", dilation_rate)
        self.padding = checked_padding(self, padding)

    def build(self, spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, 4, "Conv2D: a batch of images")
        taken, rest = divmod(channels(self, spec), self.groups)
        if rest:
            raise InvalidArgumentError(
                f"Conv2D: {self.groups} groups cannot share the channels of shape {spec.dims} evenly"
            )
        self._add_weights((*self.kernel_size, taken, self.filters), self.filters, spec)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        y = conv2d(x, self.kernel, self.strides, self.padding.upper(), dilations=self.dilation_rate)
        return self._finish(y)


class DepthwiseConv2D(Convolution):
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
        super().__init__(activation, use_bias, depthwise_initializer, bias_initializer, name)
        self.depth_multiplier = positive(self, "depth_multiplier", depth_multiplier)
        self.kernel_size = checked_pair(self, "kernel_size", kernel_size)
        self.strides = checked_pair(self, "strides", strides)
        self.dilation_rate = checked_pair(self, "dilation_rate", dilation_rate)
        self.padding = checked_padding(self, padding)

    def build(self, spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, 4, "DepthwiseConv2D: a batch of images")
        taken, copies = channels(self, spec), self.depth_multiplier
        self._add_weights((*self.kernel_size, taken, copies), taken * copies, spec)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        y = depthwise_conv2d(x, self.kernel, self.strides, self.padding.upper(), dilations=self.dilation_rate)
        return self._finish(y)


class Conv2DTranspose(Convolution):
    """Enlarges images by its strides. The kernel has the shape (height, width, filters, channels).

    It also takes Conv2D's `activation`, `use_bias` and initializers.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        *,
        dilation_rate: int | Sequence[int] = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = positive(self, "filters", filters)
        self.kernel_size = checked_pair(self, "kernel_size", kernel_size)
        self.strides = checked_pair(self, "strides", strides)
        self.dilation_rate = checked_pair(self, "dilation_rate", dilation_rate)
        self.padding = checked_padding(self, padding)

    def build(self, spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, 4, "Conv2DTranspose: the input")
        self._add_weights((*self.kernel_size, self.filters, channels(self, spec)), self.filters, spec)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        shapes.with_rank(x._dims, 4, "Conv2DTranspose: the input")
        sizes = []
        for axis, taps, stride, gap in zip(
            (1, 2), self.kernel_size, self.strides, self.dilation_rate, strict=True
        ):
            overhang = 0 if self.padding == "same" else max((taps - 1) * gap + 1 - stride, 0)
            sizes.append(size_of(x, axis) * stride + overhang)
        shape = (size_of(x, 0), *sizes, self.filters)
        y = conv2d_transpose(
            x, self.kernel, shape, self.strides, self.padding.upper(), dilations=self.dilation_rate
        )
        return self._finish(y)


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
        self.pool_size = checked_pair(self, "pool_size", pool_size)
        self.strides = self.pool_size if strides is None else checked_pair(self, "strides", strides)
        self.padding = checked_padding(self, padding)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return type(self)._pool(x, self.pool_size, self.strides, self.padding.upper())


class MaxPool2D(_Pooling):
    """The largest value of each window. Windows do not overlap unless `strides` says so."""

    _pool = max_pool2d


class AveragePool2D(_Pooling):
    """The mean of each window. Windows do not overlap unless `strides` says so."""

    _pool = avg_pool2d
