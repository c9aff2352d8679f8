"""Gradients of branches and loops.

On the CPU these run under a tape of their own. A compiled function has none, so its backward pass computes the branch,
or each turn of the loop, again: from the variables as they then were, and with the same random numbers.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...graph.control_flow import IF, WHILE
from ...graph.node import Node
from . import lists
from .backward import Backward, Pull, recorded_node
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
                [side.pulls[0].graph for side in passes],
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
        return self._pull(side.pulls[0], weights, {}, saved)

    def _pull(self, pull: Pull, weights: Gradients, totals: Gradients, saved: Sequence[Value]) -> Gradients:
        given = [*(weights[at] for at in pull.targets), *(totals[at] for at in pull.running)]
        gradients = self._walk_region(pull.graph, [*given, *(saved[at] for at in pull.saved)])
        return dict(zip(pull.sources, gradients, strict=True))

    def _pull_loop(self, recording: Recording, turn: Backward, weights: Gradients) -> Gradients:
        cond, body, inputs = recording.node.attrs["cond"], turn.original, recording.inputs
        count = len(body.outputs)
        carried, start = turn.inputs[:count], [inputs[at] for at in turn.inputs[:count]]
        for_cond, for_body = (
            inputs[1 + count : 1 + len(cond.inputs)],
            [inputs[at] for at in turn.inputs[count:]],
        )
        # To keep copies of a list that the loop only fills would make it quadratic.
        filled = lists.only_written([cond, body], start)
        take, put = self._carried(cond, body)
        take_now, put_now = self._carried(*(pull.graph for pull in turn.pulls))

        def checkpoint(values: Sequence[Value]) -> Any:
            return {at: x for at, x in enumerate(values) if at not in filled}, take()

        def resume(kept: Any) -> list[Value]:
            """Gives the body's inputs. The condition runs too, since it may change state."""
            put(kept[1])
            values = [kept[0].get(at, x) for at, x in enumerate(start)]
            self._walk_region(cond, [*values, *for_cond])
            return [*values, *for_body]

        def advance(kept: Any) -> Any:
            with self._repeating(recording.before):
                return checkpoint(self._walk_region(body, resume(kept)))

        def step_back(pull: Pull, saved: Sequence[Value], _: Value, carry: Any) -> Any:
            """`later` has the gradients of the turn's results, and `totals` those of what all turns share."""
            later, totals, state = carry
            put_now(state)
            found = self._pull(pull, later, totals, saved)
            earlier = {at: found.get(carried[at], _zeros_like(g)) for at, g in later.items()}
            sums = {
                at: found[at] if at in pull.running else totals[at] + found[at]
                for at in totals.keys() & found
            }
            return earlier, {**totals, **sums}, take_now()

        def visit(done: Value, kept: Any, carry: Any) -> Any:
            with self._repeating(recording.before):
                saved = self._walk_region(turn.repeat, resume(kept), body)
            due = jnp.minimum(done, len(turn.pulls) - 1)
            for number, pull in enumerate(turn.pulls):
                # A loop of one turn or none updates the gradients in place, where a branch would copy them.
                turns = (due == number).astype(np.int32) if len(turn.pulls) > 1 else 1
                carry = lax.fori_loop(0, turns, partial(step_back, pull, saved), carry)
            return carry

        def no_total(at: int) -> Value:
            """In 64 bits, so that the error does not grow with the turns, unless a turn adds to only a part."""
            x = inputs[at]
            in_parts = at in turn.pulls[0].running or isinstance(x, lists.TensorList)
            return jnp.zeros(x.shape, x.dtype if in_parts else jnp.promote_types(x.dtype, np.float64))

        with self._repeating(recording.before):
            first = checkpoint(start)
        later = {at: weights.get(at, _zeros_like(start[at])) for pull in turn.pulls for at in pull.targets}
        totals = {at: no_total(at) for pull in turn.pulls for at in pull.sources if at not in carried}
        later, totals, state = in_reverse(recording.turns, first, advance, visit, (later, totals, take_now()))
        put_now(state)
        return {
            **{carried[at]: g for at, g in later.items()},
            **{at: x.astype(inputs[at].dtype) for at, x in totals.items()},
        }


def _zeros_like(x: Value) -> Value:
    return jnp.zeros(x.shape, x.dtype)
