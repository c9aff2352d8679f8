"""Placement, copies between devices, devices of your own, and the parallel device."""

from .backends.custom import placement as _placement  # noqa: F401
from .backends.custom.calls import OpCall
from .backends.custom.copies import copy
from .backends.custom.device import CustomDevice, register, unregister
from .backends.custom.parallel import ParallelDevice

__all__ = ["CustomDevice", "OpCall", "ParallelDevice", "copy", "register", "unregister"]
