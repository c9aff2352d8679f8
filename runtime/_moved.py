"""A pickle names the module of each class and function in it, so modules of version 0.1.0 keep their names."""

import importlib
import sys
from types import ModuleType

# For each former package, its modules by the package that now has them.
_MOVED = {
    "eager": {
        "core": "_tape _tensor conversion device_spec opdef registry sites",
        "execution": "cancellation context executor fault_set",
    },
    "devices": {"backends.custom": "calls parallel", "execution": "copies"},
    "ops": {
        "ops.algebra": "einsum linalg",
        "ops.lookup": "gathering indexing ranges",
        "ops.elementwise": "arithmetic selection trigonometry",
        "ops.nn": "activations convolution dropout embedding losses normalization pooling",
    },
    "training": {"data.labelled": "dataset loading"},
}
_RENAMED = {
    "eager": "core",
    "devices.custom": "backends.custom.device",
    "ops.parts": "ops.elementwise.components",
}


def keep_former_names() -> None:
    names = dict(_RENAMED)
    for former, packages in _MOVED.items():
        for package, modules in packages.items():
            names |= {f"{former}.{module}": f"{package}.{module}" for module in modules.split()}
    for old, new in names.items():
        sys.modules[f"{__package__}.{old}"] = sys.modules.get(f"{__package__}.{new}") or _stand_in(new)


def _stand_in(name: str) -> ModuleType:
    """For a module that is not imported yet, and need not be until a pickle asks for it."""

    def find(attribute: str) -> object:
        if attribute.startswith("__"):  # Tools such as `inspect` look through every module.
            raise AttributeError(attribute)
        return getattr(importlib.import_module(f"{__package__}.{name}"), attribute)

    module = ModuleType(f"{__package__}.{name}")
    vars(module)["__getattr__"] = find
    return module
