"""Every public class, under `deepcopy` and `pickle`. A new one fails the first test until it is in a table here."""

import copy
import dataclasses
import enum
import pickle
from contextlib import ExitStack

import numpy as np
import pytest

import tapewatch.runtime as tw
from support import public_api
from support.copying import COPIED, REFUSED, SHARED, VALUES
from support.object_stores import NO_LOOKUPS
from tapewatch import monitoring


def repickle(value):
    return pickle.loads(pickle.dumps(value))


clones = pytest.mark.parametrize("clone", [copy.deepcopy, repickle])


def by_class(table):
    return pytest.mark.parametrize("kind", table, ids=lambda kind: kind.__name__)


@pytest.fixture(autouse=True)
def cleanup(registry, tmp_path, monkeypatch):
    """Each test has a context and a folder of its own, and closes what it puts on this stack."""
    monkeypatch.chdir(tmp_path)
    for name, value in NO_LOOKUPS.items():
        monkeypatch.setenv(name, value)
    with tw.Context(registry, cpus=2), ExitStack() as stack:
        yield stack


def made(kind, make, cleanup):
    original = make(cleanup)
    assert isinstance(original, kind)
    return original


def public_classes():
    """An adapter's are left out, and tested with its framework."""
    return [kind for kind in public_api.classes() if kind.__module__.startswith("tapewatch")]


def test_every_public_class_is_in_a_table():
    found = set(public_classes())
    assert {tw.Variable, tw.optimizers.Adam, monitoring.Counter} <= found
    left = found - {*COPIED, *VALUES, *SHARED, *REFUSED}
    assert {kind for kind in left if not issubclass(kind, enum.Enum | BaseException)} == set()


@clones
def test_errors_and_enums(clone):
    for kind in public_classes():
        if issubclass(kind, enum.Enum):
            assert clone(list(kind)) == list(kind)
        elif issubclass(kind, BaseException):
            twin = clone(kind("why"))
            assert (type(twin), twin.args) == (kind, ("why",))


@clones
@by_class(COPIED)
def test_a_copy_goes_on_as_the_original_does_and_apart_from_it(kind, clone, cleanup):
    """Each use changes the state, so a copy that shared any would make the original's result differ."""
    make, use = COPIED[kind]
    original = made(kind, make, cleanup)
    twin, results = clone(original), []
    assert type(twin) is type(original)
    for each in twin, original:
        tw.random.set_seed(1)
        results.append([use(each), use(each)])
    np.testing.assert_equal(*results)


@clones
@by_class(VALUES)
def test_a_value_or_a_view_of_the_process_reads_the_same(kind, clone, cleanup):
    make, read = VALUES[kind]
    original = made(kind, make, cleanup)
    twin = clone(original)
    assert type(twin) is type(original)
    np.testing.assert_equal(read(twin), read(original))


@by_class(SHARED)
def test_what_belongs_to_the_process_is_its_own_copy_and_refuses_pickling(kind, cleanup):
    original = made(kind, SHARED[kind], cleanup)
    assert copy.deepcopy([original])[0] is original
    with pytest.raises(TypeError, match=f"{type(original).__name__} cannot be pickled"):
        pickle.dumps(original)


@pytest.mark.parametrize("clone", [copy.deepcopy, pickle.dumps])
@by_class(REFUSED)
def test_what_cannot_be_copied_says_what_to_do_instead(kind, clone, cleanup):
    original = made(kind, REFUSED[kind], cleanup)
    with pytest.raises(TypeError, match=r"^this [A-Z]\w+ cannot be copied or pickled; \w"):
        clone(original)


def descend(optimizer, variable):
    optimizer.apply_gradients([(variable * variable, variable)])
    return variable.numpy()


@clones
@pytest.mark.parametrize("how", ["together", "optimizer first", "apart", "apart, optimizer first", "alone"])
def test_slots_follow_their_variables(clone, how):
    variable, expected = tw.Variable([1.0, -2.0]), tw.Variable([1.0, -2.0])
    optimizer, reference = tw.optimizers.Adam(0.3), tw.optimizers.Adam(0.3)
    descend(optimizer, variable)
    descend(reference, expected)
    variable, optimizer = {
        "together": lambda: clone((variable, optimizer)),
        "optimizer first": lambda: clone((optimizer, variable))[::-1],
        "apart": lambda: (clone(variable), clone(optimizer)),
        "apart, optimizer first": lambda: (clone(optimizer), clone(variable))[::-1],
        "alone": lambda: (variable, clone(optimizer)),
    }[how]()
    np.testing.assert_array_equal(descend(optimizer, variable), descend(reference, expected))
    assert len(optimizer.variables) == 3


class Gain(tw.Variable):
    def __init__(self, unit):
        super().__init__(1.0, name="gain")
        self.unit = unit


@clones
def test_a_variable_keeps_its_device_class_and_attributes(clone):
    with tw.device("CPU:1"):
        gain = Gain("dB")
    twin = clone(gain)
    assert (twin.device, type(twin), twin.unit, twin.name) == (gain.device, Gain, "dB", "gain")
    with tw.device("CPU:0"):
        assert clone(gain).device.endswith("CPU:0")
    with tw.Context(monitoring.CollectionRegistry()):
        assert clone(gain).device.endswith("CPU:0")


