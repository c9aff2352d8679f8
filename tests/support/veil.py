"""Runs ops while showing their callers only what a trace would know."""

from typing import NamedTuple

import tapewatch.runtime as tw
from tapewatch.runtime.core._dispatch import Interceptor, proceed
from tapewatch.runtime.core._tensor import deferred
from tapewatch.runtime.core.storage import SymbolicStorage


class _Hidden(SymbolicStorage):
    """The storage of a veiled tensor."""

    name = "veiled"

    def __init__(self, tensor):
        self.tensor = tensor

    def array(self):
        raise AssertionError("read the value of a tensor that a trace would not have")


def veiled(tensor, dims):
    """The tensor without its value, and with only `dims` known of its shape."""
    return deferred(_Hidden(tensor), tw.TensorSpec(dims, tensor.dtype), tensor._memory)


def unveiled(tensor):
    return tensor._storage.tensor if isinstance(tensor._storage, _Hidden) else tensor


def _fed(value, known):
    """An attribute as the kernel gets it or, unless `known`, as the shape rule does."""
    if isinstance(value, tuple):
        return tuple(_fed(item, known) for item in value)
    if not isinstance(value, tw.Tensor):
        return value
    assert value.dtype.is_integer
    if known:
        return (
            _fed(tuple(unveiled(value).numpy().tolist()), True)
            if unveiled(value).ndim
            else int(unveiled(value))
        )
    return (None,) * value.shape[0] if value.ndim == 1 and value.shape[0] is not None else None


class Call(NamedTuple):
    op: object
    inputs: list
    attrs: dict


class Veil(Interceptor):
    """Each op in the block runs on the real values, but its outputs show only what its shape rule says.

    It fails if the rule contradicts the real output, and keeps the real `calls`.
    """

    def _begin(self):
        self.calls = []
        return self

    def intercept(self, scope, below, op, inputs, attrs):
        definition = op.definition
        real, blind = (
            {
                name: _fed(value, known) if name in definition.fed_attrs else value
                for name, value in attrs.items()
            }
            for known in (True, False)
        )
        self.calls.append(Call(op, [unveiled(x) for x in inputs], real))
        specs = definition._output_specs([x._spec for x in inputs], blind)
        result = proceed(scope, below, op, tuple(self.calls[-1].inputs), real)
        outputs = result if op.multiple else (result,)
        for spec, y in zip(specs, outputs, strict=True):
            assert spec.is_compatible_with(y), (
                f"{op.name} inferred {spec} from {inputs} and {blind}, but gave {y!r}"
            )
        hidden = tuple(veiled(y, spec.dims) for spec, y in zip(specs, outputs, strict=True))
        return hidden if op.multiple else hidden[0]
