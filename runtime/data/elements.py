"""The structure of an element, and functions of it. Tuples and dicts give structure, but a list is a tensor."""

import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from .. import nest
from ..core._tensor import Tensor
from ..core.attributes import Access
from ..core.conversion import convert_to_tensor, from_array, to_array
from ..core.hooks import HOOKS
from ..errors import ConversionError
from ..graph import execution
from ..graph.callee import Program
from ..graph.tracer import trace
from ..shapes import TensorSpec
from . import feeds
from .measuring import Element, Pass


def as_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: as_tensors(child) for key, child in value.items()}
    if not isinstance(value, tuple) or not nest.is_nested(value):
        return convert_to_tensor(value)
    children = map(as_tensors, value)
    return value._make(children) if hasattr(value, "_make") else tuple(children)


def leaves_like(spec: Any, value: Any, what: str) -> list[Any]:
    """The parts of a value that stand where the spec has its leaves."""
    if not nest.is_nested(spec):
        return [value]
    if isinstance(spec, Mapping):
        fits = isinstance(value, Mapping) and value.keys() == spec.keys()
    else:
        fits = isinstance(value, tuple | list) and nest.is_nested(value) and len(value) == len(spec)
    if not fits:
        raise ConversionError(f"{what} must have the structure of {spec}, got {reprlib.repr(value)}")
    pairs = zip(nest.children(spec, "").values(), nest.children(value, "").values(), strict=True)
    return [leaf for inner, part in pairs for leaf in leaves_like(inner, part, what)]


def signature(specs: Any, dtypes: Any, shapes: Any) -> Any:
    """The spec of a generator's elements, from either of the two ways to give it."""
    if (specs is None) == (dtypes is None):
        raise ConversionError("from_generator needs output_signature, or else output_types")
    if specs is None:
        kinds = nest.flatten(dtypes)
        sizes = [None] * len(kinds) if shapes is None else leaves_like(dtypes, shapes, "output_shapes")
        return nest.rebuild(dtypes, map(TensorSpec, sizes, kinds))
    if not all(isinstance(x, TensorSpec) for x in nest.flatten(specs)):
        raise ConversionError(f"output_signature must be made of TensorSpecs, got {reprlib.repr(specs)}")
    return specs


def generated(spec: Any, specs: list[TensorSpec], value: Any) -> Element:
    """A copy of what a generator gave, since it may give the same buffer again."""
    parts = leaves_like(spec, value, "what the generator gives")
    arrays = tuple([to_array(x, each.dtype) for x, each in zip(parts, specs, strict=True)])
    for array, each in zip(arrays, specs, strict=True):
        if not each.shape.is_compatible_with(array.shape):
            raise ConversionError(
                f"the generator gave the shape {array.shape}, but its signature says {each}"
            )
    return arrays


class ElementFunction:
    """The user's function, traced once as TensorFlow does. A tuple is passed as several arguments."""

    def __init__(self, method: str, function: Callable[..., Any], spec: Any) -> None:
        def body(*tensors: Tensor) -> Any:
            element, call = nest.rebuild(spec, iter(tensors)), HOOKS.autograph(function)
            result = call(*element) if type(element) is tuple else call(element)
            return as_tensors(tuple(result) if isinstance(result, list) else result)

        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self.stage = f"{method}({re.sub('[<>]', '', name)})"
        traced = trace(self.stage, body, nest.flatten(spec), autograph=True)
        self._captured = feeds.values_of(traced.captures)
        self.spec = traced.result
        self.draws = any(
            node.op.access is Access.DRAW for each in traced.graph.walk(True) for node in each.nodes
        )
        self._program = Program(traced.graph, False)

    def during(self, run: Pass) -> Callable[[Element], Element]:
        graph, captured = self._program.optimized(), self._captured(run)

        def call(element: Element) -> Element:
            return tuple(
                [y._value() for y in execution.run(graph, [from_array(x) for x in element + captured])]
            )

        return call
