"""tw.saved_model."""

import dataclasses
import os
import random
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy

import tapewatch.runtime as tw
from support.op_rows import all_rows
from support.storage import DAMAGE, make_newer, mutate_json, mutations, with_content

ERRORS, DURATION, SIZE = (f"/tapewatch/saved_model/{name}" for name in ("errors", "duration", "size"))
FILE = "saved_model.safetensors"
VECTOR = tw.TensorSpec([None])


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(obj, signatures=None):
        tw.saved_model.save(obj, f"memory://{tmp_path}", signatures)
        return tw.saved_model.load(f"memory://{tmp_path}")

    return save_and_load


def bits(structure):
    return [(x.dtype, x.shape, np.array(x).tobytes()) for x in tw.nest.flatten(structure)]


class Looping(tw.Module):
    """Has a branch in a loop, a fed attribute, a random op and an update."""

    def __init__(self):
        super().__init__()
        self.scale, self.calls = tw.Variable(1.5), tw.Variable(0, trainable=False)
        self.optimizer = tw.optimizers.Adam(tw.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))

    @tw.function(input_signature=[VECTOR, tw.TensorSpec([], tw.int32)])
    def __call__(self, x, steps):
        def body(i, y):
            return i + 1, tw.cond(
                tw.equal(i % 2, 0), lambda: y * self.scale, lambda: y + tw.ones(tw.shape(x))
            )

        self.calls.assign_add(1)
        return tw.while_loop(lambda i, y: i < steps, body, [0, x])[1]

    @tw.function(input_signature=[VECTOR])
    def learn(self, x):
        with tw.GradientTape() as tape:
            loss = tw.reduce_sum((tw.nn.dropout(x, 0.5) * self.scale - 1) ** 2)
        self.optimizer.apply_gradients([(tape.gradient(loss, self.scale), self.scale)])
        return {"loss": loss}


def without_variables(row, case, tensors):
    """The case as a function of its tensors, which captures its variables."""

    def call(*inputs):
        rest = iter(inputs)
        return row.function(case)(*[x if isinstance(x, tw.Variable) else next(rest) for x in tensors])

    return tw.function(call)


@pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
def test_every_op_runs_the_same_when_loaded(row, reloaded):
    for case in row.cases:
        tensors = case.tensors(row.dtypes_of(case)[0])
        inputs = [x for x in tensors if not isinstance(x, tw.Variable)]
        specs = [tw.TensorSpec(x.shape if row.needs == "shape" else [None] * x.ndim, x.dtype) for x in inputs]
        concrete = without_variables(row, case, tensors).get_concrete_function(*specs)
        if row.definition.communicates:
            with pytest.raises(tw.errors.UnimplementedError, match="talks to other processes"):
                reloaded(concrete)
            continue
        results = []
        for function in (reloaded(concrete), concrete):
            tw.random.set_seed(0)
            results.append(bits(function(*inputs)))
        assert results[0] == results[1], case.keywords


def test_a_fresh_process_runs_it_measured_optimized_and_differentiable(tmp_path, run_python):
    model = tw.nn.Sequential([tw.nn.Dense(4, "relu"), tw.nn.Dropout(0.5), tw.nn.Dense(2)])
    tw.saved_model.save(model, tmp_path / "mlp", [tw.TensorSpec([None, 3])])
    with tw.GradientTape() as tape:
        y = model(tw.ones([5, 3]))
    np.savez(tmp_path / "expected", y, *tape.gradient(y, model.trainable_variables))
    assert safetensors.numpy.load_file(tmp_path / "mlp" / FILE)["variables/layers/0/kernel"].shape == (3, 4)
    output = run_python("""
        import sys
        import numpy as np
        import tapewatch.runtime as tw
        from tapewatch.monitoring.testing import Metrics

        tw.saved_model, tw.train.list_variables("mlp")  # Imports the loader and the checksum.
        expected, x, ran = list(np.load("expected.npz").values()), tw.ones([5, 3]), []
        sys.addaudithook(lambda event, _: event in ("exec", "import", "pickle.find_class") and ran.append(event))
        loaded = tw.saved_model.load("mlp")
        assert not ran, ran
        with Metrics() as metrics:
            np.testing.assert_allclose(loaded(x), expected[0], 1e-5)
        with tw.GradientTape() as tape:
            y = loaded.signatures["serving_default"](inputs=x)["output_0"]
        for ours, theirs in zip(tape.gradient(y, loaded.trainable_variables), expected[1:], strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5)
        print(metrics.delta("/tapewatch/function/calls"), metrics.delta("/tapewatch/op/executions", op="_FusedMatMul"))
    """)
    assert output == "1 2"


