"""Collectives among three real ranks. Three, so that shards can be uneven or empty."""

import time
from contextlib import nullcontext

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.scenarios import raised, results_of
from tapewatch.monitoring import catalogue
from tapewatch.runtime import distribute as dist
from tapewatch.runtime import dtypes as dt

RANKS = 3
BATCH_SIZES = (9, 7, 2, 1)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of(__file__, tmp_path_factory.mktemp("job"), RANKS)


def cell(metric, *labels):
    return metric.on(tw.context().registry).get_cell(*labels).value()


def on_each_rank_places(rank):
    shards = [dist.shard({"x": tw.range(count), "y": np.arange(count)}) for count in BATCH_SIZES]
    traced = tw.function(dist.shard, [tw.TensorSpec([None], tw.int32)])
    rows = [
        [np.array(x).tolist() for x in (*s.values(), traced(tw.range(n)))]
        for s, n in zip(shards, BATCH_SIZES, strict=True)
    ]
    return (rank, dist.size(), dist.local_rank(), dist.local_size()), rows


def test_each_rank_knows_its_place(results):
    assert [place for place, _ in results["places"]] == [(0, 3, 0, 3), (1, 3, 1, 3), (2, 3, 2, 3)]


def test_shards_hold_each_row_once_and_rank_0_always_has_one(results):
    expected = [[[0, 1, 2], [3, 4, 5], [6, 7, 8]], [[0, 1, 2], [3, 4], [5, 6]], [[0], [1], []], [[0], [], []]]
    for rank, (_, batches) in enumerate(results["places"]):
        assert batches == [[batch[rank]] * 3 for batch in expected]


def on_each_rank_reductions(rank):
    strided = tw.transpose(tw.constant([[1.0, -2.0], [3.0, np.nan if rank == 1 else 4.0]]) * (rank + 1.0))
    found = {how: dist.all_reduce(strided, how).numpy() for how in ("sum", "mean", "min", "max")}
    return (
        found,
        int(dist.all_reduce(np.int64(2**60 + rank))),
        dist.all_reduce(tw.zeros([0, 2])).numpy().shape,
    )


def test_all_reduce_combines_every_rank_and_keeps_nan(results):
    expected = {"sum": [6, 18, -12], "mean": [2, 6, -4], "min": [1, 3, -6], "max": [3, 9, -2]}
    for found, big, empty in results["reductions"]:
        for how, values in expected.items():
            np.testing.assert_array_equal(found[how].ravel(), [*values, np.nan])
        assert (big, empty) == (3 * 2**60 + 3, (0, 2))


def on_each_rank_derivative(rank):
    x = tw.Variable(rank + 1.0)
    with tw.GradientTape() as tape:
        loss = dist.all_reduce(x * x) * (10.0**rank)
    with tw.GradientTape() as other:
        largest = dist.all_reduce(x, "max")
    return float(tape.gradient(loss, x)), raised(lambda: other.gradient(largest, x))


def test_the_gradient_of_all_reduce_is_that_of_the_sum_of_all_ranks_losses(results):
    assert [gradient for gradient, _ in results["derivative"]] == [2 * x * 111 for x in (1, 2, 3)]
    assert all("no derivative for 'max'" in message for _, (_, message) in results["derivative"])


def on_each_rank_broadcasts(rank):
    variables = [tw.Variable(np.full((2, 1), rank, t.dtype)) for t in sorted(dt.ALL, key=str)]
    dist.broadcast_variables(variables, root=1)
    return [v.numpy() for v in variables], float(dist.broadcast(rank + 0.5, root=2))


def test_broadcast_gives_the_roots_values_in_every_dtype(results):
    for arrays, scalar in results["broadcasts"]:
        assert len(arrays) == len(dt.ALL)
        assert all(array.tolist() == [[1], [1]] for array in arrays)
        assert scalar == 2.5


def own_loop(seed, alone=False, traced=False, executor=None, **options):
    tw.random.set_seed(seed)
    random = np.random.default_rng(0)
    model = tw.nn.Sequential([tw.nn.Dense(5, "tanh"), tw.nn.Dense(3)])
    model(tw.zeros([1, 4]))
    unused, wide = tw.Variable(1.0), tw.Variable(np.float64(0.5))
    variables, optimizer = [unused, *model.variables[:2], wide, *model.variables[2:]], tw.optimizers.SGD(0.5)

    def step(x, y):
        x, y = (x, y) if alone else dist.shard((x, y))
        with tw.GradientTape() as tape:
            logits = model(x) * tw.cast(wide, tw.float32)
            # A quotient, so that an empty shard's gradient is NaN.
            losses = tw.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
            loss = tw.reduce_sum(losses) * (tw.cast(wide, tw.float32) / tw.cast(tw.shape(x)[0], tw.float32))
        gradients = tape.gradient(loss, variables)
        if not alone:
            gradients = dist.average_gradients(gradients, tw.shape(x)[0], **options)
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    if not alone:
        dist.broadcast_variables(variables)
    run = tw.function(step, [tw.TensorSpec([None, 4]), tw.TensorSpec([None], tw.int64)]) if traced else step
    with executor or nullcontext():
        for count in BATCH_SIZES:
            run(tw.constant(random.random((count, 4), np.float32)), tw.constant(random.integers(0, 3, count)))
    return np.concatenate([v.numpy().ravel() for v in variables])


def on_each_rank_loops(rank):
    return {
        "eager": own_loop(rank),
        "traced": own_loop(rank, traced=True),
        "async": own_loop(rank, executor=tw.Executor(enable_async=True)),
        "small buckets": own_loop(rank, bucket_bytes=72),
    }


