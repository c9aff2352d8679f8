"""Python values as JSON: attributes of nodes, and the structures that functions take and give.

None, bools, ints, finite floats and text stand for themselves, a tuple is an array, and all else is `{tag: …}`.
"""

import dataclasses
import math
import operator
import reprlib
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...monitoring import CollectionRegistry
from .. import dtypes as dt
from .. import schedules
from ..core._tensor import Tensor
from ..errors import UnimplementedError
from ..execution.context import context
from ..execution.random_state import RandomState
from ..graph.node import Fed
from ..shapes import TensorShape, TensorSpec
from ..variables import Variable
from .integrity import Malformed, expect

MAX_DEPTH = 64
SCHEDULES = {name: getattr(schedules, name) for name in schedules.__all__}

_DTYPES = {dtype.name: dtype for dtype in dt.ALL}


class Encoder:
    """Gathers the variables and constants that it meets, each once, under its name in the file."""

    def __init__(self) -> None:
        self.stored: dict[str, Tensor | Variable] = {}
        self._keys: dict[int, str] = {}

    def key_of(self, value: Tensor | Variable, path: str = "") -> str:
        if id(value) not in self._keys:
            kind = "variables" if isinstance(value, Variable) else "constants"
            key = f"{kind}/{path or len(self._keys)}"
            while key in self.stored:
                key += "_"
            self._keys[id(value)], self.stored[key] = key, value
        return self._keys[id(value)]

    def encode(self, value: Any, what: str, depth: int = 0) -> Any:
        """`what` says where the value is, for the error if it is not data."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if type(value) is complex:
            return {"complex": repr(value)}
        if isinstance(value, dt.DType):
            return {"dtype": value.name}
        if isinstance(value, TensorSpec):
            return {"spec": [value.dtype.name, None if value.dims is None else list(value.dims)]}
        if isinstance(value, TensorShape):
            return {"shape": None if value.rank is None else list(value)}
        if isinstance(value, Tensor | Variable):
            return {"constant" if isinstance(value, Tensor) else "variable": self.key_of(value)}
        if isinstance(value, RandomState):
            return {"random": None}
        if isinstance(value, CollectionRegistry):
            return {"registry": None}
        if type(value) is Fed:
            return {"fed": value.input}
        if depth > MAX_DEPTH:
            raise UnimplementedError(
                f"{what} is nested more than {MAX_DEPTH} deep, too deep for a saved function"
            )
        return self._encode_container(value, what, depth + 1)

    def _encode_container(self, value: Any, what: str, depth: int) -> Any:
        kind = type(value).__name__
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return {"named": [kind, self._fields(dict(zip(value._fields, value, strict=True)), what, depth)]}
        if isinstance(value, tuple | list):
            items = [self.encode(item, what, depth) for item in value]
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(x, what, depth) for x in item] for item in value.items()]}
        is_schedule = type(value) in SCHEDULES.values()
        if dataclasses.is_dataclass(value) and (is_schedule or not callable(value)):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"schedule" if is_schedule else "record": [kind, self._fields(fields, what, depth)]}
        cause = "Python code" if callable(value) else f"of type {kind}"
        raise UnimplementedError(
            f"{what} is {cause}, and a saved function holds only data: {reprlib.repr(value)}"
        )

    def _fields(self, fields: Mapping[str, Any], what: str, depth: int) -> dict[str, Any]:
        return {name: self.encode(value, what, depth) for name, value in fields.items()}


class Decoder:
    def __init__(self, stored: Mapping[str, Tensor | Variable]) -> None:
        self._stored = stored
        self._classes: dict[tuple[str, ...], Any] = {}

    def decode(self, data: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise Malformed(f"a value is nested more than {MAX_DEPTH} deep")
        if isinstance(data, list):
            return tuple([self.decode(item, depth + 1) for item in data])
        if not isinstance(data, dict):
            return data
        ((tag, body),) = data.items()
        match tag:
            case "float" | "complex":
                return (float if tag == "float" else complex)(expect(body, str))
            case "dtype":
                return _DTYPES[body]
            case "spec":
                dtype, dims = body
                return TensorSpec(_dims(dims), _DTYPES[dtype])
            case "shape":
                return TensorShape(_dims(body))
            case "constant" | "variable":
                return expect(self._stored[body], Tensor if tag == "constant" else Variable)
            case "random":
                return context()._random
            case "registry":
                return context().registry
            case "fed":
                return Fed(expect(body, int))
            case "list" | "dict":
                return (list if tag == "list" else dict)(self.decode(expect(body, list), depth))
            case "named" | "record" | "schedule":
                kind, fields = body
                values = {name: self.decode(x, depth + 1) for name, x in expect(fields, dict).items()}
                if tag == "schedule":
                    return SCHEDULES[kind](**values)
                key = (tag, expect(kind, str), *values)
                if key not in self._classes:
                    self._classes[key] = _class_with_fields(tag, kind, list(values))
                return self._classes[key](values.values()) if tag == "named" else self._classes[key](**values)
        raise Malformed(f"there is no kind of value {tag!r:.60}")


def _dims(sizes: Any) -> tuple[int | None, ...] | None:
    if sizes is None:
        return None
    return tuple(None if size is None else expect(size, int) for size in expect(sizes, list))


def _class_with_fields(tag: str, name: str, fields: Sequence[str]) -> type:
    """A class with the same fields. The standard factories would compile methods from the file's text."""
    if not all(field.isidentifier() and not field.startswith("__") for field in fields):
        raise Malformed(f"{name!r:.60} cannot have the fields {fields!r:.200}")
    if tag == "record":
        return dataclasses.make_dataclass(
            name, fields, bases=(SimpleNamespace,), init=False, repr=False, eq=False
        )
    members: dict[str, Any] = {field: property(operator.itemgetter(at)) for at, field in enumerate(fields)}
    return type(name, (tuple,), {**members, "_fields": tuple(fields), "_make": classmethod(tuple.__new__)})
