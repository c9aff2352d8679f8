"""Finding JAX's devices, and using JAX without changing how the user's own JAX code behaves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from ...core.device_spec import DeviceSpec
from ...core.opdef import Array
from ...errors import InternalError, NotFoundError, OpError, ResourceExhaustedError
from ..cpu import host

_PLATFORMS = {"XLA_CPU": "cpu", "GPU": "gpu", "TPU": "tpu"}
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def find_device(spec: DeviceSpec) -> Any:
    kind, index = spec.device_type or "", spec.device_index or 0
    # By default JAX takes most of a GPU's memory as it starts, which is the only time that it reads this.
    is_chosen = _PREALLOCATE in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        found = jax.local_devices(backend=_PLATFORMS[kind])
    except RuntimeError as error:
        raise NotFoundError(
            f"JAX finds no {kind}, for which it needs a plugin and a driver. It says: {error}"
        ) from None
    finally:
        if not is_chosen:
            os.environ.pop(_PREALLOCATE, None)
    if index >= len(found):
        raise NotFoundError(f"JAX finds {len(found)} of the type {kind}, numbered from 0.")
    return found[index]


@contextmanager
def settings() -> Iterator[None]:
    """Those under which we lower, for this thread alone. JAX would narrow 64 bits, and on a GPU float32 products."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.disable_jit(False),
    ):
        yield


def put(array: Array | Any, device: Any) -> Any:
    """A buffer of its own on the device, with the value of a host array or of another buffer."""
    try:
        with jax.enable_x64(True), jax.transfer_guard("allow"):
            return jax.device_put(array, device, may_alias=False)
    except jax.errors.JaxRuntimeError as error:
        raise translated(error) from None


def memory_limit(device: Any) -> int:
    return int((device.memory_stats() or {}).get("bytes_limit") or host.memory())


def translated(error: Exception) -> OpError:
    """An error of XLA's, under its status code."""
    if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
        return ResourceExhaustedError(f"out of device memory: {error}")
    return InternalError(f"XLA failed: {error}")
