"""Visits the states of a loop from the last to the first, in a fixed amount of memory.

XLA must know the size of every buffer, and a loop's number of turns is known only once it has run. So a few states are
kept, and the others are computed again from the nearest one before them. They are spaced by Griewank's binomial
rule, with which `s` spare slots reverse C(s + r, s) turns while no turn runs more than `r` times.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .rules.table import Value

_FEWEST_SLOTS, _MOST_SLOTS, _BUDGET_BYTES = 8, 64, 32 << 20
_MOST_RUNS = 64


def in_reverse(
    turns: Value, first: Any, advance: Callable[[Any], Any], visit: Callable[..., Any], carry: Any
) -> Any:
    """Does `carry = visit(visits so far, state, carry)` with the state before each turn.

    `advance` gives a state's successor.
    """
    first = jax.tree.map(jnp.asarray, first)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(first))
    slots = min(max(_BUDGET_BYTES // max(size, 1), _FEWEST_SLOTS), _MOST_SLOTS)
    reach = np.array([[math.comb(s + r, s) for r in range(1, _MOST_RUNS)] for s in range(slots)], np.float32)

    def approach(target: Value, top: Value, stack: Any) -> tuple[Value, Any]:
        """Pushes a state that is nearer the target. The last slot is for the target itself."""
        turn, state = _slot(stack, top)
        gap, spare = target - turn, slots - 2 - top
        runs = 1 + (jnp.asarray(reach)[spare] <= gap).sum()
        stride = -(-gap * runs // (spare + runs))
        state = lax.fori_loop(np.int64(0), stride, lambda _, state: advance(state), state)
        return top + 1, _with_slot(stack, top + 1, (turn + stride, state))

    def retreat(done: Value, held: Any) -> Any:
        (top, stack, carry), target = held, turns - 1 - done
        top, stack = lax.while_loop(
            lambda at: _slot(at[1], at[0])[0] < target, lambda at: approach(target, *at), (top, stack)
        )
        return top - 1, stack, visit(done, _slot(stack, top)[1], carry)

    stack = jax.tree.map(lambda x: jnp.broadcast_to(x, (slots, *x.shape)), (np.int64(0), first))
    return lax.fori_loop(np.int64(0), turns, retreat, (np.int64(0), stack, carry))[2]


def _slot(stack: Any, at: Value) -> Any:
    return jax.tree.map(lambda xs: lax.dynamic_index_in_dim(xs, at, keepdims=False), stack)


def _with_slot(stack: Any, at: Value, item: Any) -> Any:
    return jax.tree.map(lambda xs, x: lax.dynamic_update_index_in_dim(xs, x, at, 0), stack, item)
