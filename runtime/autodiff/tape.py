"""Reverse-mode differentiation."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import errors, nest
from ..core import scopes
from ..core._dispatch import Cursor, InterceptorBlock, Scope, current_scope
from ..core._tape import Recorder
from ..core._tensor import Mark, Operand, Tensor
from ..core.conversion import convert_to_tensor, from_array, is_symbolic
from ..core.copying import Uncopyable
from ..core.registry import GradientRegistry
from ..execution.layer_samples import saved_by
from ..ops.creation import ones_like, zeros, zeros_like
from ..ops.elementwise.arithmetic import cast
from ..ops.shaping import reshape, transpose
from ..shapes import compatible
from ..variables import Variable


class UnconnectedGradients(StrEnum):
    NONE = "none"
    ZERO = "zero"


def asks_for_zeros(choice: str) -> bool:
    return choice != "none" and UnconnectedGradients(choice) is UnconnectedGradients.ZERO


class GradientTape(Uncopyable, InterceptorBlock):
    """Records the ops in its block that depend on a watched tensor or a trainable variable.

    A tape that is not `persistent` gives one gradient, and frees what it saved while doing so.
    """

    _instead_of_copying = "take its gradients, and keep those"

    _already_entered = "this tape is already recording"

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        registry: GradientRegistry | None = None,
    ) -> None:
        self._persistent = persistent
        self._lookup = (registry or GradientRegistry.default()).lookup
        # What an op saves is what its own rule reads. Another registry's rule may read anything.
        self._recorder = Recorder(registry is not None, watch_accessed_variables)
        self._spent = False
        self._tracer: Any = None

    def _begin(self) -> Recorder:
        if self._spent:
            self.reset()
        scope = current_scope()
        self._recorder.count, self._tracer = scope.context._recorded_ops.increase_by, scope.tracer
        return self._recorder

    def watch(self, tensor: Any) -> None:
        """Tracks a tensor or variable, or each in a nested structure. Integers have no gradient."""
        for operand in operands(tensor, "watch"):
            self._recorder.watch(operand)

    def watched_variables(self) -> tuple[Variable, ...]:
        return tuple(self._recorder.variables.values())

    def reset(self) -> None:
        """Forgets all that was recorded and watched."""
        self._recorder.clear()
        self._recorder.paused = self._spent = False

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        if self._link is not None and self._inner_tracer() is not None:
            raise _unseen("stop_recording")
        was_paused, self._recorder.paused = self._recorder.paused, True
        try:
            yield
        finally:
            self._recorder.paused = was_paused or self._spent

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "none"
    ) -> Any:
        """The gradient of the sum of `target` by each of `sources`, in the structure of `sources`.

        `output_gradients` weighs the targets. A source that `target` does not depend on gets None or, with
        `unconnected_gradients="zero"`, zeros.
        """
        wants_zeros = asks_for_zeros(unconnected_gradients)
        flat_sources = operands(sources, "sources")
        marks = [source._mark() for source in flat_sources]
        gradients = _seeds(target, output_gradients)
        self._spend(target)
        try:
            self._backward(gradients, marks, release=not self._persistent)
        finally:
            self._release_if_spent()
        results = list(map(gradients.get, marks))
        if wants_zeros:
            results = [zeros_like(x) if g is None else g for x, g in zip(flat_sources, results, strict=True)]
        return results if flat_sources is sources else nest.rebuild(sources, iter(results))

    def jacobian(
        self,
        target: Tensor,
        sources: Any,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the derivatives of every element of `target`, of shape `target.shape + source.shape`.

        It takes one backward pass for each element of `target`, whatever the last two arguments say.
        """
        wants_zeros = asks_for_zeros(unconnected_gradients)
        flat_sources = operands(sources, "sources")
        shape = _known_shape(target)
        columns = self._columns(target, flat_sources, shape, 0)
        results: list[Tensor | None] = []
        for source, rows in zip(flat_sources, columns, strict=True):
            full = (*shape, *_known_shape(source))
            if rows:
                results.append(reshape(convert_to_tensor(rows), full))
            else:
                results.append(zeros(full, source.dtype) if wants_zeros or rows is not None else None)
        return nest.rebuild(sources, iter(results))

    def batch_jacobian(
        self,
        target: Tensor,
        source: Tensor,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Tensor:
        """The Jacobian of each example, where `target[i]` depends on `source[i]` alone.

        As in TensorFlow, an unconnected target gives zeros, whatever `unconnected_gradients` says.
        """
        asks_for_zeros(unconnected_gradients)
        shape, source_shape = _known_shape(target), _known_shape(source)
        if min(len(shape), len(source_shape)) < 2 or shape[0] != source_shape[0]:
            raise errors.ArgumentValueError(
                f"target {shape} and source {source_shape} must share their first size, and have rank 2 or more"
            )
        (rows,) = self._columns(target, [source], shape, 1)
        full = (*shape, *source_shape[1:])
        if not rows:
            return zeros(full, source.dtype)
        return reshape(transpose(convert_to_tensor(rows), (1, 0, *range(2, len(source_shape) + 1))), full)

    def _columns(
        self, target: Tensor, sources: list[Operand], shape: tuple[int, ...], batch_rank: int
    ) -> list[list[Tensor] | None]:
        """For each source, its gradient for each element of `target` past the batch axes; None if unconnected."""
        marks = [source._mark() for source in sources]
        passes = []
        self._spend(target)
        try:
            for index in np.ndindex(shape[batch_rank:]):
                seed = np.zeros(shape, target.dtype.dtype)
                seed[(..., *index)] = 1
                gradients = _seeds(target, seed)
                self._backward(gradients, marks, release=False)
                passes.append({mark: gradients[mark] for mark in marks if mark in gradients})
        finally:
            self._release_if_spent()
        return [
            [row[mark] for row in passes] if all(mark in row for row in passes) else None for mark in marks
        ]

    def _inner_tracer(self) -> Any:
        """That of a branch, loop body or function inside the tape's block, all of which is one op to the tape."""
        tracer = current_scope().tracer
        return None if tracer is self._tracer else tracer

    def _spend(self, target: Any) -> None:
        """Checks that the tape can differentiate `target` and, unless it is persistent, uses it up."""
        if (inner := self._inner_tracer()) is not None and any(
            type(y) is Tensor and is_symbolic(y) and y.op in inner.graph for y in nest.flatten(target)
        ):
            raise _unseen("the gradient of a tensor that is made")
        if self._spent:
            raise RuntimeError(
                "this tape has already given a gradient; use GradientTape(persistent=True) for more"
            )
        if not self._persistent:
            self._recorder.paused = self._spent = True

    def _release_if_spent(self) -> None:
        if not self._persistent:
            self._recorder.release()

    def _backward(self, gradients: dict[Mark, Tensor], sources: list[Mark], release: bool) -> None:
        scope = current_scope()
        cursor, first = Cursor(), self._recorder.first_layer
        if first is not None and first.table is not None and first.backward().is_due():
            scope.context._samples.saved(scope.context._faults, saved_by(self._recorder))
        start = time.perf_counter()
        try:
            with scopes.using(scope.with_cursor(cursor)):
                self._recorder.backward(
                    gradients, sources, release, self._lookup, gradient_site(scope), cursor
                )
        except Exception as error:
            if cursor.record is not None:
                count_gradient_error(scope, cursor.record.type, error)
            raise
        finally:
            cursor.record = cursor.layer = None
            if scope.tracer is None:
                scope.context._backward_duration.add(time.perf_counter() - start)


def _unseen(what: str) -> errors.UnimplementedError:
    return errors.UnimplementedError(
        f"{what} inside a traced branch, loop or function needs a tape that was opened there; "
        "an outer tape sees all of it as one op"
    )


def operands(structure: Any, what: str) -> list[Operand]:
    if type(structure) is list and {Tensor, Variable}.issuperset(map(type, structure)):
        return structure
    leaves = nest.flatten(structure)
    for leaf in leaves:
        if not isinstance(leaf, Operand):
            raise errors.ConversionError(
                f"{what} takes tensors and variables, got {type(leaf).__name__}; convert it with tw.constant first"
            )
    return leaves


def _known_shape(operand: Operand) -> tuple[int, ...]:
    if not isinstance(operand, Operand) or not operand.shape.is_fully_defined():
        raise errors.ArgumentValueError(f"a Jacobian needs one tensor of known shape, got {operand!r}")
    return tuple(operand.shape)


def _is_list_of_seeds(value: Any) -> bool:
    """As against a list of numbers, which is one seed."""
    return isinstance(value, list | tuple) and any(isinstance(x, Operand) or x is None for x in value)


def _seeds(target: Any, output_gradients: Any) -> dict[Mark, Tensor]:
    if (
        type(target) is Tensor
        and output_gradients is None
        and target._dims == ()
        and target.dtype.is_floating
    ):
        return {target._mark(): from_array(np.array(1, target.dtype.dtype))}  # A loss: the usual case.
    targets = [target] if type(target) is Tensor else operands(target, "target")
    if output_gradients is None:
        weights = [None] * len(targets)
    elif isinstance(target, Operand) and not _is_list_of_seeds(output_gradients):
        weights = [output_gradients]
    else:
        weights = nest.flatten(output_gradients)
    if len(weights) != len(targets):
        raise errors.InvalidArgumentError(f"got {len(weights)} output_gradients for {len(targets)} target(s)")
    seeds: dict[Mark, Tensor] = {}
    for y, weight in zip(targets, weights, strict=True):
        if y.dtype in dt.DIFFERENTIABLE:
            seed = ones_like(y) if weight is None else convert_to_tensor(weight, y.dtype)
            if not compatible(seed._dims, y._dims):
                raise errors.InvalidArgumentError(
                    f"a target of shape {y.shape} cannot take an output gradient of shape {seed.shape}"
                )
            mark = y._mark()
            seeds[mark] = add_derivatives(seeds[mark], seed) if mark in seeds else seed
    return seeds


def add_derivatives(a: Tensor, b: Tensor) -> Tensor:
    """The CPU has no arithmetic in 16 bits, yet a tensor that is cast twice has two gradients to sum."""
    if a.dtype in dt.HALVES:
        return cast(cast(a, dt.float32) + cast(b, dt.float32), a.dtype)
    return a + b


def gradient_site(scope: Scope) -> Callable[[str, Sequence[Any]], Sequence[Any]] | None:
    """What stands between a derivative rule and its results, if anything: the `gradient` fault site."""
    if scope.tracer is not None:
        return scope.tracer.gradient_site
    faults = scope.context._faults
    if not faults.active:
        return None

    def inject(op_type: str, gradients: Sequence[Any]) -> Sequence[Any]:
        for injection in faults.choose("gradient", [op_type], None, current_scope().position()):
            injection.before()
            gradients = injection.after(gradients, _poison)
        return gradients

    return inject


def _poison(gradient: Tensor) -> Tensor:
    """Makes NaN from finite numbers, as a broken rule would, so that the numerics watch can find it."""
    zero = zeros((), gradient.dtype)
    return gradient * (zero / zero)


def count_gradient_error(scope: Scope, op_type: str, error: Exception) -> None:
    scope.context._gradient_errors.get_cell(op_type, errors.code_of(error).name).increase_by(1)
