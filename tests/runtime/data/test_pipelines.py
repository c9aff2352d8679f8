"""`tw.data`, with `tf.data` as the oracle."""

import collections
import itertools
import threading

import numpy as np
import pytest

import tapewatch.runtime as tw

Dataset = tw.data.Dataset
ELEMENTS, TIME, WAIT, FILL, ERRORS = (
    f"/tapewatch/data/{name}" for name in ("elements", "stage_time", "wait_time", "prefetch_fill", "errors")
)
X, Y = np.arange(14, dtype=np.float32).reshape(7, 2), np.arange(7)
Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(autouse=True)
def _own_context(registry):
    with tw.Context(registry):
        yield


def ragged(tf):
    def rows(count):
        for n in range(count):
            yield {"ids": [n] * (n % 3), "label": n}

    spec = {"ids": tf.TensorSpec([None], tf.int32), "label": tf.TensorSpec([], tf.float32)}
    return tf.data.Dataset.from_generator(rows, args=[5], output_signature=spec)


def odd_or_halved(x):
    if x % 2 == 0:
        x //= 2
    return x


# Each takes the library, its Dataset, and the slices of (X, Y).
PIPELINES = [
    lambda tf, D, d: d,
    lambda tf, D, d: D.from_tensor_slices({"b": [[1, 2], [3, 4]], "a": Pair([1.5, 2.5], ([True, False],))}),
    lambda tf, D, d: D.from_tensors((X, [1, 2])).repeat(2),
    lambda tf, D, d: D.range(10, 0, -3, output_type=tf.float32),
    lambda tf, D, d: D.range(0).repeat(),
    lambda tf, D, d: D.zip({"n": D.range(3), "d": (d, d.repeat())}),
    lambda tf, D, d: D.zip(d, D.range(9).filter(lambda n: n > 3)),
    lambda tf, D, d: d.map(lambda x, y: [x * 2, {"y": y + 1}], num_parallel_calls=3),
    lambda tf, D, d: D.range(20).map(odd_or_halved, tf.data.AUTOTUNE).take_while(lambda n: n < 12),
    lambda tf, D, d: d.batch(3),
    lambda tf, D, d: d.batch(3, drop_remainder=True).unbatch(),
    lambda tf, D, d: d.map(lambda x, y: x).batch(2).batch(3, True).prefetch(tf.data.AUTOTUNE),
    lambda tf, D, d: d.batch(4).unbatch().enumerate(5),
    lambda tf, D, d: d.repeat().skip(5).shard(3, 1).take(8).batch(5),
    lambda tf, D, d: d.skip(-1).concatenate(d.take(-1).skip(9)).concatenate(d.take(2)),
    lambda tf, D, d: d.batch(2, True).concatenate(d.batch(3, True)),
    lambda tf, D, d: d.shard(3, 2).cache().repeat(2).shuffle(1),
    lambda tf, D, d: ragged(tf).padded_batch(2),
    lambda tf, D, d: ragged(tf).padded_batch(2, {"ids": [3], "label": []}, {"ids": -1, "label": 0.0}, True),
    lambda tf, D, d: ragged(tf).map(lambda x: x["ids"]).padded_batch(4, [None], 7).prefetch(1),
    lambda tf, D, d: D.from_generator(lambda: [(1, [2.0])], (tf.int64, tf.float32), ([], [None])),
]


def outline(tf, dataset):
    def each(describe, structure):
        return tf.nest.map_structure(describe, structure)

    def value(x):
        return f"{x.dtype} {x.shape} {x.tolist()}"

    spec = each(lambda x: f"{x.dtype.name} {x.shape.as_list()}", dataset.element_spec)
    tensors = [each(lambda x: value(x.numpy()), element) for element in dataset]
    return spec, int(dataset.cardinality()), tensors, [each(value, x) for x in dataset.as_numpy_iterator()]


