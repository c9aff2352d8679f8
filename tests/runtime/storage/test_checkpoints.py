"""Checkpoint and CheckpointManager."""

import json
import os
import random
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tapewatch.runtime as tw
from support.storage import DAMAGE, flip, make_newer, mutate_json, mutations, sealed, split, with_content
from tapewatch.runtime import dtypes as dt

ERRORS, DURATION, SIZE, LAST_SUCCESS, PASSED_OVER = (
    f"/tapewatch/checkpoint/{name}"
    for name in ("errors", "duration", "size", "last_success_timestamp", "passed_over")
)


def model_of(*sizes):
    model = tw.nn.Sequential([tw.nn.Dense(size) for size in sizes])
    model(tw.ones([1, 3]))
    return model


def descend(model, optimizer):
    with tw.GradientTape() as tape:
        loss = tw.reduce_sum(model(tw.ones([2, 3])) ** 2)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.variables), model.variables, strict=True))


def bits(variables):
    return [np.array(variable).tobytes() for variable in variables]


def counting(directory, saves=0, keep=3, **options):
    """A manager of one variable that holds the number of its checkpoint."""
    value = tw.Variable(np.zeros(100, np.int32))
    manager = tw.train.CheckpointManager(tw.train.Checkpoint(value=value), directory, keep, **options)
    for number in range(1, saves + 1):
        value.assign(np.full(100, number, np.int32))
        manager.save()
    return manager, value


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (2, 3, 5)])
def test_every_dtype_comes_back_and_opens_with_safetensors(tmp_path, shape):
    values = np.random.default_rng(0).uniform(0, 100, shape)
    arrays = {t.name: np.asarray(values * (1 + 2j if t.is_complex else 1)).astype(t.dtype) for t in dt.ALL}
    path = tw.train.Checkpoint(**{name: tw.Variable(x) for name, x in arrays.items()}).write(tmp_path / "all")
    fresh = {name: tw.Variable(np.zeros_like(x)) for name, x in arrays.items()}
    tw.train.Checkpoint(**fresh).read(path).assert_consumed()
    theirs = safetensors.numpy.load_file(path)
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.array(fresh[name]), array, strict=True)
        np.testing.assert_array_equal(tw.train.load_variable(path, name), array, strict=True)
        pairs = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
        np.testing.assert_array_equal(theirs[name], pairs, strict=True)
    with safetensors.safe_open(path, "np") as file:
        assert (file.metadata()["format"], file.metadata()["version"]) == ("tapewatch.checkpoint", "1")


@pytest.mark.parametrize("scheme", ["", "file://", "memory://"])
def test_a_fresh_optimizer_gets_its_slots_and_a_context_its_random_state(tmp_path, scheme):
    model, optimizer = model_of(4, 2), tw.optimizers.Adam(0.1)
    descend(model, optimizer)
    tw.random.normal([2], seed=5)
    path = tw.train.Checkpoint(model=model, optimizer=optimizer, random=tw.context()).save(
        f"{scheme}{tmp_path}/a/c"
    )
    assert (
        path == f"{scheme}{tmp_path}/a/c-1.safetensors" == tw.train.latest_checkpoint(f"{scheme}{tmp_path}/a")
    )
    drawn = bits([tw.random.normal([2]), tw.random.normal([2], seed=5)])
    descend(model, optimizer)

    twin, its_optimizer = model_of(4, 2), tw.optimizers.Adam(0.5)
    checkpoint = tw.train.Checkpoint(model=twin, optimizer=its_optimizer, random=tw.context())
    checkpoint.restore(path.removesuffix(".safetensors")).assert_consumed()
    assert bits([tw.random.normal([2]), tw.random.normal([2], seed=5)]) == drawn
    descend(twin, its_optimizer)
    assert bits(twin.variables) == bits(model.variables)
    assert int(checkpoint.save_counter) == 1


def test_slots_made_since_the_save_go_back_to_zero(tmp_path):
    model, optimizer = model_of(2), tw.optimizers.Adam()
    checkpoint = tw.train.Checkpoint(model=model, optimizer=optimizer)
    path = checkpoint.save(tmp_path / "c")
    descend(model, optimizer)
    checkpoint.restore(path)
    assert [np.array(x).any() for x in optimizer.variables] == [False] * 5


