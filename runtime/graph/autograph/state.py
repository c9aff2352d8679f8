"""The Python variables that a traced branch or loop assigns, as outputs of its node."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import nest
from ...core._dispatch import current_scope
from ...core._tensor import Operand, Tensor
from ...core.conversion import convert_to_tensor, convert_together
from ...errors import ArgumentValueError
from ...ops.creation import zeros
from ..control_flow import add_if, while_loop
from ..graph import Graph
from ..tensor_array import TensorArray, arrays, edges
from ..tracer import Tracer
from .source import OPERATORS

DID_RETURN, RESULT = f"{OPERATORS}did_return", f"{OPERATORS}result"
_NUMBERS = (int, float, complex)
_TENSOR_LIKE = (Operand, np.ndarray, np.number, np.bool_, *_NUMBERS)


@dataclass(frozen=True)
class Undefined:
    """The value of a variable that has not been assigned."""

    name: str


class State(NamedTuple):
    get: Callable[[], Sequence[Any]]
    set: Callable[[Sequence[Any]], None]
    names: Sequence[str]


def _shown(name: str) -> str:
    return "the function's result" if name == RESULT else f"`{name}`"


def _described(value: Any) -> str:
    return reprlib.repr(nest.map_structure(lambda x: x._spec if isinstance(x, Operand) else x, value))


def _blank(value: Any) -> Any:
    """A value of the same kind, for a path on which the variable is not used."""

    def blank(leaf: Any) -> Any:
        if isinstance(leaf, TensorArray):
            return TensorArray(leaf.dtype, 0, leaf.dynamic_size)
        if isinstance(leaf, Operand):
            return zeros([size or 0 for size in leaf._dims or ()], leaf.dtype)
        return leaf

    return nest.map_structure(blank, value)


def _layout(value: Any) -> list[str]:
    """Lists and tuples may stand for each other."""
    return nest.leaf_paths(value, "")


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (str, Undefined, *_NUMBERS)) and a == b)


def choose(
    pred: Tensor,
    branches: Sequence[Callable[[], Sequence[Any]]],
    names: Sequence[str],
    may_lack: Callable[[Any, Sequence[Any]], bool] = lambda value, values: False,
) -> list[Any]:
    """Traces two branches, which give a value for each name. What both give alike stays a Python value.

    `may_lack(value, values)` says whether one of a branch's values only marks that the branch has none.
    """
    outer = current_scope().tracer
    assert outer is not None
    tracers, results = [Tracer(Graph("true_fn")), Tracer(Graph("false_fn"))], []
    for tracer, branch in zip(tracers, branches, strict=True):
        with tracer.active():
            results.append(list(branch()))
        outer.variables_made += tracer.variables_made
    for tracer, own, other in zip(tracers, results, reversed(results), strict=True):
        with tracer.active():
            own[:] = [_blank(b) if may_lack(a, own) else a for a, b in zip(own, other, strict=True)]

    pairs = [_differing_leaves(*each) for each in zip(names, *results, strict=True)]
    leaves = [[pair[side] for each in pairs for pair in each.values()] for side in (0, 1)]
    for tracer, own in zip(tracers, leaves, strict=True):
        with tracer.active():
            tracer.set_outputs([convert_to_tensor(x) for x in edges(own)])
    yes, no = tracers
    outputs = add_if(pred, *yes.captures, *no.captures, then_branch=yes.graph, else_branch=no.graph)
    merged = iter(arrays(outputs, *leaves))
    return [
        nest.rebuild(a, (next(merged) if at in changed else x for at, x in enumerate(nest.flatten(a))))
        if changed
        else a
        for a, changed in zip(results[0], pairs, strict=True)
    ]


def _differing_leaves(name: str, yes: Any, no: Any) -> dict[int, Sequence[Any]]:
    """By position, each pair of leaves that the node has to choose between."""
    if _is_same(yes, no):
        return {}
    if isinstance(yes, Undefined) or isinstance(no, Undefined):
        raise ArgumentValueError(
            f"{_shown(name)} is used after an `if` on a tensor, so it must be assigned before it or in both branches"
        )
    pairs: dict[int, Sequence[Any]] = {}
    fits = _layout(yes) == _layout(no)
    for at, (a, b) in enumerate(zip(nest.flatten(yes), nest.flatten(no), strict=False)):
        if fits and not _is_same(a, b):
            if isinstance(a, _TENSOR_LIKE) and isinstance(b, _TENSOR_LIKE):
                a, b = _in_one_dtype(a, b)
            else:
                fits = isinstance(a, TensorArray) and isinstance(b, TensorArray)
            fits = fits and a.dtype is b.dtype
            pairs[at] = a, b
    if not fits:
        raise ArgumentValueError(
            f"the branches of an `if` on a tensor must give {_shown(name)} tensors of the same structure and dtypes, "
            f"got {_described(yes)} and {_described(no)}"
        )
    return pairs


def _in_one_dtype(a: Any, b: Any) -> Sequence[Any]:
    """A variable is left to be read in its branch."""
    if not isinstance(a, Operand) and not isinstance(b, Operand):
        return convert_together(a, b)
    dtype = (a if isinstance(a, Operand) else b).dtype
    return [x if isinstance(x, Operand) else convert_to_tensor(x, dtype_hint=dtype) for x in (a, b)]


def run_if(pred: Tensor, step: Callable[[], Any], state: State) -> Any:
    """Runs a loop's step on a condition. Gives what the step does, or False if it did not run."""
    before = state.get()

    def run() -> list[Any]:
        result = step()
        return [result, *state.get()]

    result, *after = choose(
        pred,
        [run, lambda: [False, *before]],
        ["the loop's condition", *state.names],
        lambda value, _: value is None or isinstance(value, Undefined),
    )
    state.set(after)
    return result


