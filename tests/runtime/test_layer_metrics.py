"""Time, FLOPs, memory and gradient health by layer."""

import inspect
import pickle

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring import layers as limits

nn = tw.nn
both_ways = pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])


@pytest.fixture(autouse=True)
def own_context(registry):
    with tw.Context(registry):
        tw.random.set_seed(0)
        yield


@pytest.fixture
def by_layer(registry):
    def read(metric, **wanted):
        name = f"/tapewatch/layer/{metric}"
        totals = {}
        for point in registry.collect_metrics(names=[name]).point_set_map[name].points:
            if wanted.items() <= point.labels.items():
                totals[point.labels["layer"]] = totals.get(point.labels["layer"], 0) + point.value
        return totals

    return read


def first(values):
    return max(values, key=values.get)


class Block(nn.Layer):
    def __init__(self, hidden):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(), nn.MultiHeadAttention(2, 4)
        self.up, self.down = nn.Dense(hidden, "relu"), nn.Dense(8)

    def call(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.down(self.up(x))


class Gpt(nn.Layer):
    def __init__(self, hidden=(16, 16, 16)):
        super().__init__("gpt")
        self.embedding, self.blocks, self.head = nn.Embedding(11, 8), [Block(n) for n in hidden], nn.Dense(11)
        self.x = np.random.default_rng(0).integers(11, size=(4, 6))
        self.planted = "blocks/1/up"

    def call(self, x):
        x = self.embedding(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x[:, -1])


class Residual(nn.Layer):
    def __init__(self, channels):
        super().__init__()
        self.up = nn.Conv2D(channels, 3, padding="same", activation="relu")
        self.norm, self.down = nn.BatchNorm(), nn.Conv2D(4, 1)

    def call(self, x):
        return x + self.norm(self.down(self.up(x)))


class ResNet(Gpt):
    def __init__(self, hidden=(16, 16, 16)):
        super().__init__()
        self.name, self.embedding, self.blocks = "resnet", nn.Conv2D(4, 1), [Residual(n) for n in hidden]
        self.x = np.random.default_rng(0).normal(size=(4, 5, 1, 3)).astype(np.float32)

    def call(self, x):
        return super().call(x)[:, 0]


both_models = pytest.mark.parametrize("kind", [Gpt, ResNet])


def train(model, traced=False, steps=1):
    trainer = tw.training.Trainer(model, tw.optimizers.SGD(0.1, momentum=0.5), traced=traced)
    for _ in range(steps):
        trainer.step(model.x, [0, 1, 2, 3])
    return trainer


@both_ways
@both_models
def test_the_layers_add_up_to_the_ops_under_the_paths_of_their_variables(kind, traced, by_layer, watched):
    train(model := kind(), traced, steps=2)
    assert sum(by_layer("time").values()) == pytest.approx(sum(row.seconds for row in tw.training.op_times()))
    for metric in ("flops", "bytes", "executions"):
        assert sum(by_layer(metric).values()) == pytest.approx(watched.total(f"/tapewatch/op/{metric}"))
    holders = {path.rpartition("/")[0] for path, v in model.named_variables().items() if v.trainable}
    assert by_layer("flops", phase="update", root=model.name).keys() == holders
    for phase in ("forward", "backward"):
        assert by_layer("time", phase=phase, root=model.name).keys() >= holders


@both_ways
def test_a_product_counts_2mnk_and_its_gradients_count_for_its_layer(traced, by_layer):
    model = nn.Sequential([nn.Dense(5, use_bias=False), nn.Dense(7, use_bias=False)])
    model(x := tw.ones([3, 4]))
    before = by_layer("flops")

    def gradients():
        with tw.GradientTape() as tape:
            y = model(x)
        return tape.gradient(y, model.variables)

    (tw.function(gradients, disable_passes=True) if traced else gradients)()
    one, two = 2 * 3 * 4 * 5, 2 * 3 * 5 * 7
    assert (before["layers/0"], before["layers/1"]) == (one, two)
    assert by_layer("flops", phase="forward") == pytest.approx(
        before | {"layers/0": 2 * one, "layers/1": 2 * two}
    )
    assert by_layer("flops", phase="backward") == {"layers/0": one, "layers/1": 2 * two}


@both_ways
@both_models
def test_a_planted_slow_layer_is_named_first(kind, traced, by_layer):
    trainer = train(model := kind(), traced)
    # The delay grows until it outweighs whatever else this machine is doing. In another layer it never would.
    for delay in (0.02, 0.2, 2, 10):
        with tw.faults.inject("op", delay=delay, times=1, layer=model.planted):
            trainer.step(model.x, [0, 1, 2, 3])
        if (times := by_layer("time"))[model.planted] > 0.6 * sum(times.values()):
            break
    assert first(times) == model.planted
    assert times[model.planted] >= delay


@both_ways
@both_models
def test_a_planted_memory_hog_is_named_first(kind, traced, by_layer, watched):
    trainer = train(model := kind(hidden=(16, 4000, 16)), traced)
    saved = by_layer("saved_activations")
    assert first(saved) == model.planted
    assert saved[model.planted] >= 4 * 4000 * 20

    def size(variables):
        return sum(v.numpy().nbytes for v in variables)

    expected = {
        "weights": size(model.variables),
        "gradients": size(model.trainable_variables),
        "activations": sum(saved.values()),
        "optimizer_state": size([*trainer.optimizer.variables, trainer.optimizer.learning_rate]),
    }
    assert {kind: watched.value("/tapewatch/tensor/held", kind=kind) for kind in expected} == expected
    failing = tw.faults.inject("op", error="RESOURCE_EXHAUSTED", layer="head")
    with failing, pytest.raises(tw.errors.ResourceExhaustedError) as caught:
        trainer.step(model.x, [0, 1, 2, 3])
    holders = str(caught.value).partition("The largest holders of memory are:\n")[2]
    assert f"MB of saved activations in {model.planted} of {model.name}" in holders


@both_ways
@both_models
def test_a_planted_vanishing_gradient_is_named_first(kind, traced, by_layer):
    (model := kind())(model.x)
    down = model.blocks[1].down
    down.kernel.assign(down.kernel * 1e-12)
    train(model, traced)
    norms = by_layer("gradient_norm")
    assert min(norms, key=norms.get) == model.planted


@both_ways
@both_models
def test_a_planted_nan_names_its_layer_and_the_users_line(kind, traced):
    trainer = train(model := kind(), traced)
    faulty = tw.faults.inject("op", "Relu", nan=True, layer=f"{model.name}/blocks/1")
    with faulty, pytest.raises(tw.debugging.NumericsError) as caught:
        trainer.step(model.x, [0, 1, 2, 3])
    origin = caught.value.origin
    assert origin.layer == model.planted
    assert f"in layer {model.planted} of {model.name}" in str(caught.value)
    assert origin.site.filename == __file__
    assert "self.up(x)" in str(origin.site)
    assert pickle.loads(pickle.dumps(origin)).site == origin.site


@pytest.mark.parametrize("how", ["eager", "traced", "async"])
def test_an_ops_error_names_its_layer_and_the_users_line(how):
    model = nn.Sequential([nn.Embedding(3, 2)], name="words")
    call = tw.function(model) if how == "traced" else model
    with pytest.raises(tw.errors.InvalidArgumentError) as caught, tw.Executor(enable_async=how == "async"):
        call(tw.constant([7]))
    assert f"In layer layers/0 of words, in the forward pass, from {__file__}" in str(caught.value)
    assert "call(tw.constant([7]))" in str(caught.value)


def test_norms_ratios_and_dead_units_are_those_of_the_sampled_step(by_layer):
    model, optimizer = nn.Sequential([layer := nn.Dense(4, "relu")]), tw.optimizers.SGD(0.5)
    layer.build(tw.TensorSpec([None, 2]))
    layer.built = True
    layer.kernel.assign(weights := np.array([[1, 1, 1, -1]] * 2, np.float32))
    with tw.GradientTape() as tape:
        y = model(tw.ones([3, 2]))
    gradients = tape.gradient(y, model.variables)
    for scale in (1, 100):  # The second step is not sampled.
        optimizer.apply_gradients(zip([g * scale for g in gradients], model.variables, strict=True))
    norm = np.sqrt(9 * 3**2)
    assert by_layer("gradient_norm") == {"layers/0": pytest.approx(norm)}
    assert by_layer("weight_norm") == {"layers/0": pytest.approx(np.linalg.norm(weights))}
    assert by_layer("update_ratio") == {"layers/0": pytest.approx(0.5 * norm / np.linalg.norm(weights))}
    assert by_layer("dead_units") == {"layers/0": 0.25}


def test_a_sample_that_fails_is_counted_and_changes_no_training(watched):
    expected = [v.numpy() for v in train(Gpt()).model.variables]
    tw.random.set_seed(0)
    with tw.faults.inject("sample", error="INTERNAL") as fault:
        got = [v.numpy() for v in train(Gpt()).model.variables]
    assert all(map(np.array_equal, got, expected))
    assert watched.total("/tapewatch/layer/sample_errors") == fault.fired > 2


@both_ways
def test_methods_and_name_scopes_give_paths_and_a_shared_layer_has_one(traced, by_layer):
    class Coder(tw.Module):
        def __init__(self):
            self.first = nn.Dense(2)
            self.again = [self.first]

        def encode(self, x, scale=2.0):
            with tw.name_scope("noise"):
                x = tw.exp(x)
            return self.again[0](self.first(x)) * scale

    class Outer(tw.Module):
        def __init__(self):
            super().__init__("vae")
            self.coder = Coder()

        def loss(self, x):
            return tw.reduce_sum(self.coder.encode(x))

        loss = tw.function(loss) if traced else loss

    Outer().loss(tw.ones([1, 2]))
    with tw.name_scope("metrics"):
        tw.exp(1.0)
    assert by_layer("flops", root="vae").keys() == {"(root)", "coder", "coder/noise", "coder/first"}
    assert by_layer("flops", root="(none)")["metrics"] == 1
    assert list(inspect.signature(Coder().encode).parameters) == ["x", "scale"]


def test_one_trace_counts_for_whichever_layer_calls_it(by_layer):
    shared = tw.function(tw.exp)

    class Caller(nn.Layer):
        def call(self, x):
            return shared(x)

    nn.Sequential([Caller(), Caller()])(tw.ones([3]))
    assert shared.experimental_get_tracing_count() == 1
    assert by_layer("flops", root="sequential") == {"layers/0": 3, "layers/1": 3}


def test_layers_that_move_are_relabelled(by_layer):
    (model := nn.Sequential([nn.Dense(2, use_bias=False)]))(x := tw.ones([1, 2]))
    model.layers.insert(0, nn.Flatten())
    model(x)
    assert by_layer("flops", root="sequential")["layers/1"] == 8


def test_past_the_limits_deep_paths_fold_and_nothing_is_lost(by_layer, watched, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MODEL_LAYERS", 6)
    train(Gpt())
    assert by_layer("time", root="gpt").keys() == {
        "(root)",
        "embedding",
        "head",
        "blocks/0",
        "blocks/1",
        "blocks/2",
    }
    for step in range(limits.MAX_LAYERS + 50):
        with tw.name_scope(f"step {step} \ud800"):
            tw.exp(1.0)
    assert len(by_layer("time")) <= limits.MAX_LAYERS
    assert sum(by_layer("executions").values()) == pytest.approx(watched.total("/tapewatch/op/executions"))


def test_every_built_in_op_has_a_cost_rule_and_a_users_op_may(new_op, watched):
    assert [name for name, op in tw.registered_ops().items() if op.definition.cost is None] == []
    op = new_op("Costly", attrs={"n": 1}, kernel=lambda x, n: x, cost=lambda x, n: n * x.shape[0])
    for size, n in [(3, 1), (3, 10), (5, 10), (3, 1)]:
        op(tw.ones([size]), n=n)
    assert watched.total("/tapewatch/op/flops", op="Costly") == 86
    assert watched.total("/tapewatch/op/bytes", op="Costly") == 2 * 4 * 14


def test_the_peak_tells_a_product_from_an_op_that_is_bound_by_memory(watched):
    with pytest.raises(tw.errors.FailedPreconditionError, match="measure_peak"):
        tw.profiler.op_costs()
    peak = tw.profiler.measure_peak(0)
    assert watched.value("/tapewatch/device/peak_flops") == peak.flops > 0
    assert watched.total("/tapewatch/op/executions") == 0
    x = tw.ones([256, 256])
    x @ x + x
    assert {row.op for row in tw.profiler.op_costs()} == {"Fill", "MatMul", "AddV2"}
    rows = {row.op: row for row in tw.profiler.op_costs(tw.profiler.Peak(1e11, 1e10))}
    assert (rows["MatMul"].bound, rows["AddV2"].bound) == ("compute", "memory")
    assert rows["MatMul"].utilization == pytest.approx(2 * 256**3 / 1e11 / rows["MatMul"].seconds)


def test_a_test_that_lets_ops_move_need_not_list_their_details(watched):
    nn.Dense(2)(tw.ones([1, 2]))
    released = ("op/executions", "op/duration", "tensor/live", "tensor/peak")
    watched.assert_only_changed(*(f"/tapewatch/{name}" for name in released))
    with pytest.raises(AssertionError, match="layer/flops"):
        watched.assert_only_changed(*(f"/tapewatch/{name}" for name in released[1:]))
