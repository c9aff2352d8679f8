"""Convolution and its two gradients as products that read the images and the filters where they lie.

Along one axis, tap `t` of output `o` reads input `o * stride - before + t * dilation`. Each of the three ops is a sum
over one of these indices, for each value of another. Near a border fewer terms lie inside the image, so the result is
cut into regions that have the same terms. So padding need not be stored or multiplied.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...ops.nn.windows import Axes, Axis
from .native._products import Plan

Shape = tuple[int, ...]

_PACKING_ROWS = 24  # Packing filters takes as long as multiplying this many rows by them.


class Walk(NamedTuple):
    """How often an index moves, and how far that takes it in each operand and in the result."""

    length: int
    a: int = 0
    b: int = 0
    out: int = 0

    def scaled(self, a: int, b: int, out: int) -> "Walk":
        return Walk(self.length, self.a * a, self.b * b, self.out * out)


class Region(NamedTuple):
    """Along one axis: where it starts, the places of the result that it fills, and the terms of each."""

    start: Walk
    places: Walk
    terms: Walk


def _runs(
    places: int, step: int, terms: int, gap: int, start: int, size: int
) -> Iterator[tuple[range, range]]:
    """Runs of places, each with the terms for which `start + place * step + term * gap` is in `range(size)`."""

    def inside(place: int) -> range:
        at = start + place * step
        low, high = (-at, size - 1 - at) if gap > 0 else (size - 1 - at, -at)
        return range(max(0, -(-low // gap)), min(terms, high // gap + 1))

    def bounds(place: int) -> tuple[int, int]:
        return min(inside(place).start, terms), max(inside(place).stop, 0)

    first = 0
    while first < places:  # Both bounds move one way, so a run's end can be found by halving.
        own = bounds(first)
        end = bisect.bisect(range(places), False, first, key=lambda place: bounds(place) != own)
        if inside(first):
            yield range(first, end), inside(first)
        first = end


def _forward_regions(axis: Axis, size: int) -> Iterator[Region]:
    """Images times filters give outputs."""
    for outputs, taps in _runs(axis.outputs, axis.stride, axis.taps, axis.dilation, -axis.before, size):
        first = outputs.start * axis.stride + taps.start * axis.dilation - axis.before
        start = Walk(1, first, taps.start, outputs.start)
        yield Region(start, Walk(len(outputs), a=axis.stride, out=1), Walk(len(taps), a=axis.dilation, b=1))


def _filter_regions(axis: Axis, size: int) -> Iterator[Region]:
    """Images times the outputs' gradient give taps, so taps and outputs change roles."""
    swapped = Axis(axis.outputs, axis.dilation, axis.stride, axis.before, axis.taps)
    return _forward_regions(swapped, size)


def _input_regions(axis: Axis, size: int) -> Iterator[Region]:
    """The outputs' gradient times filters gives inputs. Those that lie a stride apart are reached by the same taps."""
    shared = math.gcd(axis.stride, axis.dilation)
    tap_step, output_step = axis.stride // shared, axis.dilation // shared
    for tap in range(min(tap_step, axis.taps)):
        back, phase = divmod(tap * axis.dilation - axis.before, axis.stride)
        counts = len(range(phase, size, axis.stride)), len(range(tap, axis.taps, tap_step))
        for inputs, taps in _runs(counts[0], 1, counts[1], -output_step, -back, axis.outputs):
            output = inputs.start - back - taps.start * output_step
            start = Walk(1, output, tap + taps.start * tap_step, phase + inputs.start * axis.stride)
            places = Walk(len(inputs), a=1, out=axis.stride)
            yield Region(start, places, Walk(len(taps), a=-output_step, b=tap_step))


@functools.lru_cache(maxsize=256)
def prefers_padding(x: Shape, axes: Axes) -> bool:
    """Each region reads its taps anew, which for a few small images costs more than multiplying padding would."""
    whole = [Region(Walk(1), Walk(axis.outputs), Walk(axis.taps)) for axis in axes]
    cut = [list(_forward_regions(axis, size)) for axis, size in zip(axes, x[1:3], strict=True)]

    def cost(downs: list[Region], acrosses: list[Region]) -> int:
        rows = (sum(each.places.length * each.terms.length for each in along) for along in (downs, acrosses))
        taps = (sum(each.terms.length for each in along) for along in (downs, acrosses))
        return x[0] * math.prod(rows) + _PACKING_ROWS * math.prod(taps)

    return cost(whole[:1], whole[1:]) < cost(*cut)


