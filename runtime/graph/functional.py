"""Loops and branches in the form of higher-order functions."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import nest, shapes
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..core.hooks import HOOKS
from ..errors import ArgumentValueError
from ..execution.context import executing_eagerly
from ..ops.assertions import Assert, assert_equal
from ..ops.elementwise.arithmetic import add_n, cast
from ..ops.shaping import shape, stop_gradient
from ..shapes import TensorSpec
from .control_flow import cond, while_loop
from .tensor_array import TensorArray
from .tracer import trace


class _Rows:
    """A structure of tensors, to be taken row by row."""

    def __init__(self, what: str, elems: Any) -> None:
        self.structure = elems
        self.tensors = [convert_to_tensor(x) for x in nest.flatten(elems)]
        if not self.tensors or any(x._dims == () for x in self.tensors):
            raise ArgumentValueError(f"{what}: elems must be tensors of rank 1 or more; a list holds several")
        sizes = {x.shape[0] for x in self.tensors}
        if len(sizes - {None}) > 1:
            raise ArgumentValueError(f"{what}: elems differ in length, {[x.shape[0] for x in self.tensors]}")
        self.count: Any = shape(self.tensors[0])[0] if sizes == {None} else (sizes - {None}).pop()
        for x in self.tensors if len(self.tensors) > 1 else ():
            if x.shape[0] is None:
                assert_equal(shape(x)[0], self.count, f"{what}: elems differ in length")

    def __getitem__(self, at: Any) -> Any:
        return nest.rebuild(self.structure, (x[at] for x in self.tensors))

    def result_of(self, fn: Callable[[Any], Any]) -> Any:
        """The specs of what a function gives for a row."""
        specs = [x._spec.with_dims(x._dims and x._dims[1:]) for x in self.tensors]
        return trace(
            "row", lambda *row: HOOKS.autograph(fn)(nest.rebuild(self.structure, iter(row))), specs
        ).result


def _write(what: str, arrays: Sequence[TensorArray], at: Any, result: Any) -> list[TensorArray]:
    leaves = nest.flatten(result)
    if len(leaves) != len(arrays):
        raise ArgumentValueError(f"{what}: fn gave {len(leaves)} values, where {len(arrays)} were expected")
    return [array.write(at, x) for array, x in zip(arrays, leaves, strict=True)]


def _stacked(structure: Any, arrays: Sequence[TensorArray], back_prop: bool) -> Any:
    return nest.rebuild(structure, (x.stack() if back_prop else stop_gradient(x.stack()) for x in arrays))


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Stacks `fn(row)` over the rows of `elems`. Without `fn_output_signature`, results are like `elems`."""
    rows = _Rows("map_fn", elems)
    signature = dtype if fn_output_signature is None else fn_output_signature
    if signature is None:
        signature = nest.rebuild(elems, (x.dtype for x in rows.tensors))
    specs = [x if isinstance(x, TensorSpec) else TensorSpec(None, x) for x in nest.flatten(signature)]
    arrays = [TensorArray(x.dtype, rows.count, infer_shape=infer_shape, element_shape=x.dims) for x in specs]
    if executing_eagerly() and rows.count == 0:  # The results' shapes can come only from a trace.
        found = nest.flatten(rows.result_of(fn))
        arrays = [TensorArray(x.dtype, 0, element_shape=y.dims) for x, y in zip(specs, found, strict=True)]

    def step(at: Tensor, arrays: list[TensorArray]) -> Any:
        result = HOOKS.autograph(fn)(rows[at])
        for spec, x in zip(specs, nest.flatten(result), strict=False):
            if isinstance(x, Tensor) and x.dtype is not spec.dtype:
                raise ArgumentValueError(
                    f"map_fn: fn gave {x.dtype.name} for {spec.dtype.name}; say what it gives in fn_output_signature"
                )
        return at + 1, _write("map_fn", arrays, at, result)

    _, arrays = while_loop(lambda at, _: at < rows.count, step, (0, arrays))
    return _stacked(signature, arrays, back_prop)


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`map_fn`, with the kind of the results found by tracing `fn`. The rows still run one at a time."""
    return map_fn(fn, elems, fn_output_signature=_Rows("vectorized_map", elems).result_of(fn))


def _accumulate(
    what: str, fn: Callable[[Any, Any], Any], elems: Any, initializer: Any, reverse: bool, keep: bool
) -> tuple[Any, list[TensorArray]]:
    """The last value of the accumulator and, with `keep`, every one."""
    rows = _Rows(what, elems)

    def position(done: Any) -> Any:
        return rows.count - 1 - done if reverse else done

    first = rows[position(0)] if initializer is None else nest.map_structure(convert_to_tensor, initializer)
    leaves = nest.flatten(first) if keep else []
    arrays = [TensorArray(x.dtype, rows.count, element_shape=x._dims) for x in leaves]
    if keep and initializer is None:
        arrays = _write(what, arrays, position(0), first)

    def step(done: Tensor, value: Any, arrays: list[TensorArray]) -> Any:
        at = position(done)
        value = HOOKS.autograph(fn)(value, rows[at])
        return done + 1, value, _write(what, arrays, at, value) if keep else []

    _, last, arrays = while_loop(
        lambda done, *_: done < rows.count, step, (int(initializer is None), first, arrays)
    )
    return last, arrays


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Stacks each value of `a = fn(a, row)`. Without an `initializer`, the first row is the first value."""
    return _stacked(*_accumulate("scan", fn, elems, initializer, reverse, True), back_prop)


def foldl(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, name: str | None = None) -> Any:
    """The last value of `scan`."""
    return _accumulate("foldl", fn, elems, initializer, False, False)[0]


def foldr(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, name: str | None = None) -> Any:
    """`foldl`, from the last row to the first."""
    return _accumulate("foldr", fn, elems, initializer, True, False)[0]


def case(
    pred_fn_pairs: Sequence[tuple[TensorLike, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    exclusive: bool = False,
    name: str | None = None,
) -> Any:
    """Calls the function of the first pair whose condition holds, or else `default`."""
    pairs = list(pred_fn_pairs)
    if not pairs:
        raise ArgumentValueError("case needs at least one pair of a condition and a function")
    if exclusive or default is None:
        holding = add_n([cast(pred, "int32") for pred, _ in pairs])
        if exclusive:
            Assert(holding <= 1, ["case: more than one condition holds"])
        if default is None:
            Assert(holding >= 1, ["case: no condition holds, and there is no default"])
    branch = pairs.pop()[1] if default is None else default
    for pred, fn in reversed(pairs):
        branch = functools.partial(cond, pred, fn, branch)
    return HOOKS.autograph(branch)()


def switch_case(
    branch_index: TensorLike,
    branch_fns: Any,
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Calls the function of that number. For any other number it calls `default`, or else the last."""
    index = convert_to_tensor(branch_index)
    shapes.with_rank(index._dims, 0, "switch_case: branch_index")
    if not isinstance(branch_fns, Mapping):
        branch_fns = dict(enumerate(branch_fns) if all(map(callable, branch_fns)) else branch_fns)
    if not branch_fns or sorted(branch_fns) != list(range(len(branch_fns))):
        raise ArgumentValueError(
            f"switch_case: branches are numbered from 0 without gaps, got {list(branch_fns)}"
        )
    return case(
        [(index == at, fn) for at, fn in branch_fns.items()], default or branch_fns[len(branch_fns) - 1]
    )


HOOKS.scan = scan