@pytest.mark.parametrize("pipeline", PIPELINES, ids=range(len(PIPELINES)))
def test_elements_specs_and_cardinality_are_tensorflows(pipeline):
    tf = pytest.importorskip("tensorflow")
    ours, theirs = (
        outline(lib, pipeline(lib, lib.data.Dataset, lib.data.Dataset.from_tensor_slices((X, Y))))
        for lib in (tw, tf)
    )
    assert ours == theirs


def numbers(dataset):
    return [int(x) for x in dataset.as_numpy_iterator()]


def test_a_shuffle_differs_between_passes_and_follows_its_seeds():
    def passes(global_seed, **options):
        tw.random.set_seed(global_seed)
        dataset = Dataset.from_tensor_slices(range(50)).shuffle(50, **options)
        return numbers(dataset), numbers(dataset)

    first, second = passes(0)
    assert sorted(first) == sorted(second) == list(range(50)) != first != second
    assert passes(0) == (first, second) != passes(1)
    assert passes(0, reshuffle_each_iteration=False) == (first, first)
    a, b = (
        numbers(each.shuffle(9, seed=3))
        for each in (Dataset.range(50), Dataset.from_tensor_slices(range(50)))
    )
    assert a == b
    assert all(number < at + 9 for at, number in enumerate(a))


def test_a_full_buffer_gives_every_order_about_as_often():
    rows = Dataset.from_tensor_slices([0, 1, 2]).shuffle(3, seed=0).repeat(600).batch(3).as_numpy_iterator()
    counts = collections.Counter(map(tuple, rows))
    assert counts.keys() == set(itertools.permutations(range(3)))
    assert all(70 < count < 130 for count in counts.values())


def test_a_cache_keeps_only_a_complete_pass():
    made = []
    dataset = Dataset.from_generator(lambda: (made.append(n) or n for n in range(4)), tw.int32).cache()
    assert numbers(dataset.take(2)) == [0, 1]
    assert numbers(dataset) == numbers(dataset) == [0, 1, 2, 3]
    assert made == [0, 1, 0, 1, 2, 3]


def test_arrays_are_copied_on_the_way_in_and_out():
    source = np.zeros((2, 2))
    dataset = Dataset.from_tensor_slices(source)
    source += 1
    next(dataset.as_numpy_iterator())[:] = 2
    assert not np.any(list(dataset))


def test_a_traced_loop_reads_the_data_at_every_call_and_trains_as_an_eager_one():
    dataset = Dataset.from_tensor_slices((X / 10, Y.astype(np.float32))).batch(2).prefetch(1)

    def train(w):
        for step, (x, y) in enumerate(dataset):
            with tw.GradientTape() as tape:
                loss = tw.reduce_mean((tw.reduce_sum(x * w, 1) - y) ** 2)
            w.assign_sub(0.1 * tape.gradient(loss, w))
            if loss < 0.1 or step == 2:
                break
        return step, loss, dataset.reduce(0.0, lambda total, pair: total + tw.reduce_sum(pair[1]))

    eager, traced, function = tw.Variable([0.0, 9.0]), tw.Variable([0.0, 9.0]), tw.function(train)
    for _ in range(6):
        np.testing.assert_allclose(function(traced), train(eager), rtol=1e-4)
    assert function.experimental_get_tracing_count() == 1


def test_a_trace_advances_an_iterator_only_by_what_it_takes():
    iterator = iter(Dataset.range(6))

    @tw.function
    def take():
        total = next(iterator)
        for number in iterator:
            total += number
            if number % 2:
                break
        return total

    assert [int(take()), int(next(iterator)), int(take())] == [1, 2, 12]
    with pytest.raises(tw.errors.OutOfRangeError, match="no more elements"):
        take()


def test_one_trace_serves_data_sets_and_iterators_of_one_kind_and_keeps_none():
    @tw.function
    def total(dataset, iterator):
        return dataset.skip(1).reduce(next(iterator), tw.add)

    for start in (0, 10):
        held = [Dataset.range(start, start + 3), iter(Dataset.range(start, 99).prefetch(1))]
        assert total(*held) == 3 * start + 3
        concrete = total.get_concrete_function(*held)
        assert concrete(*held) == 3 * start + 4
        end_threads(held.clear)
    assert total.experimental_get_tracing_count() == 1
    with pytest.raises(TypeError, match="like the one traced"):
        concrete(Dataset.range(3).batch(1), iter(Dataset.range(1)))


