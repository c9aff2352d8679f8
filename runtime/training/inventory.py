"""What a Trainer knows of its model's variables, and whether that still holds."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, cast

from ..core._tensor import Tensor
from ..errors import InvalidArgumentError, OperatorNotAllowedInGraphError
from ..graph.tracer import trace
from ..nn import Layer, Module, Sequential
from ..nn.members import live_contents, members_of
from ..nn.module import apply
from ..optimizers import Optimizer
from ..variables import Variable

_is_trainable = attrgetter("trainable")


class Inventory:
    _contents: list[Iterable[object]] | None = None

    def __init__(self, model: Module) -> None:
        if not (isinstance(model, Module) and callable(model)):
            raise InvalidArgumentError(
                f"a Trainer takes a layer, or a tw.Module that can be called, got {model!r:.60}"
            )
        self.model: Module = model
        self.weights: list[Variable] = []
        self.layer_state: list[Variable] = []
        self._parts: list[object] = []  # Kept alive, so that no other object gets an id that the outline has.
        self._outline: list[tuple[int, bool]] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._outline = [(id(part), flag) for part, (_, flag) in zip(self._parts, self._outline, strict=True)]

    def logits(self, x: Tensor, training: bool) -> Tensor:
        return apply(cast(Layer, self.model), x, training)

    def is_stale(self, optimizer: Optimizer) -> bool:
        """Whether anything has been added, replaced, frozen or thawed since `take`."""
        if self._contents is not None and self._glance(optimizer) == self._last_glance:
            return False
        stale = self._outline != _outline(self._survey(optimizer))
        if not stale:
            self._watch(optimizer)
        return stale

    def _glance(self, optimizer: Optimizer) -> list[object]:
        """Whatever would make the inventory stale changes this. It takes no Python loop, as it runs at every step."""
        members = chain.from_iterable(self._contents or ())
        return [id(optimizer), *map(id, members), *map(_is_trainable, self._variables)]

    def _watch(self, optimizer: Optimizer) -> None:
        self._contents = live_contents(self.model)
        self._variables = [*self.weights, *self.layer_state]
        self._last_glance = self._glance(optimizer)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_contents": None}

    def take(self, x: Tensor, optimizer: Optimizer) -> None:
        """Builds what is not yet built, on this input, with the optimizer's slots, and lists the variables."""
        if not isinstance(self.model, Layer) or self._has_unbuilt_layers():
            self.logits(x, training=False)
        if self._has_unbuilt_layers():  # Those that only training uses. A trace moves no statistics.
            with suppress(OperatorNotAllowedInGraphError):  # Then the first step builds them.
                trace("build", lambda x: self.logits(x, training=True), [x._spec], given=[x])
        self.weights, self.layer_state = self.model.trainable_variables, self.model.non_trainable_variables
        optimizer.build(self.weights)
        self._parts = self._survey(optimizer)
        self._outline = _outline(self._parts)
        self._watch(optimizer)

    def _survey(self, optimizer: Optimizer) -> list[object]:
        parts = members_of(self.model).values()
        # A sequence may also hold plain functions, and a layer twice.
        return [
            optimizer,
            *parts,
            *(x for part in parts if isinstance(part, Sequential) for x in part.layers),
        ]

    def _has_unbuilt_layers(self) -> bool:
        return any(isinstance(part, Layer) and not part.built for part in members_of(self.model).values())


def _outline(parts: Iterable[object]) -> list[tuple[int, bool]]:
    return [(id(part), getattr(part, "trainable", True)) for part in parts]
