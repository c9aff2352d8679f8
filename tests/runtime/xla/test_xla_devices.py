"""Placement, compiled functions, their metrics and their failures on an XLA device."""

import copy
import logging
import subprocess
import sys
from collections import Counter

import jax
import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring import CollectionRegistry
from tapewatch.runtime.backends.xla import backend
from tapewatch.runtime.backends.xla.cache import Cache


def test_tensors_and_variables_live_there_and_ops_follow_them(device, read):
    with tw.device(device):
        large, variable = tw.constant(np.arange(1000.0)), tw.Variable([1.0, 2.0])
    assert read("tensor/live", device=device) >= 8008
    total = tw.reduce_sum(large)
    assert total.device.endswith(device)
    assert read("device/copies") == 2
    assert (total.dtype, float(total)) == (tw.float64, 499500)
    assert not jax.config.jax_enable_x64
    before = variable.read_value()
    variable.assign_add([1.0, 1.0])
    assert (before.numpy().tolist(), variable.numpy().tolist()) == ([1, 2], [2, 3])
    assert read("op/executions", op="Sum", device=device) == 1
    assert read("layer/time") > 0


def test_variables_of_one_origin_or_of_another_device_are_updated_apart(device):
    guest = tw.Variable([1.0, 2.0])
    with tw.device(device):
        first = tw.Variable([1.0, 2.0])
        second, third = tw.Variable(first), copy.deepcopy(first)
        tw.function(lambda: [each.assign_add([1.0, 1.0]) for each in (first, guest)])()
    assert [each.numpy().tolist() for each in (first, guest, second, third)] == [
        [2, 3],
        [2, 3],
        [1, 2],
        [1, 2],
    ]
    assert guest.device.endswith(":CPU:0")


def test_an_eager_op_is_compiled_once_for_each_signature_within_a_bound(device, read, monkeypatch):
    monkeypatch.setattr(backend, "_ops", Cache("op", 2))
    with tw.device(device):
        for size in (1, 1, 2, 1, 3, 2):
            assert tw.exp(np.zeros(size)).numpy().tolist() == [1] * size
    assert read("xla/compilations", ["reason"]) == {("first_call",): 1, ("signature",): 2, ("evicted",): 1}
    assert read("xla/compile_time") > 0


def test_loops_and_branches_are_compiled_and_counted_as_on_the_cpu(device, read):
    def run():
        tw.random.set_seed(0)
        layer, turns = tw.nn.Dense(3, name="inner"), tw.Variable(0)
        layer(tw.ones([1, 3]))
        before = counts()

        @tw.function
        def f(x, count):
            def body(at, x):
                turns.assign_add(1)
                return at + 1, tw.cond(at % 3 == 0, lambda: layer(x), lambda: x * x[at % 2])

            return tw.while_loop(lambda at, x: at < count, body, (0, x))[1]

        x = np.full((2, 3), 0.9, np.float32)
        values = [f(x, tw.constant(count)).numpy() for count in (7, 0, 2)]
        return values, int(turns), [now - then for now, then in zip(counts(), before, strict=True)]

    def counts():
        by_op = [read(f"op/{name}", ["op"]) for name in ("executions", "flops", "bytes")]
        by_layer = [read(f"layer/{name}", ["root", "layer"]) for name in ("executions", "flops")]
        return list(map(Counter, by_op + by_layer))

    expected = run()
    with tw.device(device):
        actual = run()
    np.testing.assert_allclose(actual[0], expected[0], 1e-4)
    assert actual[1] == expected[1] == 9
    assert actual[2] == expected[2]
    assert (read("xla/compilations", kind="function"), read("xla/fallbacks")) == (1, 0)
    assert read("op/executions", op="FloorMod", device=device) == 14


def test_a_function_updates_in_place_and_draws_anew_at_each_turn(device):
    with tw.device(device):
        draws = tw.Variable(np.zeros(4, np.float32))

        @tw.function
        def fill():
            for at in tw.range(4):
                draws.assign_add(tw.one_hot(at, 4) * tw.random.uniform([]))

        results = []
        for _ in range(2):
            tw.random.set_seed(1)
            draws.assign(np.zeros(4, np.float32))
            old = draws._storage.data
            fill()
            assert old.is_deleted()
            results.append(draws.numpy().tolist())
    assert results[0] == results[1]
    assert len(set(results[0])) == 4