@pytest.mark.parametrize("way", ["eager", "traced", "async", "small buckets"])
def test_a_loop_on_shards_matches_one_process_on_whole_batches(results, way):
    first, *others = (weights[way] for weights in results["loops"])
    with tw.Context():
        expected = own_loop(0, alone=True)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(first, expected, 1e-5, 1e-6)
    assert all(np.array_equal(first, other) for other in others)


def on_each_rank_traffic(rank):
    """Stands between the op and the real communicator, and notes each message's length."""
    job, sizes = dist.world.world(), []

    class Watched(type(job.comm)):
        def Allreduce(self, send, receive, operation):
            sizes.append(receive.size)
            super().Allreduce(send, receive, operation)

    real, job.comm = job.comm, Watched(job.comm)
    gradients = [tw.ones([size]) for size in (3, 4, 20, 2, 1)]
    dist.average_gradients(gradients)
    dist.average_gradients(gradients, bucket_bytes=32)
    job.comm = real
    return sizes


def test_gradients_travel_fused_up_to_the_size_of_a_bucket(results):
    assert results["traffic"] == [[30, 7, 20, 3]] * RANKS


def on_each_rank_metrics(rank):
    dist.barrier()
    if rank == 2:
        time.sleep(2)
    dist.average_gradients([tw.ones([5]), tw.ones([2], tw.float64)])
    dist.broadcast(tw.ones([3]))
    waited, took = (cell(m, "all_reduce") for m in (catalogue.COLLECTIVE_WAIT, catalogue.COLLECTIVE_DURATION))
    sizes = [cell(catalogue.COLLECTIVE_BYTES, kind) for kind in ("all_reduce", "broadcast", "barrier")]
    return sizes, (waited.num, took.num), waited.sum, took.sum


def test_collectives_are_measured_and_the_straggler_waits_least(results):
    for sizes, counts, waited, took in results["metrics"]:
        assert (sizes, counts) == ([36, 12, 0], (1, 1))
        assert waited <= took
    *others, straggler = (waited for _, _, waited, _ in results["metrics"])
    assert min(others) > straggler + 0.5


def on_each_rank_mistakes(rank):
    return {
        "shape": raised(lambda: dist.all_reduce(tw.ones([2 + (rank == 2)]))),
        "kind": raised(dist.barrier if rank == 1 else lambda: dist.broadcast(1)),
        "none": raised(lambda: dist.average_gradients([None, 1.0] if rank else [1.0, None])),
        "weight": raised(lambda: dist.average_gradients([1.0], -1 if rank == 1 else 5)),
        "afterwards": float(dist.all_reduce(1.0)),
    }


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ("shape", "rank 0 is at all_reduce(f32[2], sum), but rank 2 is at all_reduce(f32[3], sum)"),
        ("kind", "but rank 1 is at barrier()"),
        ("none", "but rank 1 is at average_gradients(f32[], None at [0]"),
        ("weight", "got [5.0, -1.0, 5.0]"),
    ],
)
def test_a_mistake_on_one_rank_is_an_error_on_all_and_the_job_goes_on(results, mistake, says):
    for found in results["mistakes"]:
        assert found[mistake][0] == "InvalidArgumentError"
        assert says in found[mistake][1]
        assert found["afterwards"] == 3


def on_each_rank_failures(rank):
    def block(errors, inner=nullcontext, **options):
        with dist.together(**options), inner():
            if rank in errors:
                raise errors[rank]
            dist.all_reduce(1.0)

    def late():
        with dist.together():
            dist.all_reduce(1.0)
            if rank == 0:
                raise tw.errors.DataLossError("late")

    def injected():
        fault = tw.faults.inject("op", "CollectiveReduceV2", error="UNAVAILABLE")
        with fault if rank == 1 else nullcontext(), dist.together(), tw.Executor(enable_async=True):
            dist.all_reduce(1.0)

    lost, short, long = tw.errors.NotFoundError, tw.errors.InternalError("a"), tw.errors.InternalError("bb")
    return {
        "one": raised(lambda: block({1: lost("gone")})),
        "nested": raised(lambda: block({1: lost("gone")}, dist.together)),
        "all": raised(lambda: block({rank: lost("gone")})),
        "preferred": raised(lambda: block({0: short, 2: long}, prefer=lambda error: len(str(error)))),
        "late": raised(late),
        "injected": raised(injected),
        "none": raised(lambda: block({})),
        "python": raised(lambda: block({2: KeyError(7)})),
    }


@pytest.mark.parametrize(
    ("case", "error"),
    [
        ("one", ("NotFoundError", "rank 1: gone")),
        ("nested", ("NotFoundError", "rank 1: gone")),
        ("all", ("NotFoundError", "gone")),
        ("preferred", ("InternalError", "rank 2: bb")),
        ("late", ("DataLossError", "rank 0: late")),
        (
            "injected",
            ("UnavailableError", "rank 1: CollectiveReduceV2: injected fault at op CollectiveReduceV2"),
        ),
        ("none", None),
    ],
)
def test_together_raises_one_error_on_every_rank(results, case, error):
    assert [found[case] for found in results["failures"]] == [error] * RANKS


def test_a_python_exception_stays_itself_and_aborts_the_others_block(results):
    aborted = ("AbortedError", "rank 2: KeyError: 7")
    assert [found["python"] for found in results["failures"]] == [aborted, aborted, ("KeyError", "7")]