def test_control_flow_runs_and_differentiates(reloaded):
    module = Looping()
    loaded = reloaded(reloaded(module))
    with tw.GradientTape() as tape:
        y = loaded([1.0, 2.0], 3)
    assert y.numpy().tolist() == [(x * 1.5 + 1) * 1.5 for x in (1, 2)]
    assert float(tape.gradient(y, loaded.scale)) == sum(2 * x * 1.5 + 1 for x in (1, 2))
    assert bits(tw.function(loaded)(tw.constant([1.0, 2.0]), tw.constant(3))) == bits(y)
    assert (int(loaded.calls), int(module.calls), loaded.trainable_variables) == (2, 0, [loaded.scale])


def test_a_training_step_goes_on_where_it_was(reloaded):
    module, x = Looping(), tw.range(8.0)
    module.learn(x)
    runs = []
    for each in (reloaded(module), module):
        tw.random.set_seed(1)
        runs.append(bits([[each.learn(x) for _ in range(3)], each.scale]))
    assert runs[0] == runs[1]


def test_each_call_finds_its_trace(reloaded):
    @tw.function
    def scale(x, double=False, activation=tw.nn.relu, *, shift=0):
        return activation(x) * (2 if double else 1) + shift

    for x in (np.float32([1]), np.float64([1])):
        scale(x, True), scale(x), scale(x, shift=5)
    loaded = reloaded(scale)
    x = np.float64([3])
    assert bits([loaded(x), loaded(x, double=True), loaded(x, shift=5)]) == bits([x, x * 2, x + 5])
    assert loaded(np.float32([3])).dtype == tw.float32
    with pytest.raises(
        tw.errors.InvalidArgumentError, match=r"no saved trace .* shift was traced as 0, got 7"
    ):
        loaded(x, shift=7)


class Pair(NamedTuple):
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class Box:
    item: object
    label: str


def test_structures_keep_their_form(reloaded):
    def function(batch, box):
        return {"pair": Pair(batch["x"][0], None), 3: [Box(box.item + batch["x"][1], box.label)]}

    arguments = {"x": (tw.constant(1), tw.constant(2))}, Box(tw.constant(3), "b")
    result = reloaded(tw.function(function).get_concrete_function(*arguments))(*arguments)
    assert (int(result["pair"].low), result["pair"][1], int(result[3][0].item), result[3][0].label) == (
        1,
        None,
        5,
        "b",
    )


def test_named_signatures_give_dicts(reloaded):
    module = Looping()
    loaded = reloaded(module, {"fit": module.learn, "twice": tw.function(lambda x: (x, x * 2), [VECTOR])})
    assert list(loaded.signatures["fit"](x=[1.0])) == ["loss"]
    assert {key: float(y) for key, y in loaded.signatures["twice"]([2.0]).items()} == {
        "output_0": 2,
        "output_1": 4,
    }


def test_devices_and_switched_off_passes_are_kept(reloaded, metrics):
    def on_second(x):
        with tw.device("CPU:1"):
            return x * 1

    with tw.Context(cpus=2):
        reloaded(tw.function(on_second, [VECTOR], disable_passes=True))([1.0])
    assert (
        metrics.delta("/tapewatch/op/executions", op="Mul", device="CPU:1"),
        metrics.delta("/tapewatch/pass/runs"),
    ) == (1, 0)