def test_a_model_is_restored_without_its_optimizer(tmp_path):
    model, optimizer, twin = model_of(2), tw.optimizers.Adam(), model_of(2)
    descend(model, optimizer)
    path = tw.train.Checkpoint(model, optimizer=optimizer).save(tmp_path / "c")
    status = tw.train.Checkpoint(twin).restore(path).expect_partial().assert_existing_objects_matched()
    assert bits(twin.variables) == bits(model.variables)
    with pytest.raises(AssertionError, match="optimizer/iterations"):
        status.assert_consumed()
    with pytest.raises(AssertionError, match="nothing was restored"):
        tw.train.Checkpoint(twin).restore(None).assert_consumed()


@pytest.mark.parametrize(
    ("sizes", "says"),
    [
        ((4, 5), r"model/layers/1/kernel is float32\[4, 2\] in the file and float32\[4, 5\] here"),
        ((4, 2, 1), "model/layers/2/bias is not in the file"),
        ((4,), "model/layers/1/kernel is only in the file"),
    ],
)
def test_another_models_checkpoint_is_refused_by_name_and_changes_nothing(tmp_path, metrics, sizes, says):
    path = tw.train.Checkpoint(model=model_of(4, 2)).save(tmp_path / "c")
    other = model_of(*sizes)
    before = bits(other.variables)
    with pytest.raises(tw.errors.FailedPreconditionError, match=says):
        tw.train.Checkpoint(model=other).restore(path)
    assert bits(other.variables) == before
    assert metrics.delta(ERRORS) == metrics.delta(ERRORS, operation="load", code="FAILED_PRECONDITION") == 1


def test_an_unbuilt_model_and_another_optimizer_are_refused(tmp_path):
    model = model_of(2)
    path = tw.train.Checkpoint(model=model, optimizer=tw.optimizers.SGD()).save(tmp_path / "c")
    with pytest.raises(tw.errors.FailedPreconditionError, match="until it has been called"):
        tw.train.Checkpoint(model=tw.nn.Sequential([tw.nn.Dense(2)])).restore(path)
    with pytest.raises(tw.errors.FailedPreconditionError, match="now uses ResourceApplyAdam"):
        tw.train.Checkpoint(model=model, optimizer=tw.optimizers.Adam()).restore(path)


def test_what_cannot_be_saved_is_refused(tmp_path):
    with pytest.raises(tw.errors.InvalidArgumentError, match="step=3"):
        tw.train.Checkpoint(step=3)
    clashing = tw.train.Checkpoint(a={"b/c": tw.Variable(1)})
    clashing.a["b"] = {"c": tw.Variable(2)}
    with pytest.raises(tw.errors.InvalidArgumentError, match="'a/b/c'"):
        clashing.save(tmp_path / "c")
    with pytest.raises(tw.errors.FailedPreconditionError, match=r"inside tw\.function"):
        tw.function(lambda: tw.train.Checkpoint(v=clashing.save_counter).write(tmp_path / "c"))()
    assert os.listdir(tmp_path) == []


def test_saves_and_loads_are_measured(tmp_path, metrics):
    before = time.time()
    manager, _ = counting(tmp_path, saves=2)
    size = os.path.getsize(manager.restore_or_initialize())
    assert [metrics.delta(DURATION, operation=x) for x in ("save", "load")] == [2, 1]
    for operation in ("save", "load"):
        assert metrics.value(SIZE, operation=operation) == size
        assert before <= metrics.value(LAST_SUCCESS, operation=operation) <= time.time()
    assert metrics.delta("/tapewatch/file/transferred", direction="write") == 2 * size
    assert metrics.delta(ERRORS) == metrics.delta(PASSED_OVER) == 0


def test_a_save_makes_no_copy(tmp_path):
    checkpoint = tw.train.Checkpoint(big=tw.Variable(np.ones(4 << 20, np.float32)))
    checkpoint.write(tmp_path / "warm")
    tracemalloc.start()
    try:
        checkpoint.write(tmp_path / "c")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_the_last_few_are_kept_and_other_files_left(tmp_path):
    for name in ("notes.txt", "best-1.safetensors", "ckpt-01.safetensors"):
        (tmp_path / name).touch()
    manager, _ = counting(tmp_path, saves=11, keep=2)
    assert [Path(path).name for path in manager.checkpoints] == ["ckpt-10.safetensors", "ckpt-11.safetensors"]
    assert len(os.listdir(tmp_path)) == 5
    assert counting(tmp_path)[0].save().endswith("ckpt-12.safetensors")  # Though it restored nothing.
    with pytest.raises(tw.errors.InvalidArgumentError, match="at least 12"):
        counting(tmp_path)[0].save(3)