class _FirstAssignment(Exception):
    """The body of a loop gives a value to a variable that had none, so the loop has to carry that too."""

    def __init__(self, at: int, value: Any) -> None:
        self.at, self.value = at, value


def repeat(go: Any, step: Callable[[], Any], state: State) -> None:
    """Traces `while go: go = step()`."""
    start = list(state.get())
    while True:
        try:
            return _repeat(go, step, state, start)
        except _FirstAssignment as found:
            at, value = found.at, found.value
        if start[at] is None:  # The body may ask whether it is None, so its first round is traced apart.
            state.set(start)
            go = run_if(convert_to_tensor(go), step, state)
            start = list(state.get())
        if start[at] is None or isinstance(start[at], Undefined):
            start[at] = _blank(value)


def _repeat(go: Any, step: Callable[[], Any], state: State, start: list[Any]) -> None:
    leaves = nest.flatten(start)
    carried = [at for at, x in enumerate(leaves) if isinstance(x, (TensorArray, *_TENSOR_LIKE))]

    def assign(values: Sequence[Any]) -> None:
        by_position = dict(zip(carried, values, strict=True))
        state.set(nest.rebuild(start, (by_position.get(at, x) for at, x in enumerate(leaves))))

    def body(_: Tensor, *values: Any) -> list[Any]:
        assign(values)
        before = state.get()
        again = step()
        after = state.get()
        for at, (name, a, b) in enumerate(zip(state.names, before, after, strict=True)):
            if (a is None or isinstance(a, Undefined)) and not _is_same(a, b):
                raise _FirstAssignment(at, b)
            _check_round(name, a, b)
        results = nest.flatten(list(after))
        return [again, *(results[at] for at in carried)]

    assign(while_loop(lambda go, *_: go, body, [go, *(leaves[at] for at in carried)])[1:])


def _check_round(name: str, before: Any, after: Any) -> None:
    def fits(a: Any, b: Any) -> bool:
        if isinstance(a, Tensor) and isinstance(b, _TENSOR_LIKE):
            return (
                b if isinstance(b, Operand) else convert_to_tensor(b, dtype_hint=a.dtype)
            ).dtype is a.dtype
        return _is_same(a, b) or (isinstance(a, TensorArray) and isinstance(b, TensorArray))

    if _layout(before) != _layout(after) or not all(map(fits, nest.flatten(before), nest.flatten(after))):
        remedy = "; collect values in a tw.TensorArray" if isinstance(after, list) else ""
        raise ArgumentValueError(
            f"a loop on a tensor must keep the structure and dtypes of {_shown(name)}, but turns it from "
            f"{_described(before)} into {_described(after)}{remedy}"
        )
