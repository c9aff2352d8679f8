"""What a kernel's exception means."""

import re
from collections.abc import Sequence
from typing import Any

from .. import errors
from ..core._layers import LayerPath
from ..core._tensor import Tensor, spec_of
from ..core.opdef import Array, OpDef
from ..core.sites import Site, layer_text
from ..shapes import TensorSpec


def explain(
    definition: OpDef, error: Exception, values: tuple[Array | Tensor, ...], attrs: dict[str, Any]
) -> errors.OpError:
    """The exception as an error with a status code and the op's name."""
    failure: errors.OpError
    if isinstance(error, errors.OpError):
        if not isinstance(error, errors.UnavailableError) or definition.communicates:
            return definition._named(error)
        # Callers take UNAVAILABLE to mean a lost peer, and retry.
        failure = errors.InternalError(f"{error} (UNAVAILABLE, from an op that does not communicate)")
    else:
        specs = specs_of(values)
        try:
            definition._output_specs(specs, attrs)
        except errors.OpError as reason:
            reason.__suppress_context__ = True
            return definition._named(reason.with_traceback(None))
        if isinstance(error, MemoryError) or _is_too_big(error):
            failure = errors.ResourceExhaustedError(f"out of memory: {error}")
        elif isinstance(error, TypeError) and (name := _holding_none(definition, attrs)):
            failure = errors.InvalidArgumentError(
                f"{name} needs numbers, got {attrs[name]}. For a size that tracing does not know, use tw.shape."
            )
        else:
            inputs = ", ".join(map(str, specs))
            failure = errors.InternalError(
                f"the kernel failed on ({inputs}): {type(error).__name__}: {error}"
            )
    failure.__cause__ = error
    return definition._named(failure)


def specs_of(values: Sequence[Array | Tensor]) -> list[TensorSpec]:
    return [x._spec if isinstance(x, Tensor) else spec_of(x) for x in values]


def locate(error: errors.OpError, layer: LayerPath, site: Site, more: str = "") -> None:
    """Adds the layer and the user's line to an op's error, once. Outside any layer the traceback says as much."""
    if not error._located:
        error._located = True
        place = layer_text(layer) and f"\nIn {layer_text(layer)}, in the {site.phase} pass, from {site}"
        if place or more:
            error.args = (f"{error}{place}{more}",)


def _holding_none(definition: OpDef, attrs: dict[str, Any]) -> str | None:
    """A fed attribute with None in it, which `infer` took for a number that is not known yet."""
    for name in definition.fed_attrs:
        value = attrs.get(name, ())
        if value is None or (isinstance(value, tuple) and None in value):
            return name
    return None


def _is_too_big(error: Exception) -> bool:
    """NumPy raises ValueError, not MemoryError, for a size beyond the address space."""
    return isinstance(error, ValueError) and bool(re.search("too (big|large)|Maximum allowed", str(error)))