def test_a_nan_is_still_traced_to_the_backward_pass(reloaded):
    def slope(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.sqrt(x)
        return tape.gradient(y, x)

    loaded = reloaded(tw.function(slope, [VECTOR]))
    with tw.debugging.NumericsWatch() as watch:
        loaded([0.0])
    assert "backward" in str(watch.origin)


def test_a_custom_gradient_runs_and_refuses_its_gradient(reloaded):
    loaded = reloaded(tw.function(tw.custom_gradient(lambda x: (x * 2, lambda g: g)), [VECTOR]))
    x = tw.Variable([1.0])
    with tw.GradientTape() as tape:
        y = loaded(x)
    assert y.numpy() == [2]
    with pytest.raises(tw.errors.NotFoundError, match="custom gradient, which is Python code"):
        tape.gradient(y, x)


def unsavable():
    weight, optimizer = tw.Variable([1.0]), tw.optimizers.SGD(lambda step: 0.1)

    def branch_under_tape(x):
        with tw.GradientTape() as tape:
            y = tw.cond(x[0] > 0, lambda: x * weight, lambda: x)
        return tape.gradient(y, weight)

    return {
        "learning_rate of .* is Python code": tw.function(
            lambda x: optimizer.apply_gradients([(x, weight)]), [VECTOR]
        ),
        "under a gradient tape": tw.function(branch_under_tape, [VECTOR]),
        "argument mode .* of type object": tw.function(lambda x, mode: x).get_concrete_function(
            VECTOR, object()
        ),
        "has no traced tw.function": tw.nn.Dense(1),
        "only a function or": weight,
    }


def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(tmp_path, metrics):
    tw.saved_model.save(Looping(), tmp_path)
    before = (tmp_path / FILE).read_bytes()
    for says, obj in unsavable().items():
        with pytest.raises(tw.errors.OpError, match=says):
            tw.saved_model.save(obj, tmp_path)
    full = tw.faults.inject(site="file", match="append", error="RESOURCE_EXHAUSTED", after=1)
    with full, pytest.raises(tw.errors.ResourceExhaustedError):
        tw.saved_model.save(Looping(), tmp_path)
    assert (os.listdir(tmp_path), (tmp_path / FILE).read_bytes()) == ([FILE], before)
    codes = ("UNIMPLEMENTED", "FAILED_PRECONDITION", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
    assert [metrics.delta(ERRORS, operation="save", code=code) for code in codes] == [3, 1, 1, 1]
    assert (metrics.delta(DURATION, operation="save"), metrics.value(SIZE, operation="save")) == (
        7,
        len(before),
    )


def test_a_users_op_is_saved_by_name(reloaded, new_op):
    op = new_op("TimesSaved", attrs={"factor": 1.0}, kernel=lambda x, factor: x * np.float32(factor))
    assert reloaded(tw.function(lambda x: op(x, factor=np.inf), [VECTOR]))([2.0]).numpy() == [np.inf]


def test_what_is_no_saved_function_is_named(tmp_path, metrics):
    with pytest.raises(tw.errors.NotFoundError, match="no saved function"):
        tw.saved_model.load(tmp_path)
    with pytest.raises(tw.errors.InvalidArgumentError, match=r"open it with tw\.train\.Checkpoint"):
        tw.saved_model.load(tw.train.Checkpoint().write(tmp_path / "c"))
    tw.saved_model.save(Looping(), tmp_path)
    make_newer(tmp_path / FILE)
    with pytest.raises(tw.errors.UnimplementedError, match="upgrade tapewatch"):
        tw.saved_model.load(tmp_path)
    assert metrics.delta(ERRORS, operation="load") == metrics.delta(DURATION, operation="load") == 3


@pytest.fixture
def small(tmp_path):
    """A saved function's bytes, and a function that loads other bytes in its place."""
    tw.saved_model.save(Looping(), tmp_path)

    def load(changed):
        (tmp_path / FILE).write_bytes(changed)
        return tw.saved_model.load(tmp_path)

    return (tmp_path / FILE).read_bytes(), load


def test_a_mutated_file_is_refused(small):
    data, load = small
    for changed in mutations(data, 500, seed=5):
        with pytest.raises(DAMAGE):
            load(changed)


def node_with(content, field):
    return next(node for trace in content["traces"] for node in trace["graph"]["nodes"] if field in node)


def node_of(content, op):
    return next(node for trace in content["traces"] for node in trace["graph"]["nodes"] if node["op"] == op)


def nest_deeply(content):
    loop = node_of(content, "While")
    for _ in range(40):
        loop["attrs"] = {"body": {"name": "g", "nodes": [{**loop, "inputs": []}]}}


@pytest.mark.parametrize(
    ("forge", "says"),
    [
        (lambda c: node_of(c, "Mul").update(op="System"), "the op 'System', which this process lacks"),
        (lambda c: node_of(c, "Mul").update(op="Recorded"), "the op 'Recorded'"),
        (lambda c: node_of(c, "Mul").update(inputs=[[999, 0], [0, 0]]), "used before it is defined"),
        (lambda c: node_of(c, "Mul").update(inputs=[[0, 1], [0, 0]]), "has no output 1"),
        (lambda c: node_of(c, "Mul").update(op="MatMul"), "MatMul: "),
        (lambda c: node_of(c, "Mul").update(op="LogicalAnd"), "LogicalAnd: "),
        (lambda c: node_of(c, "Sum")["attrs"].update(axis="0"), "axis of Sum cannot be '0'"),
        (lambda c: node_of(c, "RandomUniformInt")["attrs"].update(state=1), "state of RandomUniformInt"),
        (lambda c: node_with(c, "fed").update(fed=[]), "inputs that feed them"),
        (lambda c: node_of(c, "While")["inputs"].pop(), "inputs of While"),
        (lambda c: node_of(c, "Mul").update(op="Split", attrs={"num_split": 10**9}), "num_split of Split"),
        (lambda c: c["traces"][0].update(result={"spec": ["int8", []]}), "result and its graph's outputs"),
        (lambda c: c["traces"][0].update(result={"schedule": ["eval", {}]}), "KeyError"),
        (nest_deeply, "nested more than 32 deep"),
    ],
)
def test_a_forged_graph_is_refused(small, forge, says):
    data, load = small
    with pytest.raises((tw.errors.DataLossError, tw.errors.NotFoundError), match=says):
        load(with_content(data, forge))


def test_randomly_forged_content_gives_a_status_on_loading_or_running(small):
    data, load = small
    dice, refused = random.Random(6), 0
    for _ in range(500):
        try:
            loaded = load(with_content(data, lambda content: mutate_json(content, dice)))
        except (tw.errors.DataLossError, tw.errors.NotFoundError):
            refused += 1
            continue
        try:
            if callable(learn := getattr(loaded, "learn", None)):
                learn([1.0, 2.0])
        except tw.errors.OpError:
            continue
    assert 300 < refused < 500