def test_a_bad_index_is_invalid_and_changes_no_variable(device, read):
    with tw.device(device):
        table, total = tw.constant([1.0, 2.0, 3.0]), tw.Variable(0.0)
        with pytest.raises(tw.errors.InvalidArgumentError, match=r"GatherV2: index 3 is not in \[0, 3\)"):
            tw.gather(table, tw.constant(3))

        @tw.function
        def add(at):
            total.assign_add(10.0)
            return total.assign_add(tw.gather(table, at))

        add(tw.constant(1))
        spoiled = add(tw.constant(-1))
        with pytest.raises(tw.errors.InvalidArgumentError, match="index -1"):  # noqa: PT012
            add(tw.constant(0))  # It raises, or else is ignored by the device.
            tw.experimental.sync_devices()
        assert float(total) == 12
        with pytest.raises(tw.errors.InvalidArgumentError, match="index -1"):
            spoiled.numpy()
        assert float(add(tw.constant(2))) == 25
    assert read("op/errors", op="GatherV2", code="INVALID_ARGUMENT") == 2


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda n: tw.ones([2, 3])[:, n], "index 5 is out of range for axis 1"),
        (lambda n: tw.ones([3])[tw.stack([n - 5, -n])], "index -5 is out of range for axis 0"),
        (lambda n: tw.gather_nd(tw.ones([2, 3]), tw.stack([n - 5, n])), "5 on axis 1"),
        (lambda n: tw.nn.sparse_softmax_cross_entropy_with_logits(n, tw.ones([3])), "label 5"),
        (lambda n: n // (n - 5), "division by zero"),
        (lambda n: n**-n, "negative power -5"),
        (
            lambda n: tw.debugging.check_numerics(1 / tw.cast(n - 5, tw.float32), "mine"),
            "mine : Tensor had Inf",
        ),
        (lambda n: tw.debugging.Assert(n < 0, ["n is", n]), "n is 5"),
    ],
)
def test_checks_of_values_fail_in_a_compiled_function(call, says, device, read):
    with tw.device(device):
        tw.function(call)(tw.constant(5))
    with pytest.raises(tw.errors.InvalidArgumentError, match=says):
        tw.experimental.sync_devices()
    assert read("xla/fallbacks") == 0


def test_a_users_op_runs_on_the_cpu_with_counted_copies_and_one_warning(device, read, caplog, new_op):
    twice = new_op("XlaTwice", kernel=lambda x: 2 * x)
    with tw.device(device), caplog.at_level(logging.WARNING, "tapewatch"):
        f = tw.function(lambda x: twice(-x))
        assert [float(f(tw.constant(2.0))) for _ in range(2)] == [-4, -4]
    assert len(caplog.messages) == 2
    assert "op by op" in caplog.messages[0]
    assert "XlaTwice has no lowering" in caplog.messages[1]
    assert read("op/executions", ["op", "device"]) == {("Neg", device): 2, ("XlaTwice", "CPU:0"): 2}
    assert read("device/copies", source=device) == 2


