"""Gives layer paths their labels and metric cells, and keeps the number of series bounded."""

import functools
import weakref
from typing import Any, NamedTuple

from ...monitoring import CollectionRegistry, catalogue
from ...monitoring.layers import MAX_LAYERS, NONE, OTHER, ROOT, folded, plain
from ..core._layers import LayerMeters, LayerPath
from ..core._tensor import Operand
from ..core.hooks import HOOKS

Labels = tuple[str, str]
"""A root's name, and a layer's path in it."""


class Owner(NamedTuple):
    """The layer that holds a variable. `_entry.pyx` reads these fields by position."""

    variable: weakref.ref[Any]
    labels: Labels
    update_meters: LayerMeters
    size: float


class Model:
    """An outermost module, with the label of each module and variable in it."""

    def __init__(self, top: LayerPath) -> None:
        self.top = top
        self._labels: dict[int, tuple[weakref.ref[Any], str]] = {}

    def known_label(self, member: object) -> str | None:
        reference, label = self._labels.get(id(member), (None, None))
        return label if reference is not None and reference() is member else None

    def label_of(self, member: object) -> str | None:
        """None for a module that the root calls but does not hold."""
        if self.known_label(member) is None:
            self.survey()
        return self.known_label(member)

    def survey(self) -> None:
        root = self.top.module and self.top.module()
        try:
            members = {} if root is None else HOOKS.members_of(root)
        except Exception:  # Such as for a list that is nested too deep. Its layers then go by their names.
            return
        modules = [path for path, member in members.items() if not isinstance(member, Operand)]
        labels = folded(modules)
        old, new = self._labels, {}
        for path, member in members.items():
            while path and path not in labels:  # A variable goes with the nearest module that holds it.
                path = path.rpartition("/")[0]
            new[id(member)] = weakref.ref(member), labels.get(path, ROOT)
        self._labels = new
        if any(key in old and old[key][1] != label for key, (_, label) in new.items()):
            self.top.forget_children()  # Layers have moved, as when one is inserted into a list.


class LayerTable:
    """The layers that have been seen in one registry."""

    def __init__(self, registry: CollectionRegistry) -> None:
        metrics = (
            catalogue.LAYER_TIME,
            catalogue.LAYER_FLOPS,
            catalogue.LAYER_BYTES,
            catalogue.LAYER_EXECUTIONS,
        )
        self._counters = [metric.on(registry) for metric in metrics]
        self._meters: dict[tuple[str, str, str], LayerMeters] = {}
        self._admitted: set[Labels] = {(NONE, NONE)}
        self._models: dict[int, tuple[weakref.ref[Any], Model]] = {}
        self.owners: dict[int, Owner] = {}

    def label(self, path: LayerPath) -> None:
        """Sets the model, root and label of a new path."""
        parent, module = path.parent, path.module and path.module()
        if parent is None:
            path.root, path.label = NONE, NONE
            return
        path.model, fallback = parent.model, (parent.root, parent.label)
        if path.name is None:
            wanted = fallback
        elif module is not None and parent.model is None:
            path.model, wanted, fallback = Model(path), (plain(path.name), ROOT), (OTHER, OTHER)
            self._models[id(module)] = _until_freed(module, self._models), path.model
            self.owners.clear()  # A variable that had no layer may have one now.
        elif module is not None and parent.model and (label := parent.model.label_of(module)) is not None:
            wanted = parent.root, label
        else:
            prefix = "" if parent.label in (NONE, ROOT) else f"{parent.label}/"
            wanted = parent.root, plain(prefix + path.name)
        path.root, path.label = self._admit(wanted, fallback)

    def _admit(self, wanted: Labels, fallback: Labels) -> Labels:
        if wanted not in self._admitted and len(self._admitted) >= MAX_LAYERS:
            return fallback
        self._admitted.add(wanted)
        return wanted

    def meters(self, root: str, layer: str, phase: str) -> LayerMeters:
        if (found := self._meters.get((root, layer, phase))) is None:
            cells = [counter.get_cell(root, layer, phase) for counter in self._counters]
            found = self._meters.setdefault((root, layer, phase), LayerMeters(*cells))
        return found

    def owner(self, variable: Operand) -> Owner:
        if (found := self.owners.get(id(variable))) is None:
            labels, size = self.find(variable), float(variable.shape.num_elements() or 1)
            found = Owner(_until_freed(variable, self.owners), labels, self.meters(*labels, "update"), size)
            self.owners[id(variable)] = found
        return found

    def find(self, variable: Operand) -> Labels:
        # A layer that was once called by itself is a root too, so the model that holds the most comes first.
        models = [model for _, model in list(self._models.values())]
        if not any(model.known_label(variable) for model in models):
            for model in models:
                model.survey()
        for model in sorted(models, key=lambda model: -len(model._labels)):
            if (label := model.known_label(variable)) is not None:
                return self._admit((model.top.root, label), (model.top.root, model.top.label))
        return NONE, NONE


def _until_freed(member: object, table: dict[int, Any]) -> weakref.ref[Any]:
    """A reference that removes the member's entry from the table when the member goes."""
    return weakref.ref(member, functools.partial(table.pop, id(member)))