def test_an_interval_spaces_the_saves_and_init_fn_starts_afresh(tmp_path):
    step, calls = tw.Variable(0), []
    manager, _ = counting(tmp_path, step_counter=step, checkpoint_interval=3, init_fn=lambda: calls.append(1))
    assert (manager.restore_or_initialize(), manager.latest_checkpoint, calls) == (None, None, [1])
    assert [n for n in range(8) if manager.save(step.assign(n))] == [0, 3, 6]
    assert manager.save(step, check_interval=False).endswith("ckpt-7.safetensors")


@pytest.mark.parametrize("read_only", [False, True])
def test_damaged_checkpoints_are_passed_over(tmp_path, metrics, caplog, read_only):
    _, second, third = counting(tmp_path, saves=3)[0].checkpoints
    flip(third, -50)
    os.truncate(second, 100)
    manager, value = counting(tmp_path, read_only=read_only)
    assert manager.restore_or_initialize().endswith("ckpt-1.safetensors")
    assert set(value.numpy()) == {1}
    assert metrics.delta(PASSED_OVER) == metrics.delta(ERRORS, operation="load", code="DATA_LOSS") == 2
    assert f"{third} is damaged: the tensor 'value'" in caplog.text
    assert (os.path.exists(third), os.path.exists(f"{third}.damaged")) == (read_only, not read_only)


def test_if_all_are_damaged_none_is_touched(tmp_path):
    for path in counting(tmp_path, saves=2)[0].checkpoints:
        flip(path, -50)
    with pytest.raises(tw.errors.DataLossError, match=r"ckpt-2.*No checkpoint in"):
        counting(tmp_path)[0].restore_or_initialize()
    assert sorted(os.listdir(tmp_path)) == ["ckpt-1.safetensors", "ckpt-2.safetensors"]


def test_an_outage_is_not_taken_for_damage(tmp_path, metrics):
    manager, _ = counting(tmp_path, saves=2)
    with (
        pytest.raises(tw.errors.UnavailableError),
        tw.faults.inject(site="file", match="read", error="UNAVAILABLE"),
    ):
        manager.restore_or_initialize()
    assert (metrics.delta(PASSED_OVER), metrics.delta(ERRORS, operation="load", code="UNAVAILABLE")) == (0, 1)


def test_a_newer_format_is_refused_and_never_deleted(tmp_path, metrics):
    newest = counting(tmp_path, saves=2)[0].latest_checkpoint
    make_newer(newest)
    manager, _ = counting(tmp_path, keep=1)
    for attempt in (manager.restore_or_initialize, lambda: manager.save(2)):
        with pytest.raises(tw.errors.UnimplementedError, match=r"version 2 .* upgrade tapewatch"):
            attempt()
    assert [newest, manager.save()] == manager.checkpoints
    assert metrics.delta(PASSED_OVER) == 0


def test_a_second_writer_is_noticed(tmp_path, metrics):
    (first, _), (second, _) = counting(tmp_path), counting(tmp_path)
    theirs = Path(first.save())
    before = theirs.read_bytes()
    with pytest.raises(tw.errors.AbortedError, match="another run has written"):
        second.save()
    assert theirs.read_bytes() == before
    assert metrics.delta(ERRORS, operation="save", code="ABORTED") == 1


@pytest.mark.parametrize("operation", ["open_atomic", "append", "sync", "commit"])
def test_a_failed_save_leaves_the_last_good_checkpoint(tmp_path, metrics, operation):
    manager, _ = counting(tmp_path, saves=1, keep=1)
    succeeded = metrics.value(LAST_SUCCESS, operation="save")
    full = tw.faults.inject(site="file", match=operation, error="RESOURCE_EXHAUSTED")
    with full, pytest.raises(tw.errors.ResourceExhaustedError):
        manager.save()
    assert os.listdir(tmp_path) == ["ckpt-1.safetensors"]
    assert metrics.delta(ERRORS) == metrics.delta(ERRORS, operation="save", code="RESOURCE_EXHAUSTED") == 1
    assert metrics.value(LAST_SUCCESS, operation="save") == succeeded
    assert manager.save().endswith("ckpt-2.safetensors")


