"""`tw.data.Dataset`."""

import builtins
import collections.abc
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from ...monitoring.copying import Unpicklable
from .. import dtypes as dt
from .. import missing, nest, shapes
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, is_symbolic, static, to_array
from ..core.hooks import HOOKS
from ..errors import ArgumentValueError, ConversionError, InvalidArgumentError, UnimplementedError
from ..execution.context import context, executing_eagerly
from ..graph.autograph.operators import for_stmt
from ..graph.streams import Stream
from ..shapes import TensorSpec
from . import elements, feeds, stages, threads
from .elements import ElementFunction
from .iterators import Counter, Iterator, NumpyIterator, TracedIterator, as_handle, handle_in_trace, per_call
from .measuring import Element, Pass

AUTOTUNE = -1
INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2
MAX_PARALLEL_CALLS = 1024
_AUTOMATIC_PREFETCH = 4

Items: TypeAlias = collections.abc.Iterator[Any]


class Dataset(Stream, Unpicklable):
    """A sequence of tensors, or of tuples and dicts of them. A method's `name=` names its stage in the metrics."""

    def __init__(
        self,
        _spec: Any,
        _stage: str,
        _count: int,
        _start: Callable[[Pass, bool], Items],
        _columns: Element | None = None,
    ) -> None:
        self.element_spec, self._stage, self._count = _spec, _stage, _count
        self._start = _start
        """Gives the elements or, if the second argument says so, their row numbers in `_columns`."""
        self._columns = _columns
        """The arrays whose rows the elements are, if they are. A batch is then gathered from them in one step."""

    (
        list_files, flat_map, interleave, window, scan, sample_from_datasets, bucket_by_sequence_length, rebatch,
        with_options, unique, group_by_window,
    ) = (missing.Absent("data.Dataset") for _ in builtins.range(11))  # fmt: skip

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> "Dataset":
        """One element."""
        structure = elements.as_tensors(tensors)
        spec, values = (
            nest.map_structure(TensorSpec.from_tensor, structure),
            feeds.values_of(nest.flatten(structure)),
        )
        return Dataset(spec, name or "from_tensors", 1, lambda run, _: iter([values(run)]))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "Dataset":
        """The rows of a tensor, or of each in a tuple or dict."""
        structure = elements.as_tensors(tensors)
        leaves = nest.flatten(structure)
        if (
            not leaves
            or any(x._dims == () for x in leaves)
            or len(counts := {x.shape[0] for x in leaves} - {None}) > 1
        ):
            raise ArgumentValueError(
                f"from_tensor_slices needs tensors of one first size, got shapes {[x.shape for x in leaves]}"
            )
        count, values = min(counts, default=UNKNOWN_CARDINALITY), feeds.values_of(leaves)
        columns = (
            None if any(map(is_symbolic, leaves)) else tuple(np.ascontiguousarray(x._value()) for x in leaves)
        )

        def start(run: Pass, numbers: bool) -> Items:
            yield from builtins.range(count) if numbers else stages.rows_of(values(run))

        spec = _unbatched(nest.map_structure(TensorSpec.from_tensor, structure))
        return Dataset(spec, name or "from_tensor_slices", count, start, columns)

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[TensorLike] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "Dataset":
        """What `generator(*args)` yields. It is called anew for each pass."""
        if not callable(generator):
            raise ConversionError("from_generator takes the generator's function, not what calling it gives")
        spec = elements.signature(output_signature, output_types, output_shapes)
        convert = functools.partial(elements.generated, spec, nest.flatten(spec))
        arguments = [x if isinstance(x, str) else convert_to_tensor(x).numpy() for x in args or ()]

        def start(run: Pass, _: bool) -> Items:
            yield from builtins.map(convert, generator(*arguments))

        return Dataset(spec, name or "from_generator", UNKNOWN_CARDINALITY, start)

    @staticmethod
    def range(*args: TensorLike, output_type: dt.DTypeLike = dt.int64, name: str | None = None) -> "Dataset":
        """The numbers of Python's `range`."""
        bounds, dtype = [convert_to_tensor(x, dtype_hint=dt.int64) for x in args], dt.as_dtype(output_type)
        if not 1 <= len(bounds) <= 3 or any(x._dims != () or not x.dtype.is_integer for x in bounds):
            raise ArgumentValueError(f"range takes one to three whole numbers, got {args}")
        values = feeds.values_of(bounds)

        def start(run: Pass, _: bool) -> Items:
            yield from ((np.array(number, dtype.dtype),) for number in builtins.range(*values(run)))

        count = UNKNOWN_CARDINALITY if any(map(is_symbolic, bounds)) else len(builtins.range(*bounds))
        return Dataset(TensorSpec((), dtype), name or "range", count, start)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> "Dataset":
        """Elements with the structure of the data sets, until the shortest ends."""
        structure = datasets if not args else args[0] if len(args) == 1 else args
        parts = nest.flatten(structure)
        if isinstance(structure, list) or not parts or not all(isinstance(x, Dataset) for x in parts):
            raise ConversionError(f"zip takes data sets, in tuples and dicts, got {structure!r:.200}")
        counts = {x._count for x in parts}
        shortest = min(counts - {INFINITE_CARDINALITY}, default=INFINITE_CARDINALITY)
        count = UNKNOWN_CARDINALITY if UNKNOWN_CARDINALITY in counts else shortest

        def start(run: Pass, _: bool) -> Items:
            return (sum(row, ()) for row in builtins.zip(*[x._elements(run) for x in parts], strict=False))

        return Dataset(nest.map_structure(lambda x: x.element_spec, structure), name or "zip", count, start)

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Applies a function, which is traced now. The order is kept, however many calls run at once."""
        calls = _whole("num_parallel_calls", num_parallel_calls or 1, AUTOTUNE, MAX_PARALLEL_CALLS)
        function = ElementFunction("map", map_func, self.element_spec)

        def start(run: Pass, _: bool) -> Items:
            call, items = function.during(run), self._elements(run)
            if calls == 1 or (calls == AUTOTUNE and function.draws):  # Threads would draw in any order.
                return builtins.map(call, items)
            if calls == AUTOTUNE:
                return threads.mapped_autotuned(run, call, items)
            return threads.mapped_in_parallel(run, call, items, calls)

        return Dataset(function.spec, name or function.stage, self._count, start)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        return self._selected("filter", builtins.filter, predicate, name)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        return self._selected("take_while", itertools.takewhile, predicate, name)

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> "Dataset":
        """Draws from a buffer of the next `buffer_size` elements. One as large as the data set mixes it evenly."""
        size = _whole("buffer_size", buffer_size, UNKNOWN_CARDINALITY)
        if size < 1 and (size != UNKNOWN_CARDINALITY or self._count == INFINITE_CARDINALITY):
            raise InvalidArgumentError(f"shuffle: buffer_size must be 1 or more, got {size}")
        state = context()._random
        if seed is None:
            entropy = [int(state.stream(None).integers(2**63))]
        else:  # Data sets with one seed are shuffled alike, which keeps features beside their labels.
            entropy = [(state._seed or 0) % 2**64, int(seed) % 2**64]
        passes = itertools.repeat(0) if reshuffle_each_iteration is False else itertools.count()

        def shuffled(start: Callable[[], Items]) -> Items:
            random = np.random.default_rng([*entropy, next(passes)])
            return stages.shuffled(start(), sys.maxsize if size < 0 else size, random)

        return self._reordered(name or "shuffle", self._count, shuffled)

    def repeat(self, count: int | None = None, name: str | None = None) -> "Dataset":
        """`count` passes, or passes without end."""
        times = -1 if count is None else _whole("count", count, -1)
        if 0 in (times, self._count):
            total = 0
        else:
            total = INFINITE_CARDINALITY if times < 0 else self._resized(lambda n: n * times)
        return self._reordered(name or "repeat", total, lambda start: stages.repeated(start, times))

    def take(self, count: int, name: str | None = None) -> "Dataset":
        """The first `count` elements, or all for -1."""
        limit = _whole("count", count, -1)
        if limit < 0:
            return self
        total = limit if self._count == INFINITE_CARDINALITY else min(self._count, limit)
        return self._reordered(name or "take", total, lambda start: itertools.islice(start(), limit))

    def skip(self, count: int, name: str | None = None) -> "Dataset":
        """All but the first `count` elements, or none for -1."""
        first = _whole("count", count, -1)
        if first < 0:
            return self.take(0, name or "skip")
        total = self._resized(lambda n: max(n - first, 0))
        return self._reordered(name or "skip", total, lambda start: itertools.islice(start(), first, None))

    def shard(self, num_shards: int, index: int, name: str | None = None) -> "Dataset":
        """One element in every `num_shards`, from the one at `index`."""
        step = _whole("num_shards", num_shards, 1)
        first = _whole("index", index, 0, step - 1)
        total = self._resized(lambda n: len(builtins.range(first, n, step)))
        return self._reordered(
            name or "shard", total, lambda start: itertools.islice(start(), first, None, step)
        )

    def cache(self, filename: str = "", name: str | None = None) -> "Dataset":
        """Keeps the elements of the first complete pass in memory, and gives those from then on.

        A cache that is made inside a `tw.function` starts empty at each call.
        """
        if filename:
            raise UnimplementedError("cache keeps elements only in memory; call it without a file's name")
        kept = per_call(lambda: {False: [], True: []})  # The complete passes, of elements and of row numbers.

        def start(run: Pass, numbers: bool) -> Items:
            return stages.cached(lambda: self._items(run, numbers), kept(run)[numbers])

        return Dataset(self.element_spec, name or "cache", self._count, start, self._columns)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        size = _whole("batch_size", batch_size, 1)

        def start(run: Pass, _: bool) -> Items:
            if self._columns is not None and run.by_row_number:
                rows = stages.groups(self._items(run, True), size, drop_remainder)
                return builtins.map(functools.partial(stages.taken_rows, self._columns), rows)
            return builtins.map(stages.stacked, stages.groups(self._elements(run), size, drop_remainder))

        return self._batched(name or "batch", self.element_spec, size, drop_remainder, start)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Batches of elements that are padded at their ends: to the given sizes, or for None to the batch's largest."""
        size, spec = _whole("batch_size", batch_size, 1), self.element_spec
        specs = nest.flatten(spec)
        targets = [x.dims for x in specs]
        if padded_shapes is not None:
            targets = [shapes.as_dims(x) for x in elements.leaves_like(spec, padded_shapes, "padded_shapes")]
        if nest.is_nested(padding_values):
            values = elements.leaves_like(spec, padding_values, "padding_values")
        else:
            values = [padding_values] * len(specs)
        fills = [
            to_array(False if v is None else v, x.dtype) for v, x in builtins.zip(values, specs, strict=True)
        ]

        def start(run: Pass, _: bool) -> Items:
            return (
                stages.padded(x, targets, fills)
                for x in stages.groups(self._elements(run), size, drop_remainder)
            )

        padded = nest.rebuild(spec, builtins.map(TensorSpec.with_dims, specs, targets))
        return self._batched(name or "padded_batch", padded, size, drop_remainder, start)

    def unbatch(self, name: str | None = None) -> "Dataset":
        if any(x.dims == () for x in nest.flatten(self.element_spec)):
            raise ArgumentValueError(f"unbatch needs tensors of rank 1 or more, got {self.element_spec}")
        rows = nest.flatten(self.element_spec)[0].shape[0]
        count = self._resized(lambda n: UNKNOWN_CARDINALITY if rows is None and n else n * (rows or 0))

        def start(run: Pass, _: bool) -> Items:
            return itertools.chain.from_iterable(builtins.map(stages.rows_of, self._elements(run)))

        return Dataset(_unbatched(self.element_spec), name or "unbatch", count, start)

    def concatenate(self, dataset: "Dataset", name: str | None = None) -> "Dataset":
        ours, theirs = (nest.map_structure(lambda x: x.dtype, each.element_spec) for each in (self, dataset))
        if ours != theirs:
            raise ConversionError(
                f"concatenate needs one structure and the same dtypes, got {ours} and {theirs}"
            )
        counts = self._count, dataset._count
        total = sum(counts) if min(counts) >= 0 else UNKNOWN_CARDINALITY
        count = INFINITE_CARDINALITY if INFINITE_CARDINALITY in counts else total

        def start(run: Pass, _: bool) -> Items:
            return itertools.chain.from_iterable(each._elements(run) for each in (self, dataset))

        spec = nest.map_structure(shapes.widest, self.element_spec, dataset.element_spec)
        return Dataset(spec, name or "concatenate", count, start)

    def enumerate(self, start: int = 0, name: str | None = None) -> "Dataset":
        """Pairs of an int64 and an element."""
        first = _whole("start", start, -sys.maxsize)

        def numbered(run: Pass, _: bool) -> Items:
            return ((np.array(at, np.int64), *x) for at, x in builtins.enumerate(self._elements(run), first))

        return Dataset(
            (TensorSpec((), dt.int64), self.element_spec), name or "enumerate", self._count, numbered
        )

    def prefetch(self, buffer_size: int, name: str | None = None) -> "Dataset":
        """Runs the stages before it on a thread, up to `buffer_size` elements ahead."""
        size, stage = _whole("buffer_size", buffer_size, AUTOTUNE), name or "prefetch"
        if not size:
            return self

        def start(run: Pass, _: bool) -> Items:
            return threads.prefetched(run, stage, self._elements, _AUTOMATIC_PREFETCH if size < 0 else size)

        return Dataset(self.element_spec, stage, self._count, start)

    def apply(self, transformation_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        return transformation_func(self)

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """The last value of `state = reduce_func(state, element)`."""
        state = [elements.as_tensors(initial_state)]

        def step(element: Any) -> None:
            state[0] = elements.as_tensors(HOOKS.autograph(reduce_func)(state[0], element))

        for_stmt(
            self, None, step, state.copy, functools.partial(state.__setitem__, slice(None)), ["state"], {}
        )
        return state[0]

    def get_single_element(self, name: str | None = None) -> Any:
        if len(found := list(itertools.islice(self, 2))) != 1:
            raise InvalidArgumentError(
                f"the data set has {'more than one element' if found else 'no elements'}"
            )
        return found[0]

    def cardinality(self) -> Tensor:
        """The number of elements, INFINITE_CARDINALITY or UNKNOWN_CARDINALITY."""
        return convert_to_tensor(min(self._count, sys.maxsize), dt.int64)

    def as_numpy_iterator(self) -> collections.abc.Iterator[Any]:
        return NumpyIterator(Iterator(self))

    def __iter__(self) -> Iterator:
        return (
            Iterator(self)
            if executing_eagerly()
            else TracedIterator(self.element_spec, handle_in_trace(self))
        )

    def __len__(self) -> int:
        if self._count < 0:
            raise TypeError(
                f"the length of this data set is {'infinite' if self._count == INFINITE_CARDINALITY else 'unknown'}"
            )
        return self._count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Dataset {self._stage} element_spec={self.element_spec}>"

    def _items(self, run: Pass, numbers: bool) -> Items:
        if not numbers:
            return self._elements(run)
        return run.row_numbers(self._stage, self._start(run, True))

    def _elements(self, run: Pass) -> Items:
        if (columns := self._columns) is not None and run.by_row_number:
            return (tuple([x[at, ...] for x in columns]) for at in self._items(run, True))
        return run.elements(self._stage, self._start(run, False))

    def _reordered(
        self, stage: str, count: int, reorder: Callable[[Callable[[], Items]], Items]
    ) -> "Dataset":
        """A stage that never looks at the values of its items."""

        def start(run: Pass, numbers: bool) -> Items:
            return reorder(lambda: self._items(run, numbers))

        return Dataset(self.element_spec, stage, count, start, self._columns)

    def _selected(
        self, method: str, select: Any, predicate: Callable[..., Any], name: str | None
    ) -> "Dataset":
        function = ElementFunction(method, predicate, self.element_spec)
        if not isinstance(function.spec, TensorSpec) or not TensorSpec((), dt.bool).is_compatible_with(
            function.spec
        ):
            raise ArgumentValueError(f"the predicate of {method} must give one bool, got {function.spec}")

        def start(run: Pass, _: bool) -> Items:
            holds = function.during(run)
            return select(lambda element: holds(element)[0], self._elements(run))

        return Dataset(self.element_spec, name or function.stage, UNKNOWN_CARDINALITY, start)

    def _batched(
        self, stage: str, spec: Any, size: int, drop_remainder: bool, start: Callable[[Pass, bool], Items]
    ) -> "Dataset":
        rows = size if drop_remainder else None
        spec = nest.map_structure(lambda x: x.with_dims(None if x.dims is None else (rows, *x.dims)), spec)
        return Dataset(
            spec, stage, self._resized(lambda n: n // size if drop_remainder else -(-n // size)), start
        )

    def _resized(self, count: Callable[[int], int]) -> int:
        return self._count if self._count < 0 else count(self._count)

    def _start_in_trace(self) -> Callable[[], tuple[Tensor, Any]]:
        return iter(self)._start_in_trace()

    def _counter(self, start: int) -> Stream:
        return Counter(start)

    def _as_tensor(self) -> Tensor:
        return as_handle(self)

    def _from_tensor(self, handle: Tensor) -> "Dataset":
        passed: Any = feeds.values_of([handle])
        return _Argument(
            self.element_spec, "argument", self._count, lambda run, _: passed(run)[0].held._elements(run)
        )

    def _kind(self) -> Hashable:
        return super()._kind(), self._count


class _Argument(Dataset):
    """Stands for the data set that a call passes to a traced function. It is no stage of its own."""

    def _elements(self, run: Pass) -> Items:
        return self._start(run, False)


def _unbatched(spec: Any) -> Any:
    return nest.map_structure(lambda x: x.with_dims(x.dims and x.dims[1:]), spec)


def _whole(what: str, value: TensorLike, least: int, most: int = sys.maxsize) -> int:
    number = static(value)
    if isinstance(number, Tensor):
        raise UnimplementedError(f"{what} must be known when tracing; pass it as a Python number")
    if not isinstance(number, int) or not least <= number <= most:
        limits = f"from {least} to {most}" if most < sys.maxsize else f"of at least {least}"
        raise ArgumentValueError(f"{what} must be a whole number {limits}, got {number!r}")
    return number
