"""What is looked at on sampled steps only: gradients, weights, dead units and saved activations.

It all runs in NumPy and not in ops, so that it changes no count, and a failure here never reaches the training loop.
"""

import functools
import logging
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...monitoring import CollectionRegistry, catalogue
from ...monitoring.layers import NONE
from ..core import scopes
from ..core._dispatch import Scope
from ..core._layers import LayerPath
from ..core._tape import Recorder
from ..core._tensor import Memory, Operand, Tensor
from ..core.opdef import Array
from .fault_set import FaultSet
from .layers import Labels, LayerTable

_WATCHED_WEIGHTS = 4096
"""How many of a variable's elements are compared across an update. A whole copy would raise the peak of memory."""
_WORTH_LISTING = 100_000
_BLOCK = 1 << 16

VARIABLES: dict[int, weakref.ref[Any]] = {}
"""Every live variable."""


def note_variable(variable: Operand) -> None:
    VARIABLES[id(variable)] = weakref.ref(variable, functools.partial(VARIABLES.pop, id(variable)))


def variables_in(accounts: Iterable[Memory]) -> list[Any]:
    accounts = list(accounts)
    alive = (reference() for reference in list(VARIABLES.values()))
    return [v for v in alive if v is not None and v._memory in accounts]


def size_of(operand: Operand) -> int:
    return math.prod(size or 0 for size in operand._dims or ()) * operand.dtype.size


