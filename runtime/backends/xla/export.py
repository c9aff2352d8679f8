"""A graph as a StableHLO module that needs nothing of tapewatch."""

import jax

from ... import shapes
from ...core.device_spec import DeviceSpec
from ...errors import FailedPreconditionError, UnimplementedError
from ...execution.precision import PRECISION
from ...graph.graph import Graph
from . import client
from .lowering import Lowering
from .manifest import Manifest
from .rules.table import NotCompilable, Value


def to_stablehlo(graph: Graph) -> str:
    for x in graph.inputs:
        if not shapes.is_known(x.spec.dims):
            raise FailedPreconditionError(
                f"a module has fixed shapes, but {x.node.name} of {graph.name} is {x.spec}"
            )
    try:
        manifest = Manifest.of(graph)
        if manifest.written or manifest.draws:
            effect = "writes variables" if manifest.written else "draws random numbers"
            raise NotCompilable(f"it {effect}, and a module has no state")
        # Lowered as for the CPU, which uses no kernel that only some devices have.
        lowering = Lowering(manifest, client.find_device(DeviceSpec(device_type="XLA_CPU")), PRECISION.get())
        lowering.variables = {key: x._value() for key, x in manifest.variables.items()}

        def main(*inputs: Value) -> list[Value]:
            return lowering.function(graph, inputs)

        arguments = [jax.ShapeDtypeStruct(x.spec.dims, x.spec.dtype.dtype) for x in graph.inputs]
        with client.settings():
            return (
                jax.jit(main, keep_unused=True).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
            )
    except NotCompilable as reason:
        raise UnimplementedError(f"{graph.name} cannot become a StableHLO module: {reason}") from None
