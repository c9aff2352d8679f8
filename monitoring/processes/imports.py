"""Runs a function when the program imports a module, without importing the module for it."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType

Hook = Callable[[ModuleType], object]


class _Waiting:
    """Hands a hook to wrapt once its module is looked for. Importing wrapt imports asyncio, which is slow."""

    def __init__(self) -> None:
        self.hooks: dict[str, list[Hook]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        hooks = self.hooks.pop(name, None)
        if hooks is None:
            return None
        try:
            from wrapt import register_post_import_hook
        except Exception:
            return None
        for hook in hooks:
            register_post_import_hook(hook, name)
        return importlib.util.find_spec(name)


_waiting = _Waiting()


def after_import(name: str, hook: Hook) -> None:
    """Calls `hook(module)` now, or once the module is imported. Its failure never reaches the importer."""

    def guarded(module: ModuleType) -> None:
        with suppress(Exception):
            hook(module)

    if name in sys.modules:
        guarded(sys.modules[name])
        return
    _waiting.hooks.setdefault(name, []).append(guarded)
    if _waiting not in sys.meta_path:
        sys.meta_path.insert(0, _waiting)