class LayerSamples:
    """Writes the sampled gauges of one registry."""

    def __init__(self, registry: CollectionRegistry) -> None:
        self.table = LayerTable(registry)
        self.top = LayerPath(self.table)
        self.accounts: dict[str, Memory] = {}
        """Each device's memory. Contexts that share a registry share its series, and so the accounts behind them."""
        self._saved = catalogue.LAYER_SAVED_ACTIVATIONS.on(registry)
        self._gradient_norm = catalogue.LAYER_GRADIENT_NORM.on(registry)
        self._weight_norm = catalogue.LAYER_WEIGHT_NORM.on(registry)
        self._update_ratio = catalogue.LAYER_UPDATE_RATIO.on(registry)
        self._dead_units = catalogue.LAYER_DEAD_UNITS.on(registry)
        self.errors = catalogue.LAYER_SAMPLE_ERRORS.on(registry).get_cell()
        self._gradient_bytes = 0
        self.saved_by_layer: Counter[Labels] = Counter()
        self._failed = False
        held = catalogue.TENSOR_HELD.on(registry)
        held.get_cell("weights").set(lambda: sum(self.variable_bytes(slots=False).values()))
        held.get_cell("optimizer_state").set(lambda: sum(self.variable_bytes(slots=True).values()))
        held.get_cell("gradients").set(lambda: self._gradient_bytes)
        held.get_cell("activations").set(lambda: self.saved_by_layer.total())

    def variable_bytes(self, slots: bool) -> dict[Any, int]:
        variables = variables_in(self.accounts.values())
        return {v.ref(): size_of(v) for v in variables if v._is_optimizer_state == slots}

    @staticmethod
    def of(registry: CollectionRegistry) -> "LayerSamples":
        return registry._attached.get("layers") or registry._attached.setdefault(
            "layers", LayerSamples(registry)
        )

    def largest_holders(self, kept: Iterable[tuple[LayerPath, Array]]) -> str:
        """For an error that says that memory has run out. `kept` is what the open tapes have saved."""
        holders: Counter[tuple[str, Labels]] = Counter()
        for kind, slots in (("weights", False), ("optimizer state", True)):
            for reference, size in self.variable_bytes(slots).items():
                holders[kind, (NONE, NONE) if slots else self.table.find(reference.deref())] += size
        for labels, size in (self.bytes_by_layer(kept) or self.saved_by_layer).items():
            holders["saved activations", labels] += size
        lines = [
            f"\n  {size / 1e6:,.1f} MB of {kind}{'' if layer == NONE else f' in {layer} of {root}'}"
            for (kind, (root, layer)), size in holders.most_common(5)
            if size >= _WORTH_LISTING
        ]
        return "".join(["\nThe largest holders of memory are:", *lines] if lines else [])

    @contextmanager
    def _guarded(self, faults: FaultSet, what: str) -> Iterator[Callable[[], None]]:
        """Gives a function that raises the faults injected at the site `sample`."""

        def inject() -> None:
            for injection in faults.choose("sample", [what]):
                injection.before()

        try:
            with np.errstate(all="ignore"):
                yield inject
        except Exception:
            self.errors.increase_by(1)
            if not self._failed:
                self._failed = True
                logging.getLogger("tapewatch").exception("Sampling %s failed. Training goes on.", what)

    def before_update(
        self, faults: FaultSet, gradients: Sequence[Array], groups: Sequence[Sequence[Any]]
    ) -> Callable[[], None]:
        """Records the norms of gradients and weights. What it gives records the update's size, once that is made."""
        layers: dict[Labels, list[tuple[Any, Array]]] = defaultdict(list)
        with self._guarded(faults, "gradients") as inject:
            inject()
            self._gradient_bytes = sum(g.nbytes for g in gradients)
            squares: dict[Labels, Array] = defaultdict(lambda: np.zeros(2))
            for g, (variable, *_) in zip(gradients, groups, strict=True):
                labels = self.table.owner(variable).labels
                squares[labels] += _sum_of_squares(g), _sum_of_squares(variable._array)
                layers[labels].append((variable, _some_of(variable._array)))
            for labels, (of_gradients, of_weights) in squares.items():
                self._gradient_norm.get_cell(*labels).set(math.sqrt(of_gradients))
                self._weight_norm.get_cell(*labels).set(math.sqrt(of_weights))
        return functools.partial(self._after_update, faults, layers)

    def _after_update(self, faults: FaultSet, layers: dict[Labels, list[tuple[Any, Array]]]) -> None:
        with self._guarded(faults, "updates"):
            for labels, watched in layers.items():
                change = weights = 0.0
                for variable, before in watched:
                    scale = variable._array.size / max(before.size, 1)
                    change += scale * _sum_of_squares(_some_of(variable._array) - before)
                    weights += scale * _sum_of_squares(before)
                if weights:  # The ratio means nothing for weights that start at zero.
                    self._update_ratio.get_cell(*labels).set(math.sqrt(change / weights))

    def rectified(self, faults: FaultSet, layer: LayerPath, output: Array) -> None:
        """A unit is a place on the last axis."""
        with self._guarded(faults, "dead_units") as inject:
            inject()
            if output.ndim > 1 and output.size:
                alive = output.any(axis=tuple(range(output.ndim - 1)))
                self._dead_units.get_cell(layer.root, layer.label).set(1 - float(alive.mean()))

    def saved(self, faults: FaultSet, kept: Iterable[tuple[LayerPath, Array]]) -> None:
        with self._guarded(faults, "activations") as inject:
            inject()
            now = self.bytes_by_layer(kept)
            roots = {root for root, _ in now} - {NONE}
            # Another model's figures stay, as when a GAN's two halves take turns.
            stale = {labels: 0 for labels in self.saved_by_layer if labels[0] in roots or labels[0] == NONE}
            self.saved_by_layer = Counter({**self.saved_by_layer, **stale, **now})
            for labels, size in (stale | now).items():
                self._saved.get_cell(*labels).set(size)

    def bytes_by_layer(self, kept: Iterable[tuple[LayerPath, Array]]) -> dict[Labels, int]:
        """Each buffer counts once, for the first layer that keeps it. A variable's buffer is no activation."""
        seen = {id(_buffer(v._array)) for v in variables_in(self.accounts.values()) if v._storage is None}
        sizes: Counter[Labels] = Counter()
        for layer, array in kept:
            if id(buffer := _buffer(array)) not in seen:
                seen.add(id(buffer))
                sizes[layer.root, layer.label] += buffer.nbytes
        return dict(sizes)


def saved_by(recorder: Recorder) -> Iterator[tuple[LayerPath, Array]]:
    """The arrays that a tape keeps for its backward pass, each with the layer of the op that needs it."""
    if recorder.first_layer is None or recorder.first_layer.table is None:  # It is empty, or part of a trace.
        return
    for record in recorder.records:
        for x in (*record.inputs, *record.outputs):
            if type(x) is Tensor and x._storage is None:
                yield record._layer, x._value()


def saved_by_open_tapes(scope: Scope) -> list[tuple[LayerPath, Array]]:
    return [
        kept for each in scopes.interceptors(scope) if isinstance(each, Recorder) for kept in saved_by(each)
    ]


def _buffer(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _some_of(array: Array) -> Array:
    """The stride is odd, so that it does not stay in one column of a matrix whose width is a power of two."""
    return array.reshape(-1)[:: array.size // _WATCHED_WEIGHTS | 1].astype(np.float64)


def _sum_of_squares(array: Array) -> float:
    """In float64, where no square of a float32 overflows or vanishes, and in blocks, to take little memory."""
    flat = array.reshape(-1)
    blocks = (flat[at : at + _BLOCK].astype(np.float64) for at in range(0, flat.size, _BLOCK))
    return float(sum(np.einsum("i,i", block, block) for block in blocks))