def test_a_traced_loop_takes_enumerate_and_zip():
    def total(iterator):
        found = tw.constant(0, tw.int64)
        for at, (a, b) in enumerate(zip(Dataset.range(9), iterator, strict=False), 2):
            found += at * a * b
        return found

    assert tw.function(total)(iter(Dataset.range(4, 7))) == total(iter(Dataset.range(4, 7))) == 63


def test_a_data_set_may_be_made_of_traced_tensors():
    def weighted(x, count):
        rows = Dataset.from_tensor_slices(x).map(lambda row: row * tw.cast(count, x.dtype))
        total = tw.zeros([2])
        for row, scale, shift in Dataset.zip(rows, Dataset.range(count), Dataset.from_tensors(x[0]).repeat()):
            total += row * tw.cast(scale, x.dtype) + shift
        return total

    traced = tw.function(weighted, [tw.TensorSpec([None, 2]), tw.TensorSpec([], tw.int32)])
    for x, count in [(X, 3), (X[2:4], 5)]:
        np.testing.assert_allclose(traced(x, count), weighted(tw.constant(x), count))


def test_a_cache_made_in_a_trace_lasts_for_one_call():
    seen = []

    @tw.function
    def twice(x):
        dataset = Dataset.from_tensor_slices(x).map(lambda n: (tw.numpy_function(seen.append, [n], []), n)[1])
        return dataset.cache().repeat(2).reduce(0, tw.add)

    assert [int(twice(tw.constant(x))) for x in ([1, 2], [10, 20])] == [6, 60]
    assert seen == [1, 2, 10, 20]
    total = tw.function(lambda dataset: dataset.cache().reduce(np.int64(0), tw.add))
    assert [int(total(Dataset.range(start, start + 2))) for start in (0, 5)] == [1, 11]