def test_what_cannot_be_compiled_still_gives_the_right_values(device):
    @tw.function
    def f(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.reduce_sum(tw.scan(lambda a, b: a * b, x))
        return y, tape.gradient(y, x), x[x > 2]

    with tw.device(device):
        assert [y.numpy().tolist() for y in f(tw.constant([2.0, 3.0]))] == [8, [4, 2], [3]]


def test_faults_and_the_numerics_watch_see_each_op(device, read):
    f = tw.function(lambda x: tw.math.log(-x))
    with tw.device(device):
        with tw.faults.inject("op", match="Neg", nan=True):
            assert np.isnan(f(tw.constant(-1.0)))
        with (
            pytest.raises(tw.debugging.NumericsError, match="Log"),
            tw.debugging.NumericsWatch(raise_error=True),
        ):
            f(tw.constant(1.0))
    assert read("xla/compilations", kind="function") == 0


def test_sixteen_bits_are_stored_anywhere_and_computed_with_on_the_device(device, tmp_path):
    for dtype in (tw.bfloat16, tw.float16):
        x = tw.cast([[1.0, 2.5]], dtype)
        with pytest.raises(tw.errors.InvalidArgumentError, match="Only an XLA device"):
            x * x
        with tw.device(device), tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.matmul(x, x * 2, transpose_b=True)
            slope = tape.gradient(y, x)
        assert (y.dtype, float(y), slope.dtype, slope.numpy().tolist()) == (dtype, 14.5, dtype, [[4, 10]])
        path = tw.train.Checkpoint(v=tw.Variable(x)).save(str(tmp_path / dtype.name))
        tw.train.Checkpoint(v=(restored := tw.Variable(tw.zeros_like(x)))).restore(path)
        assert restored.numpy().tolist() == [[1, 2.5]]
    assert float(tw.cast(tw.constant(1.01), tw.bfloat16)) == 1 + 2**-7


def test_mixed_precision_rounds_products_alone(device, read):
    f, x = tw.function(lambda x: (x @ x, x * x)), tw.constant([[1.001]])
    with tw.device(device):
        exact = f(x)
        with tw.precision("bfloat16"):
            product, square = f(x)
    assert (product.dtype, float(product)) == (tw.float32, 1)
    assert [float(square), float(exact[0])] == pytest.approx([1.002, 1.002], abs=1e-5)
    assert read("xla/compilations", reason="precision") == 1


def test_running_out_of_memory_is_one_clear_error(device, read):
    with tw.device(device):
        with pytest.raises(tw.errors.ResourceExhaustedError, match="Fill: out of device memory"):
            tw.ones([2**20, 2**22])
        assert float(tw.exp(0.0)) == 1
    assert read("op/errors", code="RESOURCE_EXHAUSTED") == 1


def test_a_missing_device_or_extra_is_one_clear_error(monkeypatch):
    with tw.Context(CollectionRegistry()):
        with pytest.raises(tw.errors.NotFoundError, match=r"no device XLA_CPU:999, only CPU:0\. JAX finds"):
            tw.device("XLA_CPU:999")
        monkeypatch.setitem(sys.modules, "jax", None)
        with pytest.raises(tw.errors.NotFoundError, match=r'pip install "\.\[xla\]"'):
            tw.device("XLA_CPU:0")


RUN_A_MODULE = """
import sys
import jax
import numpy as np

device = jax.devices("cpu")[0]
module = device.client.compile_and_load(open("model.mlir").read(), [device])
np.save("y.npy", module.execute([jax.device_put(np.load("x.npy"), device)])[0])
assert not any(name.startswith("tapewatch.") for name in sys.modules)
"""


def test_jax_alone_runs_an_exported_module(tmp_path):
    model = tw.nn.Sequential([tw.nn.Dense(40, activation="relu"), tw.nn.LayerNorm(), tw.nn.Dense(2)])
    x = np.random.default_rng(0).normal(size=(3, 30)).astype(np.float32)
    expected = model(x)
    (tmp_path / "model.mlir").write_text(tw.function(model).get_concrete_function(x).to_stablehlo())
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", RUN_A_MODULE], cwd=tmp_path, check=True, timeout=600)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, 1e-4, 1e-5)
    with pytest.raises(tw.errors.UnimplementedError, match="draws random numbers"):
        tw.function(lambda: tw.random.normal([2])).get_concrete_function().to_stablehlo()
    with pytest.raises(tw.errors.FailedPreconditionError, match="fixed shapes"):
        tw.function(model).get_concrete_function(tw.TensorSpec([None, 30])).to_stablehlo()


def test_a_tensor_that_left_its_trace_is_explained(device):
    leaked = []
    tw.function(lambda x: leaked.append(-x))(tw.constant(1.0))
    with tw.device(device), pytest.raises(tw.errors.OperatorNotAllowedInGraphError, match="traced graph"):
        tw.exp(leaked[0])
