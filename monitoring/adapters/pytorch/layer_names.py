"""Gives a PyTorch model's modules and parameters the labels of `/tapewatch/layer/*`."""

import gc
import time
import weakref
from functools import partial
from itertools import chain, compress, starmap
from operator import call
from typing import Any

from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

from ...layers import MAX_LAYERS, NONE, OTHER, ROOT, folded, plain
from ...registry import CollectionRegistry

Labels = tuple[str, str]
"""A root's name, and a layer's path in it."""
NO_LAYER = NONE, NONE

_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
"""The attributes under which `torch.compile`, FSDP and checkpointing keep the module that they wrap."""
_PROMPT_SEARCHES = 4
_SHARE_FOR_SEARCHES = 0.01
"""Of the run's time, after the first few. Each reads the whole heap, and a loop may make an optimizer for each task."""


class LayerNames:
    """The models that one run trains. Those that it was not given, it finds by their parameters."""

    def __init__(self, model: Any, name: str, registry: CollectionRegistry) -> None:
        self._roots: list[tuple[weakref.ref[Any], str]] = []
        self._searched: weakref.WeakSet[Any] | None = None if model is not None else weakref.WeakSet()
        self._admitted: set[Labels] = registry._attached.setdefault("torch_layers", set())
        self._searches, self._next_search = 0, 0.0
        self._given = model
        """Held, since it may be a wrapper that was made only for the call. Those that are found are not."""
        if model is not None:
            self._add(model, None if name == "default" else name)

    def _add(self, model: Any, name: str | None = None) -> None:
        inner = model
        while (key := _wrapped_key(inner)) is not None:
            inner = inner._modules[key]
        self._roots = [(root, label) for root, label in self._roots if root() is not None]
        taken = {label for _, label in self._roots}
        name = plain(name or type(inner).__name__.lower())
        names = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
        self._roots.append((weakref.ref(model), next(each for each in names if each not in taken)))

    def find_model(self, optimizer: Any) -> bool:
        """Looks for the model that an optimizer trains, unless that has been done. False if it has to wait."""
        if self._searched is None or optimizer in self._searched:
            return True
        began = time.perf_counter()
        if self._searches >= _PROMPT_SEARCHES and began < self._next_search:
            return False
        self._searched.add(optimizer)
        self._search(optimizer)
        self._searches += 1
        self._next_search = began + (time.perf_counter() - began) / _SHARE_FOR_SEARCHES
        return True

    def _search(self, optimizer: Any) -> None:
        wanted = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        wanted -= self.survey().keys()
        held = [(root, set(map(id, root.parameters()))) for root in (_outermost_modules() if wanted else ())]
        for root, parameters in sorted(held, key=lambda each: -len(each[1] & wanted)):
            if parameters & wanted:
                wanted -= parameters
                self._add(root)

    def survey(self) -> dict[int, Labels]:
        """By the id of each module and parameter. One that is used in two places has the first path."""
        found: dict[int, Labels] = {}
        for reference, root in self._roots:
            paths: dict[int, tuple[Any, str]] = {}
            _collect(reference(), "", paths)
            labels = folded({path for _, path in paths.values()})
            for module, path in paths.values():
                admitted = self._admit(root, labels[path])
                for member in (module, *module._parameters.values()):
                    if member is not None:
                        found.setdefault(id(member), admitted)
        return found

    def parameter_names(self) -> dict[int, str]:
        """PyTorch's own name for each parameter, by its id."""
        models = [model for reference, _ in self._roots if (model := reference()) is not None]
        return {id(parameter): name for model in models for name, parameter in model.named_parameters()}

    def _admit(self, root: str, layer: str) -> Labels:
        if len(self._admitted) < MAX_LAYERS:
            self._admitted.add((root, layer))
        while (root, layer) not in self._admitted:
            if layer == ROOT:
                return OTHER, OTHER
            layer = layer.rpartition("/")[0] or ROOT
        return root, layer


def _wrapped_key(module: Any) -> str | None:
    if isinstance(module, (DataParallel, DistributedDataParallel)):
        return "module"
    return next((key for key in _WRAPPED if key in module._modules), None)


def _collect(module: Any, path: str, paths: dict[int, tuple[Any, str]]) -> None:
    if module is not None and id(module) not in paths:
        paths[id(module)], wrapped = (module, path), _wrapped_key(module)
        for key, child in module._modules.items():
            _collect(child, path if key == wrapped else f"{path}/{key}".removeprefix("/"), paths)


def _outermost_modules() -> list[Any]:
    """An optimizer does not know its model, and a hook on the making of modules would miss copied and loaded ones."""
    objects: list[Any] = []
    found: list[Any] = []
    list_all = partial(objects.extend, chain.from_iterable(starmap(gc.get_objects, [()])))
    pick_modules = partial(found.extend, compress(objects, map(Module.__subclasscheck__, map(type, objects))))
    # One C call makes all three, so no other thread runs meanwhile. It would fail to finish building a tuple that
    # the list refers to. The list also holds itself, and would keep every tensor alive if it were not cleared.
    any(map(call, (list_all, pick_modules, objects.clear)))  # type: ignore[arg-type]
    modules = [module for module in found if "_modules" in vars(module)]
    children = {id(child) for module in modules for child in module._modules.values()}
    return [module for module in modules if id(module) not in children]
