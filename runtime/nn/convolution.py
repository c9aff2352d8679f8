"""What the convolutional layers share, and the one for sequences."""

from collections.abc import Sequence
from typing import Any

from .. import initializers, shapes
from ..core._tensor import Tensor
from ..errors import InvalidArgumentError
from ..initializers import Initializer
from ..ops.nn.activations import bias_add
from ..ops.nn.convolution import conv1d
from ..shapes import TensorSpec
from .layers import Activation, channels, find_activation, positive, weight
from .module import Layer


def checked_pair(layer: Layer, name: str, value: int | Sequence[int]) -> tuple[int, int]:
    numbers = list(value) if isinstance(value, Sequence) else [value, value]
    if len(numbers) != 2:
        raise InvalidArgumentError(f"{type(layer).__name__}: {name} must be one number or two, got {value!r}")
    return positive(layer, name, numbers[0]), positive(layer, name, numbers[1])


def checked_padding(layer: Layer, padding: str) -> str:
    if str(padding).lower() not in ("same", "valid"):
        raise InvalidArgumentError(
            f"{type(layer).__name__}: padding must be 'same' or 'valid', got {padding!r}"
        )
    return padding.lower()


class Convolution(Layer):
    """Holds a kernel and a bias, and applies the bias and the activation."""

    def __init__(
        self,
        activation: str | Activation | None = None,
        use_bias: bool = True,
        kernel_initializer: str | Initializer = "glorot_uniform",
        bias_initializer: str | Initializer = "zeros",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.activation, self.use_bias = find_activation(activation), use_bias
        self._initializers = initializers.get(kernel_initializer), initializers.get(bias_initializer)

    def _add_weights(self, kernel_shape: Sequence[int], outputs: int, spec: TensorSpec) -> None:
        for_kernel, for_bias = self._initializers
        self.kernel = weight("kernel", for_kernel, kernel_shape, spec.dtype)
        self.bias = weight("bias", for_bias, (outputs,), spec.dtype) if self.use_bias else None

    def _finish(self, y: Tensor) -> Tensor:
        y = y if self.bias is None else bias_add(y, self.bias)
        return y if self.activation is None else self.activation(y)


class Conv1D(Convolution):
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
        super().__init__(**kwargs)
        self.filters = positive(self, "filters", filters)
        self.kernel_size, self.strides = self._one("kernel_size", kernel_size), self._one("strides", strides)
        self.dilation_rate = self._one("dilation_rate", dilation_rate)
        self.groups = positive(self, "groups", groups)
        self.padding = "causal" if str(padding).lower() == "causal" else checked_padding(self, padding)

    def _one(self, name: str, value: int | Sequence[int]) -> tuple[int]:
        return (positive(self, name, value[0] if isinstance(value, Sequence) and len(value) == 1 else value),)

    def build(self, spec: TensorSpec) -> None:
        shapes.with_rank(spec.dims, 3, "Conv1D: the input")
        taken, rest = divmod(channels(self, spec), self.groups)
        if rest or self.filters % self.groups:
            raise InvalidArgumentError(
                f"Conv1D: {self.groups} groups cannot share {spec.shape[-1]} channels and {self.filters} filters evenly"
            )
        self._add_weights((*self.kernel_size, taken, self.filters), self.filters, spec)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        past = (self.kernel_size[0] - 1) * self.dilation_rate[0]
        padding = ((0, 0), (past, 0), (0, 0)) if self.padding == "causal" else self.padding.upper()
        return self._finish(conv1d(x, self.kernel, self.strides, padding, dilations=self.dilation_rate))
