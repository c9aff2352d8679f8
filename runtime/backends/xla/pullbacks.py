"""Gradients of branches and loops.

On the CPU these run under a tape of their own. A compiled function has none, so its backward pass computes the branch,
or each turn of the loop, again: from the variables as they then were, and with the same random numbers.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from ...graph.control_flow import IF, WHILE
from ...graph.node import Node
from . import lists
from .backward import Backward, recorded_node
from .control_flow import ControlFlow, State
from .reversal import in_reverse
from .rules.table import Value

Gradients = dict[int, Value]
"""By their position among a node's inputs, or among its outputs."""


@dataclass(frozen=True)
class Recording:
    """What stands for the tape, as the last output of a Recorded node."""

    node: Node
    inputs: Sequence[Value]
    before: State
    turns: Value


class Pullbacks(ControlFlow):
    @abstractmethod
    def _node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """Lowers one node, and gives its outputs."""

    def _record(self, recorded: Node, inputs: list[Value]) -> list[Value]:
        node, before = recorded_node(recorded), self._state()
        own = inputs[: len(node.inputs)]
        outputs, turns = self._loop(*own, **node.attrs) if node.op is WHILE else (self._node(node, own), None)
        return [*outputs, Recording(node, inputs, before, turns)]

    def _pull_back(self, pullback: Node, inputs: list[Value]) -> list[Value]:
        recording, passes = inputs[-1], self.manifest.backward[pullback]
        weights = dict(zip(pullback.attrs["targets"], inputs[len(recording.inputs) : -1], strict=True))

        def asked_for(found: Gradients) -> list[Value]:
            return [found.get(at, _zeros_like(recording.inputs[at])) for at in pullback.attrs["sources"]]

        if recording.node.op is IF:
            gradients = self._either(
                recording.inputs[0],
                [side.pull for side in passes],
                lambda at: asked_for(self._pull_branch(recording, passes[at], weights)),
            )
        elif recording.node.op is WHILE:
            gradients = asked_for(self._pull_loop(recording, passes[0], weights))
        else:
            gradients = asked_for(lists.pull_back(recording.node, recording.inputs, weights[0]))
        return [*gradients, None]

    @contextmanager
    def _repeating(self, state: State) -> Iterator[None]:
        """A block that starts from an earlier state, and whose effects and counts are dropped."""
        now, was_repeating = self._state(), self._is_repeating
        self._restore(state)
        self._is_repeating = True
        try:
            yield
        finally:
            self._restore(now)
            self._is_repeating = was_repeating

    def _pull_branch(self, recording: Recording, side: Backward, weights: Gradients) -> Gradients:
        with self._repeating(recording.before):
            saved = self._walk_region(
                side.repeat, [recording.inputs[at] for at in side.inputs], side.original
            )
        gradients = self._walk_region(side.pull, [*weights.values(), *saved])
        return dict(zip(side.sources, gradients, strict=True))

    def _pull_loop(self, recording: Recording, turn: Backward, weights: Gradients) -> Gradients:
        cond, body = recording.node.attrs["cond"], turn.original
        count, (_, *inputs) = len(body.outputs), recording.inputs
        for_cond, for_body = inputs[count : len(cond.inputs)], [inputs[at - 1] for at in turn.inputs[count:]]
        # To keep copies of a list that the loop only fills would make it quadratic.
        filled = lists.only_written(body, inputs[:count])
        take, put = self._carried(cond, body)
        take_now, put_now = self._carried(turn.pull)

        def checkpoint(values: Sequence[Value]) -> Any:
            return {at: x for at, x in enumerate(values) if at not in filled}, take()

        def resume(kept: Any) -> list[Value]:
            """Gives the body's inputs. The condition runs too, since it may change state."""
            put(kept[1])
            values = [kept[0].get(at, inputs[at]) for at in range(count)]
            self._walk_region(cond, [*values, *for_cond])
            return [*values, *for_body]

        def advance(kept: Any) -> Any:
            with self._repeating(recording.before):
                return checkpoint(self._walk_region(body, resume(kept)))

        def visit(kept: Any, carry: Any) -> Any:
            later, totals, state = carry
            put_now(state)
            with self._repeating(recording.before):
                saved = self._walk_region(turn.repeat, resume(kept), body)
            given = [*(later[at + 1] for at in turn.targets), *(totals[at] for at in turn.running), *saved]
            found = dict(zip(turn.sources, self._walk_region(turn.pull, given), strict=True))
            return (
                {at: found.get(at, _zeros_like(g)) for at, g in later.items()},
                {at: found[at] if at in turn.running else x + found[at] for at, x in totals.items()},
                take_now(),
            )

        def no_total(at: int) -> Value:
            """In 64 bits, so that the error does not grow with the turns, unless a turn adds to only a part."""
            x = recording.inputs[at]
            in_parts = at in turn.running or isinstance(x, lists.TensorList)
            return jnp.zeros(x.shape, x.dtype if in_parts else _widest(x.dtype))

        with self._repeating(recording.before):
            first = checkpoint(inputs[:count])
        later = {at + 1: weights.get(at, _zeros_like(inputs[at])) for at in turn.targets}
        totals = {at: no_total(at) for at in turn.sources if at > count}
        later, totals, state = in_reverse(recording.turns, first, advance, visit, (later, totals, take_now()))
        put_now(state)
        return {**later, **{at: x.astype(recording.inputs[at].dtype) for at, x in totals.items()}}


def _zeros_like(x: Value) -> Value:
    return jnp.zeros(x.shape, x.dtype)


def _widest(dtype: Any) -> Any:
    return np.complex128 if jnp.issubdtype(dtype, jnp.complexfloating) else np.float64
