"""What the stages of a data set do to the elements that pass."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ..core.opdef import Array
from ..errors import InvalidArgumentError
from ..shapes import Dims
from .measuring import Element

Item = TypeVar("Item")

_DRAWS_AT_ONCE = 1024


def shuffled(items: Iterator[Item], size: int, random: "np.random.Generator") -> Iterator[Item]:
    """Gives a random one of a buffer of `size` items, and puts the next in its place."""
    buffer = list(itertools.islice(items, size))
    draws = itertools.chain.from_iterable(
        iter(lambda: random.integers(size, size=_DRAWS_AT_ONCE).tolist(), None)
    )
    for item, at in zip(items, draws, strict=False):
        item, buffer[at] = buffer[at], item
        yield item
    yield from map(buffer.__getitem__, random.permutation(len(buffer)).tolist())


def repeated(start: Callable[[], Iterator[Item]], count: int) -> Iterator[Item]:
    """A negative count is for ever, unless there is nothing to repeat."""
    for _ in itertools.count() if count < 0 else range(count):
        items = start()
        if (first := next(items, None)) is None:
            return
        yield first
        yield from items


def cached(start: Callable[[], Iterator[Item]], passes: list[list[Item]]) -> Iterator[Item]:
    """`passes` holds the items of the first pass that reached the end."""
    if passes:
        yield from passes[0]
        return
    seen = []
    for item in start():
        seen.append(item)
        yield item
    passes[:] = passes or [seen]


def groups(items: Iterator[Item], size: int, drop_remainder: bool) -> Iterator[list[Item]]:
    while len(group := list(itertools.islice(items, size))) == size:
        yield group
    if group and not drop_remainder:
        yield group


def taken_rows(columns: Element, rows: list[int]) -> Element:
    index = np.array(rows)
    return tuple([column.take(index, axis=0) for column in columns])


def rows_of(element: Element) -> Iterator[Element]:
    lengths = {len(x) if x.ndim else None for x in element}
    if len(lengths) > 1 or None in lengths:
        raise InvalidArgumentError(
            f"the tensors must have one first size, got shapes {[x.shape for x in element]}"
        )
    return (tuple([x[at, ...] for x in element]) for at in range(len(element[0])))


def stacked(group: list[Element]) -> Element:
    columns = list(zip(*group, strict=True))
    try:
        return tuple([np.array(column) for column in columns])
    except ValueError:
        found = max(({x.shape for x in column} for column in columns), key=len)
        raise InvalidArgumentError(
            f"the elements of a batch must have one shape, got {sorted(found)[:4]}; use padded_batch"
        ) from None


def padded(group: list[Element], targets: Sequence[Dims], fills: Sequence[Array]) -> Element:
    return tuple(map(_padded, zip(*group, strict=True), targets, fills))


def _padded(column: Sequence[Array], target: Dims, fill: Array) -> Array:
    """An unknown size of the target is that of the largest element."""
    found = {x.shape for x in column}
    target = (None,) * column[0].ndim if target is None else target
    if any(len(shape) != len(target) for shape in found):
        raise InvalidArgumentError(f"elements of shapes {sorted(found)[:4]} cannot be padded to {target}")
    largest = tuple(map(max, zip(*found, strict=True)))
    sizes = [have if want is None else want for have, want in zip(largest, target, strict=True)]
    if any(have > size for have, size in zip(largest, sizes, strict=True)):
        raise InvalidArgumentError(
            f"the elements reach the shape {largest}, which is beyond padded_shapes {target}"
        )
    batch = np.full((len(column), *sizes), fill)
    for at, x in enumerate(column):
        batch[at, ...][tuple(map(slice, x.shape))] = x
    return batch