def _grid(*walks: Walk) -> list[int]:
    """The numbers of a Grid of product.h. Walks that run on from each other are joined, which makes loops longer."""
    joined: list[Walk] = []
    for walk in walks:
        if joined and joined[-1][1:] == walk.scaled(*[walk.length] * 3)[1:]:
            joined[-1] = walk._replace(length=joined[-1].length * walk.length)
        elif walk.length != 1:
            joined.append(walk)
    return [number for field in zip(*[Walk(1)] * (3 - len(joined)), *joined, strict=True) for number in field]


def _plan(
    shapes: tuple[Shape, Shape, Shape],
    regions: Callable[[Axis, int], Iterator[Region]],
    axes: Axes,
    image: Shape,
    *,
    groups: Walk,
    columns: Walk,
    rows: Callable[[Walk, Walk], tuple[Walk, ...]],
    terms: Callable[[Walk, Walk], tuple[Walk, ...]],
) -> Plan:
    """`shapes` are those of the operands and the result. `rows` and `terms` add the walks that are not spatial."""
    if not all(map(math.prod, shapes)):
        return Plan([], *shapes)
    if math.prod(shapes[2]) >> 60:
        raise MemoryError(f"Unable to allocate an array of shape {shapes[2]}")
    # Filters, unlike images, start with their height.
    is_filters = False, regions is not _filter_regions, regions is _filter_regions
    pitches = [
        [math.prod(shape[axis + 2 - filters :]) for shape, filters in zip(shapes, is_filters, strict=True)]
        for axis in (0, 1)
    ]
    downs, acrosses = (
        [Region(*(walk.scaled(*pitch) for walk in region)) for region in regions(axis, size)]
        for axis, size, pitch in zip(axes, image[1:3], pitches, strict=True)
    )
    if groups.length > 1 and groups[1:] == (1, 1, 1):  # Depthwise: the channels fill the vectors.
        groups, columns = Walk(1), groups
    pairs = sorted(  # The largest first, so that threads finish together.
        itertools.product(downs, acrosses), key=lambda pair: -pair[0].places.length * pair[1].places.length
    )
    products = [
        [
            *(first + second for first, second in zip(down.start[1:], across.start[1:], strict=True)),
            *_grid(groups),
            *_grid(*rows(down.places, across.places)),
            *_grid(*terms(down.terms, across.terms)),
            *columns[:3],
        ]
        for down, across in pairs
    ]
    return Plan(products, *shapes)


def _groups(x: Shape, filters: Shape) -> tuple[int, int, int]:
    """Their number, and the channels that each takes and gives."""
    count = max(x[3] // max(filters[2], 1), 1)
    return count, filters[2], filters[3] // count


@functools.lru_cache(maxsize=256)
def forward(x: Shape, filters: Shape, y: Shape, axes: Axes) -> Plan:
    """It takes images and filters."""
    count, taken, given = _groups(x, filters)
    batch = Walk(x[0], a=math.prod(x[1:]), out=math.prod(y[1:]))
    return _plan(
        (x, filters, y), _forward_regions, axes, x,
        groups=Walk(count, taken, given, given),
        columns=Walk(given, b=1),
        rows=lambda down, across: (batch, down, across),
        terms=lambda down, across: (down, across, Walk(taken, a=1, b=filters[3])),
    )  # fmt: skip


@functools.lru_cache(maxsize=256)
def input_gradient(x: Shape, filters: Shape, y: Shape, axes: Axes) -> Plan:
    """It takes the outputs' gradient and filters."""
    count, taken, given = _groups(x, filters)
    batch = Walk(x[0], a=math.prod(y[1:]), out=math.prod(x[1:]))
    return _plan(
        (y, filters, x), _input_regions, axes, x,
        groups=Walk(count, given, given, taken),
        columns=Walk(taken, b=filters[3]),
        rows=lambda down, across: (batch, down, across),
        terms=lambda down, across: (down, across, Walk(given, a=1, b=1)),
    )  # fmt: skip


@functools.lru_cache(maxsize=256)
def filter_gradient(x: Shape, filters: Shape, y: Shape, axes: Axes) -> Plan:
    """It takes images and the outputs' gradient."""
    count, taken, given = _groups(x, filters)
    batch = Walk(x[0], a=math.prod(x[1:]), b=math.prod(y[1:]))
    return _plan(
        (x, y, filters), _filter_regions, axes, x,
        groups=Walk(count, taken, given, given),
        columns=Walk(given, b=1),
        rows=lambda down, across: (down, across, Walk(taken, a=1, out=filters[3])),
        terms=lambda down, across: (batch, down, across),
    )  # fmt: skip