@pytest.fixture
def small(tmp_path):
    """A checkpoint's bytes, and a function that restores other bytes in its place."""
    variables = [tw.Variable([1.5, 2.5]), tw.Variable(np.complex64(1j)), tw.Variable([True])]
    data = Path(tw.train.Checkpoint(v=variables).write(tmp_path / "c")).read_bytes()
    fresh = [tw.Variable(tw.zeros_like(x)) for x in variables]
    checkpoint, path = tw.train.Checkpoint(v=fresh), f"memory://{tmp_path}/c.safetensors"
    tw.io.create_dirs(tw.io.dirname(path))

    def restore(changed):
        with tw.io.atomic_writer(path) as file:
            file.append(changed)
        before = bits(fresh)
        try:
            checkpoint.restore(path)
        except tw.errors.OpError:
            assert bits(fresh) == before
            raise
        assert bits(fresh) == bits(variables)

    return data, restore


def test_every_flipped_bit_and_every_cut_is_found(small):
    data, restore = small
    flipped = (
        data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
        for at in range(len(data))
        for bit in range(8)
    )
    for changed in [*flipped, *(data[:at] for at in range(len(data))), *mutations(data, 500, seed=1)]:
        with pytest.raises(DAMAGE):
            restore(changed)
    restore(data)


def test_a_forged_header_is_refused_or_harmless(small):
    data, restore = small
    dice, refused = random.Random(2), 0
    for _ in range(600):
        header, body = split(data)
        mutate_json(header, dice)
        for forged in (sealed(header, body), with_content(data, lambda content: mutate_json(content, dice))):
            try:
                restore(forged)
            except (*DAMAGE, tw.errors.FailedPreconditionError):
                refused += 1
    assert refused > 800


def test_a_huge_claim_is_refused_before_anything_is_allocated(small):
    data, restore = small
    header, body = split(data)
    header["v/0"].update(shape=[2**28], data_offsets=[8, 8 + 2**30])
    deep = json.dumps("[" * 10**5)[1:-1].encode()
    forged = [
        sealed(header, body),
        (2**30).to_bytes(8, "little") + data[8:],
        len(deep).to_bytes(8, "little") + deep * 2,
    ]
    tracemalloc.start()
    try:
        for changed in forged:
            with pytest.raises(tw.errors.DataLossError):
                restore(changed)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "value", [{"step": 5}, [tw.constant(1.0)], {"a": [np.ones(2)]}, [tw.nn.Dense(1).call]]
)
def test_what_a_container_would_lose_is_refused(value, tmp_path):
    with pytest.raises(tw.errors.InvalidArgumentError, match="cannot hold state/"):
        tw.train.Checkpoint(state=value)
    checkpoint = tw.train.Checkpoint(state=[])
    checkpoint.state.append(value)
    with pytest.raises(tw.errors.InvalidArgumentError, match="cannot hold state/0/"):
        checkpoint.save(tmp_path / "c")


def test_an_optimizer_is_neither_saved_nor_restored_without_its_model(tmp_path):
    model, optimizer, fresh = model_of(2), tw.optimizers.Adam(), tw.optimizers.Adam()
    descend(model, optimizer)
    with pytest.raises(tw.errors.FailedPreconditionError, match="add the model"):
        tw.train.Checkpoint(optimizer=optimizer).save(tmp_path / "c")
    path = tw.train.Checkpoint(model=model, optimizer=optimizer).save(tmp_path / "c")
    with pytest.raises(tw.errors.FailedPreconditionError, match="add the model"):
        tw.train.Checkpoint(optimizer=fresh).restore(path)
    assert int(fresh.iterations) == 0


def test_tracing_a_layer_does_not_change_its_checkpoint(tmp_path):
    plain, traced = model_of(2, 2), model_of(2, 2)
    traced.layers[0] = tw.function(traced.layers[0])
    tw.train.Checkpoint(model=traced).restore(tw.train.Checkpoint(model=plain).save(tmp_path / "c"))
    assert bits(traced.variables) == bits(plain.variables)


def test_another_programs_file_is_not_read_as_far_as_its_first_bytes_claim(tmp_path, metrics):
    (tmp_path / "other.bin").write_bytes((2**20).to_bytes(8, "little") + bytes(2**21))
    with pytest.raises(tw.errors.DataLossError, match="no file of tapewatch's"):
        tw.train.load_checkpoint(tmp_path / "other.bin")
    assert (
        metrics.delta("/tapewatch/file/transferred") == 9 + 8
    )  # Its start, and the place of a V1 file's mark.
