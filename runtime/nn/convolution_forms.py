"""Convolution over sequences, and transposed convolution over images."""

from collections.abc import Sequence
from typing import Any

from .. import initializers, shapes
from ..core._tensor import Tensor
from ..errors import InvalidArgumentError
from ..initializers import Initializer
from ..ops.nn.activations import bias_add
from ..ops.nn.convolution_forms import conv1d, conv2d_transpose
from ..ops.sizes import size_of
from ..shapes import TensorSpec
from .images import _padding, _pair
from .layers import Activation, channels, find_activation, positive, weight
from .module import Layer


class _Convolution(Layer):
    def __init__(
        self,
        filters: int,
        activation: str | Activation | None = None,
        use_bias: bool = True,
        kernel_initializer: str | Initializer = "glorot_uniform",
        bias_initializer: str | Initializer = "zeros",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.filters = positive(self, "filters", filters)
        self.activation, self.use_bias = find_activation(activation), use_bias
        self._initializers = initializers.get(kernel_initializer), initializers.get(bias_initializer)

    def _add_weights(self, shape: Sequence[int], spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, len(shape), f"{type(self).__name__}: the input")
        for_kernel, for_bias = self._initializers
        self.kernel = weight("kernel", for_kernel, shape, spec.dtype)
        self.bias = weight("bias", for_bias, (self.filters,), spec.dtype) if self.use_bias else None

    def _finish(self, y: Tensor) -> Tensor:
        y = y if self.bias is None else bias_add(y, self.bias)
        return y if self.activation is None else self.activation(y)


class Conv1D(_Convolution):
    """For inputs of shape (batch, steps, channels). With `padding="causal"`, no output depends on a later step.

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
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, **kwargs)
        self.kernel_size, self.strides = self._one("kernel_size", kernel_size), self._one("strides", strides)
        self.dilation_rate, self.groups = (
            self._one("dilation_rate", dilation_rate),
            positive(self, "groups", groups),
        )
        self.padding = "causal" if str(padding).lower() == "causal" else _padding(self, padding)

    def _one(self, name: str, value: int | Sequence[int]) -> tuple[int]:
        return (positive(self, name, value[0] if isinstance(value, Sequence) and len(value) == 1 else value),)

    def build(self, spec: TensorSpec) -> None:
        taken, rest = divmod(channels(self, spec), self.groups)
        if rest or self.filters % self.groups:
            raise InvalidArgumentError(
                f"Conv1D: {self.groups} groups cannot share {spec.shape[-1]} channels and {self.filters} filters evenly"
            )
        self._add_weights((*self.kernel_size, taken, self.filters), spec)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        past = (self.kernel_size[0] - 1) * self.dilation_rate[0]
        padding = ((0, 0), (past, 0), (0, 0)) if self.padding == "causal" else self.padding.upper()
        return self._finish(conv1d(x, self.kernel, self.strides, padding, dilations=self.dilation_rate))


class Conv2DTranspose(_Convolution):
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
        super().__init__(filters, **kwargs)
        self.kernel_size, self.strides = (
            _pair(self, "kernel_size", kernel_size),
            _pair(self, "strides", strides),
        )
        self.dilation_rate, self.padding = (
            _pair(self, "dilation_rate", dilation_rate),
            _padding(self, padding),
        )

    def build(self, spec: TensorSpec) -> None:
        self._add_weights((*self.kernel_size, self.filters, channels(self, spec)), spec)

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
