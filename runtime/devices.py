"""Placement, copies between devices, devices of your own, and the parallel device."""

from .backends.custom.calls import OpCall
from .backends.custom.device import CustomDevice, register, unregister
from .backends.custom.parallel import ParallelDevice
from .execution.copies import copy

__all__ = ["CustomDevice", "OpCall", "ParallelDevice", "copy", "register", "unregister"]
