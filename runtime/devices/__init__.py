"""Placement, copies between devices, devices of your own, and the parallel device."""

from . import placement as _placement  # noqa: F401
from .calls import OpCall
from .copies import copy
from .custom import CustomDevice, register, unregister
from .parallel import ParallelDevice

__all__ = ["CustomDevice", "OpCall", "ParallelDevice", "copy", "register", "unregister"]
