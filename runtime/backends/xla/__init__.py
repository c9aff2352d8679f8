"""XLA devices, through JAX. JAX is imported when the first of them is asked for, and only by the other modules here."""

import importlib
import importlib.util
from typing import Any

from ...core.device_spec import DeviceSpec
from ...core.hooks import HOOKS
from ...errors import NotFoundError


def _load(module: str) -> Any:
    if importlib.util.find_spec("jax") is None:
        raise NotFoundError('XLA needs JAX. Run pip install ".[xla]" in a clone of tapewatch.')
    return importlib.import_module(f"{__name__}.{module}")


def _backend(spec: DeviceSpec) -> Any:
    return _load("backend").XlaBackend(spec)


HOOKS.xla_backend = _backend
HOOKS.to_stablehlo = lambda graph: _load("export").to_stablehlo(graph)
