"""How each layer of a PyTorch model is learning: its gradients, its weights, their change and its dead units."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ... import catalogue
from ...registry import CollectionRegistry
from .device import DeviceQueue, local_part
from .flops import nodes_of
from .gradients import GradientInspector, OptimizerState, norms_of, overflow_and_scale
from .layer_names import NO_LAYER, Labels, LayerNames

_WATCHED_WEIGHTS = 4096
"""How many of a parameter's elements are compared across an update. A whole copy would raise the peak of memory."""
_LOOK_BACK = 32
"""Nodes that are searched for the layer that feeds a ReLU."""


class UpdateSample:
    """One update of one optimizer. Its figures stay on the device until all can be copied together."""

    def __init__(self, optimizer: Any) -> None:
        self.parameters = [
            parameter
            for group in optimizer.param_groups
            for parameter in group["params"]
            if parameter.requires_grad and not torch.nn.parameter.is_lazy(parameter)
        ]
        weights = self._weights()
        self.weight_norms = norms_of(weights)
        self.sizes = [weight.numel() for weight in weights]
        self.before = list(map(_some_of, weights))
        self.gradient_norms: dict[int, Any] | None = None
        """By the id of each parameter that has a gradient."""

    def _weights(self) -> list[Any]:
        return [local_part(parameter.detach()) for parameter in self.parameters]

    def changes(self) -> list[Any]:
        return [_some_of(now).sub_(before) for now, before in zip(self._weights(), self.before, strict=True)]


class LayerHealth:
    """Samples an optimizer's first update, and then one in `every`."""

    def __init__(
        self,
        names: LayerNames,
        gradients: GradientInspector,
        queue: DeviceQueue,
        every: int,
        registry: CollectionRegistry,
    ) -> None:
        self._names, self._gradients, self._queue, self._every = names, gradients, queue, every
        self._gradient_norm = catalogue.LAYER_GRADIENT_NORM.on(registry)
        self._weight_norm = catalogue.LAYER_WEIGHT_NORM.on(registry)
        self._update_ratio = catalogue.LAYER_UPDATE_RATIO.on(registry)
        self._dead_units = catalogue.LAYER_DEAD_UNITS.on(registry)
        self.sample: UpdateSample | None = None
        self._dead: dict[int, Any] = {}
        """The share of dead units after a layer, by the id of one of its parameters."""

    def update_began(self, optimizer: Any, state: OptimizerState, has_closure: bool) -> None:
        state.next_layer_sample = state.updates + self._every
        if not self._names.find_model(optimizer):
            return
        with torch.no_grad():
            sample = UpdateSample(optimizer)
            if not has_closure:
                sample.gradient_norms = self._gradients.norms_before_clipping(sample.parameters)
        self.sample = sample

    def update_ended(self, optimizer: Any, state: OptimizerState) -> None:
        sample, self.sample = self.sample, None
        if sample is None:
            return
        with torch.no_grad():
            if (gradients := sample.gradient_norms) is None:
                gradients = self._gradients.norms_before_clipping(sample.parameters)
            columns = sample.weight_norms, norms_of(sample.before), norms_of(sample.changes())
        labels, layers, values = self._names.survey(), [], []
        for index, parameter in enumerate(sample.parameters):
            if (key := id(parameter)) in gradients:
                share = sample.sizes[index] / max(sample.before[index].numel(), 1)
                layers.append((labels.get(key, NO_LAYER), math.sqrt(share)))
                values += [gradients[key], *(column[index] for column in columns), self._dead.pop(key, -1.0)]
        self._queue.read([*overflow_and_scale(optimizer), *values], partial(self._record, state, layers))

    def _record(
        self, state: OptimizerState, layers: list[tuple[Labels, float]], numbers: list[float]
    ) -> None:
        overflow, scale, *rest = numbers
        if overflow:  # A fused optimizer has skipped the update.
            state.next_layer_sample = 0
            return
        rows: dict[Labels, list[tuple[float, ...]]] = defaultdict(list)
        for index, (labels, factor) in enumerate(layers):
            gradient, weight, before, change, dead = rest[5 * index : 5 * index + 5]
            rows[labels].append((gradient / scale, weight, factor * before, factor * change))
            if dead >= 0:
                self._dead_units.get_cell(*labels).set(dead)
        for labels, parameters in rows.items():
            gradient, weight, before, change = (math.hypot(*each) for each in zip(*parameters, strict=True))
            self._gradient_norm.get_cell(*labels).set(gradient)
            self._weight_norm.get_cell(*labels).set(weight)
            if before:  # The ratio means nothing for weights that start at zero.
                self._update_ratio.get_cell(*labels).set(change / before)

    def find_dead_units(self, roots: Sequence[Any]) -> None:
        """A ReLU keeps its output for the backward pass, so no hook is needed to see it."""
        self._dead = {}
        for node in nodes_of(roots):
            # To unpack what a hook has packed would compute a checkpointed block again.
            if type(node).__name__ != "ReluBackward0" or node._raw_saved_result.unpack_hook is not None:
                continue
            kept, source = node._raw_saved_result.data, _source_of(node)
            if kept is None or source is None:  # An earlier backward pass may have freed it.
                continue
            output = local_part(kept.detach())
            if not output.is_nested and output.ndim > 1 and output.numel():
                parameter, has_channels = source
                unit = 1 if has_channels else output.ndim - 1
                largest = output.amax([axis for axis in range(output.ndim) if axis != unit])
                self._dead[id(parameter)] = (largest == 0).float().mean()


def _source_of(relu: Any) -> tuple[Any, bool] | None:
    """The nearest parameter before a ReLU, and whether its layer's units are channels and not the last axis."""
    waiting = deque([relu])
    for _ in range(_LOOK_BACK):
        if not waiting:
            break
        node = waiting.popleft()
        for earlier, _ in node.next_functions:
            leaf = earlier
            # A layer may transpose its weight, and autocast casts it.
            while type(leaf).__name__ in ("TBackward0", "ToCopyBackward0"):
                leaf = leaf.next_functions[0][0]
            if isinstance(parameter := getattr(leaf, "variable", None), torch.nn.Parameter):
                name = type(node).__name__
                return parameter, any(kind in name for kind in ("Convolution", "BatchNorm", "GroupNorm"))
            if earlier is not None:
                waiting.append(earlier)
    return None


def _some_of(weight: Any) -> Any:
    """The stride is odd, so that it does not stay in one column of a matrix whose width is a power of two."""
    some = weight.reshape(-1)[:: weight.numel() // _WATCHED_WEIGHTS | 1]
    return some.to(torch.promote_types(weight.dtype, torch.float32), copy=True)
