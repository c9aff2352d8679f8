"""Branches and loops that depend on a tensor's value. Eagerly they are Python's; traced, they are nodes."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .. import dtypes as dt
from .. import nest, shapes
from ..core import attributes as attr
from ..core._dispatch import Op, current_scope
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, is_symbolic
from ..core.hooks import HOOKS
from ..core.storage import DeviceStorage
from ..errors import InvalidArgumentError, UnimplementedError
from ..ops.shaping import stop_gradient
from ..shapes import TensorSpec
from .execution import EXPANSIONS, run
from .graph import Graph
from .node import structural
from .recorded import add_node
from .tensor_array import TensorArray, arrays, edges
from .tracer import Trace, trace

_UNLIMITED = 2**63 - 1


def cond(
    pred: TensorLike, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None
) -> Any:
    """`true_fn()` if `pred`, else `false_fn()`. Traced, both must give the same structure and dtypes."""
    pred = _predicate("cond", pred)
    if not is_symbolic(pred):
        return true_fn() if _holds(pred) else false_fn()
    (yes, yes_leaves), (no, no_leaves) = (
        _trace_branch("true_fn", true_fn),
        _trace_branch("false_fn", false_fn),
    )
    if _outline(yes, yes_leaves) != _outline(no, no_leaves):
        raise InvalidArgumentError(
            f"cond: the branches must give the same structure and dtypes, got {yes.result!r} and {no.result!r}"
        )
    result = yes.pack(add_if(pred, *yes.captures, *no.captures, then_branch=yes.graph, else_branch=no.graph))
    return nest.rebuild(result, iter(arrays(nest.flatten(result), yes_leaves, no_leaves)))


def _trace_branch(name: str, branch: Callable[[], Any]) -> tuple[Trace, list[Any]]:
    """The trace, and the leaves of what the branch returned."""
    leaves: list[Any] = []

    def with_edges() -> Any:
        result = HOOKS.autograph(branch)()
        leaves.extend(nest.flatten(result))
        return nest.rebuild(result, iter(edges(leaves)))

    return trace(name, with_edges), leaves


def _outline(traced: Trace, returned: Sequence[Any]) -> Any:
    leaves, layout = nest.flatten_with_layout(traced.result)
    kinds = [(x.dtype,) if isinstance(x, TensorSpec) else x for x in leaves]
    return layout, kinds, [isinstance(x, TensorArray) for x in returned]


def _predicate(what: str, value: TensorLike) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype is not dt.bool or shapes.num_elements(tensor._dims) not in (1, None):
        raise InvalidArgumentError(f"{what}: the condition must be one bool, got {tensor._spec}")
    return tensor


def _holds(pred: Tensor) -> bool:
    if not (isinstance(pred._storage, DeviceStorage) and pred._storage.stays_a_tensor):
        return bool(pred)
    answers = [bool(array) for array in pred._storage.arrays()]
    if len(set(answers)) > 1:
        raise UnimplementedError(f"the components of a parallel condition must agree, got {answers}")
    return answers[0]


def add_if(pred: Tensor, *captures: Tensor, then_branch: Graph, else_branch: Graph) -> Sequence[Tensor]:
    if current_scope().tracer is not None:
        return add_node(IF, [pred, *captures], {"then_branch": then_branch, "else_branch": else_branch})
    split = len(then_branch.inputs)
    return (
        run(then_branch, captures[:split])
        if _holds(_predicate("cond", pred))
        else run(else_branch, captures[split:])
    )


def control_dependencies(control_inputs: Any) -> AbstractContextManager[None]:
    """Has no effect, since a graph keeps the order in which its side effects were written."""
    return nullcontext()


def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: TensorLike = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)`, and returns them.

    Each keeps its dtype. A size that the body changes is unknown in the trace, so `shape_invariants` is not needed.
    Iterations run one at a time, whatever `parallel_iterations` allows, and `swap_memory` has no effect.
    With `back_prop=False` no gradient passes the results.
    """
    if not back_prop:
        results = while_loop(cond, body, loop_vars, maximum_iterations=maximum_iterations, name=name)
        return nest.map_structure(_without_gradient, results)
    if not isinstance(loop_vars, list | tuple):
        raise InvalidArgumentError(
            f"while_loop: loop_vars must be a list or tuple, got {type(loop_vars).__name__}"
        )
    limit = convert_to_tensor(_UNLIMITED if maximum_iterations is None else maximum_iterations)
    if not limit.dtype.is_integer or limit._dims not in ((), None):
        raise InvalidArgumentError(f"while_loop: maximum_iterations must be one integer, got {limit._spec}")

    start: list[Any] = [
        x if isinstance(x, TensorArray) else convert_to_tensor(x) for x in nest.flatten(loop_vars)
    ]
    before = ", ".join(_names(loop_vars))

    def test(*values: Any) -> Tensor:
        return _predicate("while_loop", HOOKS.autograph(cond)(*nest.rebuild(loop_vars, iter(values))))

    def advance(*values: Any) -> list[Any]:
        returned = HOOKS.autograph(body)(*nest.rebuild(loop_vars, iter(values)))
        results = _next_values(values, returned)
        if (after := ", ".join(_names(returned))) != before:
            raise InvalidArgumentError(
                f"while_loop: the body turns the keys {before or '()'} into {after or '()'}"
            )
        return results

    loop = _loop if current_scope().tracer is None else _trace_loop
    return nest.rebuild(loop_vars, iter(loop(test, advance, start, limit)))