@clones
def test_a_frozen_layer_thaws_as_the_original_would(clone):
    layer = tw.nn.BatchNorm()
    layer(tw.ones([2, 3]))
    layer.trainable = False
    twin = clone(layer)
    assert twin.trainable_variables == []
    twin.trainable = True
    assert (len(twin.trainable_variables), len(twin.variables), layer.trainable_variables) == (2, 4, [])


def test_a_parallel_variable_is_copied_with_every_component():
    parallel = tw.devices.ParallelDevice(["CPU:0", "CPU:1"])
    values = parallel.pack([1.0, 2.0])
    with parallel:
        variable = tw.Variable(values)
    twin = copy.deepcopy(variable)
    with parallel:
        twin.assign_add(10.0)
        both = [parallel.unpack(each.read_value()) for each in (variable, twin)]
    assert [list(map(float, each)) for each in both] == [[1, 2], [11, 12]]
    with pytest.raises(tw.errors.UnimplementedError, match="has 2 values"):
        pickle.dumps(variable)


def test_the_definition_of_a_built_in_op_is_its_own_copy():
    assert copy.deepcopy(tw.tanh.definition) is tw.tanh.definition


def test_a_gradient_passes_through_a_copied_tensor():
    variable = tw.Variable(3.0)
    with tw.GradientTape() as tape:
        y = copy.deepcopy(variable * variable) + copy.copy(variable * 1)
    assert float(tape.gradient(y, variable)) == 7


@tw.function
def double(x):
    return 2 * x


class Tally(tw.Module):
    def __init__(self):
        super().__init__()
        self.total = tw.Variable(0.0)
        self.wrapped = tw.function(self.plain)
        self.bound = self.decorated
        self.concrete = self.wrapped.get_concrete_function(tw.TensorSpec([]))
        self.double = double

    def plain(self, x):
        return self.total.assign_add(x) * 1

    @tw.function
    def decorated(self, x):
        return self.plain(x)


@clones
def test_the_functions_of_a_copied_module_use_the_copys_variables(clone):
    tally, one = Tally(), tw.constant(1.0)
    for name in "decorated", "wrapped", "bound", "concrete":
        getattr(tally, name)(one)
    twin = clone(tally)
    assert [float(f(one)) for f in (twin.decorated, twin.wrapped, twin.bound, twin.concrete)] == [5, 6, 7, 8]
    assert (float(twin.total), float(tally.total), float(twin.double(one))) == (8, 4, 2)


@clones
def test_a_loaded_model_is_copied_with_its_signatures(clone):
    tally = Tally()
    tw.saved_model.save(tally, "tally", signatures=tally.concrete)
    loaded = tw.saved_model.load("tally")
    twin = clone(loaded)
    twin.concrete(2.0)
    assert float(twin.signatures["serving_default"](3.0)["output_0"]) == 5
    assert (float(twin.total), float(loaded.total)) == (5, 0)


@dataclasses.dataclass
class OwnSchedule:
    def __call__(self, step):
        return 0.1


@clones
def test_a_concrete_function_that_holds_python_code_refuses(clone):
    optimizer, variable = tw.optimizers.SGD(OwnSchedule()), tw.Variable(1.0)
    step = tw.function(lambda: optimizer.apply_gradients([(1.0, variable)])).get_concrete_function()
    with pytest.raises(TypeError, match=r"cannot be copied or pickled: .*Python code"):
        clone(step)


@clones
def test_a_traced_trainer_goes_on_as_the_original(clone):
    make, use = COPIED[tw.training.Trainer]
    trainer = make(None, traced=True, executor=tw.Executor(enable_async=True))
    assert use(clone(trainer)) == use(trainer)


@clones
def test_a_failed_executor_stays_failed(clone):
    executor = tw.Executor(enable_async=True)
    with pytest.raises(tw.errors.InvalidArgumentError), executor:
        tw.gather([1.0], [5])
    with pytest.raises(tw.errors.InvalidArgumentError, match="Gather"):
        clone(executor).wait()


def test_a_shallow_copy_cannot_close_an_open_file():
    with tw.io.gfile.GFile("notes", "w") as file:
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(file)
        assert file.write("still open") == 10


def test_a_trainer_is_unpickled_in_another_process(run_python, tmp_path):
    make, use = COPIED[tw.training.Trainer]
    trainer = make(None, traced=True)
    (tmp_path / "trainer.pickle").write_bytes(pickle.dumps(trainer))
    script = """
        import pickle
        trainer = pickle.load(open("trainer.pickle", "rb"))
        print([trainer.step([[1.0, 2.0], [0.0, -1.0]], [0, 1]) for _ in range(2)][-1])
    """
    assert float(run_python(script)) == pytest.approx(use(trainer)[0], rel=1e-5)


def test_a_concrete_function_is_copied_before_anything_else_has_needed_storage(run_python):
    script = """
        import copy, tapewatch.runtime as tw
        print(float(copy.deepcopy(tw.function(tw.exp).get_concrete_function(tw.TensorSpec([])))(0.0)))
    """
    assert run_python(script) == "1.0"
