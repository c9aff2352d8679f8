"""The Trainer on two real ranks."""

from contextlib import nullcontext

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.scenarios import raised, results_of
from tapewatch.monitoring import catalogue

# Batches of 7 split 4 and 3, and the last, of 1, leaves rank 1 without an example.
EXAMPLES, BATCH = 22, 7


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of(__file__, tmp_path_factory.mktemp("job"), 2)


def data():
    x, y = np.random.default_rng(0).normal(size=(EXAMPLES, 5)), np.arange(EXAMPLES) % 3
    return tw.training.Dataset.from_arrays(x, y, x, y)


def trainer(seed, *layers, **options):
    tw.random.set_seed(seed)
    model = tw.nn.Sequential([tw.nn.Dense(8, "tanh"), *layers, tw.nn.Dense(3)])
    return tw.training.Trainer(model, tw.optimizers.SGD(0.1, momentum=0.9), **options)


def state(trained):
    return np.concatenate(
        [v.numpy().ravel() for v in (*trained.model.variables, *trained.optimizer.variables)]
    )


def fitted(trained, epochs=2, **options):
    losses = []
    trained.fit(data(), epochs, BATCH, on_step=losses.append, **options)
    return state(trained), losses


def stepped(trained):
    losses = [trained.step(x, y) for x, y in data().train.batches(BATCH)]
    return state(trained), losses


WAYS = {
    "eager": lambda seed: fitted(trainer(seed)),
    "traced": lambda seed: fitted(trainer(seed, traced=True)),
    "async": lambda seed: fitted(trainer(seed, executor=tw.Executor(enable_async=True))),
    "step": lambda seed: stepped(trainer(seed)),
}


def on_each_rank_ways(rank):
    found = {name: way(rank) for name, way in WAYS.items()}
    examples = catalogue.TRAIN_EXAMPLES.on(tw.context().registry).get_cell("default").value()
    return found, examples, fitted(trainer(rank, distributed=False))[0]


@pytest.mark.parametrize("way", WAYS)
def test_two_ranks_match_one_process_on_uneven_batches(results, way):
    (first, losses), (second, other_losses) = (found[way] for found, _, _ in results["ways"])
    with tw.Context():
        expected, expected_losses = WAYS[way](0)
    np.testing.assert_allclose(first, expected, 1e-4, 1e-6)
    np.testing.assert_allclose(losses, expected_losses, 1e-4)
    assert (first.tolist(), losses) == (second.tolist(), other_losses)


def test_each_rank_counts_its_own_examples(results):
    assert [examples for _, examples, _ in results["ways"]] == [7 * 13, 7 * 9]


def test_a_trainer_can_be_kept_out_of_the_job(results):
    with tw.Context():
        np.testing.assert_allclose(results["ways"][1][2], fitted(trainer(1))[0], 1e-5)


FAULTS = {
    "before the average": ({"match": "MatMul", "error": "INTERNAL"}, "MatMul: injected fault"),
    "in it": ({"match": "Collective*", "error": "UNAVAILABLE"}, "rank 1: CollectiveWeightedMean: injected"),
    "in the update": (
        {"match": "ResourceApply*", "error": "INTERNAL"},
        "rank 1: ResourceApplyKerasMomentum: ",
    ),
    "nan": ({"match": "MatMul", "nan": True}, "MatMul(float32[3,5], "),
    "nan on one rank": ({"match": "Collective*", "nan": True}, "It began where CollectiveWeightedMean("),
}


def on_each_rank_faults(rank):
    found, batch = {}, next(data().train.batches(BATCH))
    for traced in (False, True):
        for name, (fault, _) in FAULTS.items():
            trained = trainer(rank, traced=traced)
            trained.step(*batch)
            before = state(trained)
            with tw.faults.inject("op", times=1, **fault) if rank == 1 else nullcontext():
                error = raised(lambda trained=trained: trained.step(*batch))
            is_unchanged = np.array_equal(before, state(trained))
            trained.step(*batch)
            found[name, traced] = error, is_unchanged, state(trained).tolist()
    return found


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", FAULTS)
def test_a_step_that_fails_on_one_rank_fails_on_both_and_changes_neither(results, name, traced):
    first, second = (found[name, traced] for found in results["faults"])
    assert first == second
    (_, message), is_unchanged, _ = first
    assert message.startswith("rank 1: ")
    assert FAULTS[name][1] in message
    assert is_unchanged


def on_each_rank_control(rank):
    skipping, stopping = trainer(rank, on_error="skip"), trainer(rank)
    fault = tw.faults.inject("op", "ResourceApply*", error="INTERNAL", after=2, times=2)
    with fault if rank == 1 else nullcontext():
        weights, losses = fitted(skipping)
    stopping.fit(data(), 9, BATCH, on_step=lambda loss: rank == 1 and stopping.steps == 5 and stopping.stop())
    disagreement = raised(lambda: trainer(rank).fit(data(), 1, BATCH + rank))
    return [loss is None for loss in losses], weights.tolist(), stopping.steps, disagreement


def test_the_ranks_skip_and_stop_at_the_same_steps_and_refuse_different_plans(results):
    first, second = results["control"]
    assert first == second
    skipped, _, steps, (_, message) = first
    assert (skipped, steps) == ([False, False, True, True, False, False, False, False], 5)
    assert "batches of 7, with seed 0, but rank 1 for 1 epochs of 22 examples in batches of 8" in message


def on_each_rank_resuming(rank):
    draws = []

    def noted(x):
        draws.append(float(tw.random.uniform([])))
        return x

    def run(epochs, folder):
        trained = trainer(0, tw.nn.Dropout(0.5), tw.nn.BatchNorm(), noted)
        # Each rank names a folder of its own, as on hosts that share no disk.
        return fitted(trained, epochs, checkpoints=tw.training.Checkpoints(f"{folder}-{rank}"))

    whole, _ = run(3, "whole")
    in_steps = draws[1:]
    run(1, "parts")
    resumed, losses = run(3, "parts")
    return whole.tolist(), resumed.tolist(), len(losses), in_steps, tw.io.gfile.exists(f"parts-{rank}")


def test_a_resumed_job_ends_as_if_it_had_never_stopped_and_only_rank_0_writes(results):
    for rank, (whole, resumed, steps, _, has_folder) in enumerate(results["resuming"]):
        assert whole == resumed == results["resuming"][0][0]
        assert (steps, has_folder) == (8, rank == 0)


def test_random_numbers_differ_by_rank_and_by_step(results):
    assert len({draw for found in results["resuming"] for draw in found[3]}) == 2 * 12


def on_each_rank_waiting_for_saves(rank):
    trained, phases = trainer(0), []
    any_stops = trained._replicas.any_stops
    trained._replicas.any_stops = lambda stops: (
        phases.append(trained.monitor._clock.phase) or any_stops(stops)
    )
    fitted(trained, checkpoints=tw.training.Checkpoints("timed", every=3))
    return [done for done, phase in enumerate(phases) if phase == "checkpoint"]


def test_a_rank_that_waits_for_a_peers_checkpoint_is_in_that_phase(results):
    assert list(results["waiting_for_saves"]) == [[], [3, 6]]