def _without_gradient(value: Any) -> Any:
    if isinstance(value, TensorArray):
        return value.unstack(stop_gradient(value.stack()))
    return stop_gradient(value)


def _trace_loop(
    test: Callable[..., Tensor], advance: Callable[..., list[Any]], values: Sequence[Any], limit: Tensor
) -> Sequence[Any]:
    latest = values

    def advance_edges(*inputs: Tensor) -> list[Tensor]:
        nonlocal latest
        latest = advance(*arrays(inputs, values, values))
        return edges(latest)

    start = edges(values)
    step, specs = _trace_until_stable(advance_edges, [x._spec for x in start])
    check = trace("cond", lambda *inputs: test(*arrays(inputs, values, latest)), specs)
    results = _while(limit, *start, *check.captures, *step.captures, cond=check.graph, body=step.graph)
    return arrays(results, values, latest)


def _names(structure: Any) -> list[str]:
    """The keys and fields in a structure. Lists and tuples have none, and may stand for each other."""
    if isinstance(structure, list | tuple):
        return [name for child in structure if type(child) is not Tensor for name in _names(child)]
    return [name for key, child in nest.children(structure, "").items() for name in (key, *_names(child))]


def _next_values(values: Sequence[Any], returned: Any) -> list[Any]:
    leaves = nest.flatten(returned)
    if len(leaves) != len(values):
        raise InvalidArgumentError(
            f"while_loop: the body gave {len(leaves)} values for {len(values)} loop variables"
        )
    results: list[Any] = [
        y if isinstance(y, TensorArray) else convert_to_tensor(y, dtype_hint=x.dtype)
        for x, y in zip(values, leaves, strict=True)
    ]
    for at, (x, y) in enumerate(zip(values, results, strict=True)):
        if type(x) is not type(y):
            raise InvalidArgumentError(
                f"while_loop: the body turns loop variable {at} from a {type(x).__name__} to a {type(y).__name__}"
            )
        if x.dtype is not y.dtype:
            raise InvalidArgumentError(
                f"while_loop: the body turns loop variable {at} from {x.dtype.name} to {y.dtype.name}"
            )
    return results


def _trace_until_stable(
    advance: Callable[..., Any], specs: list[TensorSpec]
) -> tuple[Trace, list[TensorSpec]]:
    """Each round forgets a size or a rank, so there are few."""
    while True:
        step = trace("body", advance, specs)
        wider = [shapes.widest(x, y.spec) for x, y in zip(specs, step.graph.outputs, strict=True)]
        if wider == specs:
            return step, specs
        specs = wider


def _loop(
    test: Callable[..., Tensor], advance: Callable[..., list[Tensor]], values: Sequence[Tensor], limit: Tensor
) -> Sequence[Tensor]:
    for _ in itertools.repeat(None, int(limit)):
        if not _holds(test(*values)):
            break
        values = advance(*values)
    return values


def _while(limit: Tensor, *inputs: Tensor, cond: Graph, body: Graph) -> Sequence[Tensor]:
    if current_scope().tracer is not None:
        return add_node(WHILE, [limit, *inputs], {"cond": cond, "body": body})
    count, split = len(body.outputs), len(cond.inputs)
    return _loop(
        lambda *values: _predicate("while_loop", run(cond, [*values, *inputs[count:split]])[0]),
        lambda *values: run(body, [*values, *inputs[split:]]),
        inputs[:count],
        limit,
    )


IF: Op = structural(
    "If",
    inputs={"*values": dt.ALL},
    attrs={"then_branch": attr.instance(Graph)(), "else_branch": attr.instance(Graph)()},
    multiple=True,
    infer=lambda *values, then_branch, else_branch: [
        shapes.widest(x.spec, y.spec) for x, y in zip(then_branch.outputs, else_branch.outputs, strict=True)
    ],
)
WHILE: Op = structural(
    "While",
    inputs={"*values": dt.ALL},
    attrs={"cond": attr.instance(Graph)(), "body": attr.instance(Graph)()},
    multiple=True,
    infer=lambda *values, cond, body: [x.spec for x in body.inputs[: len(body.outputs)]],
)
EXPANSIONS.update({IF: add_if, WHILE: _while})
