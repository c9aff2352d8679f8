"""The passes that optimize a traced function, and the registry that orders them."""

from . import builtin as _builtin  # noqa: F401
from .injection import FunctionErrorInjectionPass, GraphErrorInjectionPass
from .registry import OptimizationPass, PassGroup, Registration, register, registered, unregister

__all__ = [
    "FunctionErrorInjectionPass", "GraphErrorInjectionPass", "OptimizationPass", "PassGroup", "Registration",
    "register", "registered", "unregister",
]  # fmt: skip
