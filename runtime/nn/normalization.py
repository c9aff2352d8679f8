"""Layers that bring activations to a mean of 0 and a variance of 1, then scale and shift them."""

from typing import Any

from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..errors import InvalidArgumentError
from ..ops.creation import ones, zeros
from ..ops.nn.fused_normalization import BATCH_NORM, LAYER_NORM, RMS_NORM
from ..ops.nn.normalization import batch_normalization
from ..shapes import TensorSpec, same_size
from .layers import channels, weight
from .module import Layer


class _Normalization(Layer):
    def __init__(self, epsilon: float, center: bool, scale: bool, name: str | None) -> None:
        super().__init__(name)
        if not epsilon >= 0:
            raise InvalidArgumentError(f"{type(self).__name__}: epsilon must be at least 0, got {epsilon}")
        self.epsilon, self.center, self.scale = float(epsilon), center, scale

    def build(self, spec: TensorSpec) -> None:
        self._channels = channels(self, spec)
        self.gamma = weight("gamma", "ones", (self._channels,), spec.dtype) if self.scale else None
        self.beta = weight("beta", "zeros", (self._channels,), spec.dtype) if self.center else None

    def _check_channels(self, x: Tensor) -> None:
        """Broadcasting would let a single channel through."""
        if x._dims == () or not same_size(x.shape[-1], self._channels):
            raise InvalidArgumentError(
                f"{type(self).__name__} was built for {self._channels} channels, got an input of shape {x.shape}"
            )

    def _normalize(self, op: Op, x: Tensor) -> Any:
        scale = ones((self._channels,), x.dtype) if self.gamma is None else self.gamma
        offset = zeros((self._channels,), x.dtype) if self.beta is None else self.beta
        call: Any = op.definition._composed if x.dtype.is_complex else op
        return call(x, scale, offset, epsilon=self.epsilon)


class LayerNorm(_Normalization):
    """Normalizes over the last axis, so that each example stands alone."""

    def __init__(
        self, *, epsilon: float = 1e-3, center: bool = True, scale: bool = True, name: str | None = None
    ) -> None:
        super().__init__(epsilon, center, scale, name)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        self._check_channels(x)
        return self._normalize(LAYER_NORM, x)


class RMSNorm(Layer):
    """Divides by the root of the mean square over the last axis, and multiplies by `scale`."""

    def __init__(self, *, epsilon: float = 1e-6, name: str | None = None) -> None:
        super().__init__(name)
        if not epsilon >= 0:
            raise InvalidArgumentError(f"RMSNorm: epsilon must be at least 0, got {epsilon}")
        self.epsilon = float(epsilon)

    def build(self, spec: TensorSpec) -> None:
        self.scale = weight("scale", "ones", (channels(self, spec),), spec.dtype)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return RMS_NORM(x, self.scale, epsilon=self.epsilon)


class BatchNorm(_Normalization):
    """Normalizes each channel of the last axis: by the batch's statistics in training, else by their moving means.

    It assigns its moving statistics during a call with `training=True`. They have therefore moved even if the
    rest of that step fails.
    """

    def __init__(
        self,
        *,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon, center, scale, name)
        if not 0 <= momentum <= 1:
            raise InvalidArgumentError(f"BatchNorm: momentum must be from 0 to 1, got {momentum}")
        self.momentum = float(momentum)

    def build(self, spec: TensorSpec) -> None:
        super().build(spec)
        self.moving_mean = weight("moving_mean", "zeros", (self._channels,), spec.dtype, trainable=False)
        self.moving_variance = weight(
            "moving_variance", "ones", (self._channels,), spec.dtype, trainable=False
        )

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        self._check_channels(x)
        moving = self.moving_mean, self.moving_variance
        if not (training and self.trainable):
            return batch_normalization(x, *moving, self.beta, self.gamma, self.epsilon)
        if x._dims is None or len(x._dims) < 2 or 0 in x._dims:
            raise InvalidArgumentError(
                f"BatchNorm needs a batch of known rank that is not empty, got {x._spec}"
            )
        y, *batch = self._normalize(BATCH_NORM, x)
        updated = [
            old * self.momentum + new * (1 - self.momentum) for old, new in zip(moving, batch, strict=True)
        ]
        # Last, so that a failure above changes nothing.
        for variable, value in zip(moving, updated, strict=True):
            variable.assign(value)
        return y