def test_each_stage_counts_its_elements_and_its_own_time(watched, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def decode(x, y):
        return tw.numpy_function(lambda x: clock.__setitem__(0, clock[0] + 1) or x, [x], x.dtype)

    list(Dataset.from_tensor_slices((X, Y)).shuffle(7).map(decode).batch(2, name="pairs").prefetch(1))
    stages = ["from_tensor_slices", "shuffle", "map(decode)", "pairs", "prefetch"]
    assert [watched.value(ELEMENTS, stage=stage) for stage in stages] == [7, 7, 7, 4, 4]
    assert [watched.value(TIME, stage=stage) for stage in stages[:4]] == [0, 0, 7, 0]
    assert watched.value(FILL, stage="prefetch") == 5
    before = watched.value(WAIT)
    list(Dataset.from_tensor_slices((X, Y)).map(decode))
    assert watched.value(WAIT) - before == 7


def test_prefetching_fills_its_buffer_and_goes_no_further():
    made, full = [], threading.Event()

    def rows():
        for number in itertools.count():
            made.append(number)
            if number == 2:
                full.set()
            yield number

    held = [iter(Dataset.from_generator(rows, tw.int32).prefetch(2))]
    assert next(held[0]) == 0
    assert full.wait(120)
    end_threads(held.clear)
    assert made == [0, 1, 2]


def end_threads(end):
    threads = [each for each in threading.enumerate() if each.name.startswith("tapewatch-data")]
    assert threads
    end()
    for thread in threads:
        thread.join(120)
        assert not thread.is_alive()


def test_threads_end_when_their_iterator_is_dropped_or_fails():
    endless = Dataset.range(3).repeat().prefetch(2).map(lambda n: n, 2).prefetch(2)
    held = [iter(endless)]
    next(held[0])
    end_threads(held.clear)

    iterator, errors = iter(endless.map(lambda n: tw.debugging.assert_less(n, 1) or n)), []
    next(iterator)

    def fail():
        with pytest.raises(tw.errors.InvalidArgumentError) as caught:
            next(iterator)
        errors.append(caught)  # Its traceback holds the stages.

    end_threads(fail)
    with pytest.raises(tw.errors.FailedPreconditionError, match="has failed"):
        next(iterator)


def test_parallel_calls_overlap_and_keep_their_order():
    meeting = threading.Barrier(3, timeout=120)
    dataset = Dataset.range(6).map(
        lambda n: tw.numpy_function(lambda n: (meeting.wait(), n)[1], [n], n.dtype), 3
    )
    assert numbers(dataset) == list(range(6))


def test_a_failure_comes_in_its_turn_and_is_counted_once_at_its_stage(watched):
    def rows():
        yield from (0, 1)
        raise OSError("the disk is gone")

    seen = []
    with pytest.raises(OSError, match="the disk is gone"):
        seen.extend(map(int, Dataset.from_generator(rows, tw.int32).map(lambda n: n, 4).prefetch(8).take(5)))
    assert seen == [0, 1]
    assert watched.value(ERRORS) == watched.value(ERRORS, stage="from_generator", code="UNKNOWN") == 1


def test_a_fault_strikes_single_elements_of_a_named_stage(watched):
    dataset = Dataset.from_tensor_slices((X, Y)).batch(4).prefetch(1)
    with tw.faults.inject("data", "from_tensor_slices", nan=True, after=2, times=1):
        x = np.concatenate([x for x, _ in dataset])
    assert np.isnan(x).all(1).tolist() == [at == 2 for at in range(7)]
    with (
        tw.faults.inject("data", "batch", error="UNAVAILABLE", after=1),
        pytest.raises(tw.errors.UnavailableError),
    ):
        list(dataset)
    assert watched.value(ERRORS, stage="batch", code="UNAVAILABLE") == 1


@pytest.mark.parametrize(
    ("use", "says"),
    [
        (lambda d: Dataset.from_tensor_slices((X, Y[1:])), "one first size"),
        (lambda d: Dataset.from_tensor_slices(1.0), "one first size"),
        (lambda d: Dataset.from_tensor_slices(["a"]), "not made of numbers"),
        (lambda d: Dataset.from_generator(iter([]), tw.int32), "the generator's function"),
        (lambda d: Dataset.from_generator(list), "needs output_signature"),
        (
            lambda d: list(Dataset.from_generator(lambda: [[1, 2]], output_signature=tw.TensorSpec([3]))),
            r"shape \(2,\)",
        ),
        (
            lambda d: list(Dataset.from_generator(lambda: [1], (tw.int32, tw.int32))),
            "must have the structure",
        ),
        (lambda d: Dataset.zip((d, X)), "zip takes data sets"),
        (lambda d: d.batch(0), "batch_size must be a whole number of at least 1"),
        (lambda d: d.shuffle(0), "buffer_size must be 1 or more"),
        (lambda d: d.shard(2, 2), "index must be a whole number from 0 to 1"),
        (lambda d: d.filter(lambda x, y: y), "must give one bool"),
        (lambda d: d.concatenate(Dataset.range(1)), "one structure"),
        (lambda d: d.unbatch(), "rank 1 or more"),
        (lambda d: d.cache("file"), "only in memory"),
        (lambda d: list(ragged(tw).batch(2)), "use padded_batch"),
        (lambda d: list(ragged(tw).padded_batch(3, {"ids": [1], "label": []})), "beyond padded_shapes"),
        (lambda d: tw.function(lambda: list(d))(), "only a `for` statement"),
    ],
)
def test_misuse_is_refused(use, says):
    with pytest.raises(tw.errors.OpError, match=says):
        use(Dataset.from_tensor_slices((X, Y)))


def test_only_a_known_number_of_elements_is_a_length():
    assert len(Dataset.range(7).batch(2)) == 4
    for dataset, says in [(Dataset.range(1).repeat(), "infinite"), (ragged(tw), "unknown")]:
        with pytest.raises(TypeError, match=says):
            len(dataset)
