"""Checkpoints and a Trainer's rollback reach variables on custom devices."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.debugging import NumericsError
from tapewatch.runtime.faults import inject


class Passing(tw.devices.CustomDevice):
    def copy_to(self, tensor):
        return self.wrap(tensor, tw.TensorSpec.from_tensor(tensor))

    def copy_from(self, data):
        return data

    def execute(self, call):
        return [self.copy_to(y) for y in call.map(self.unwrap).run()]


@pytest.fixture(autouse=True)
def _own_context(registry):
    with tw.Context(registry, cpus=2):
        yield


@pytest.fixture
def custom():
    device = Passing("/job:localhost/replica:0/task:0/device:PASSING:0")
    tw.devices.register(device)
    return device


def test_a_restore_sets_all_of_a_devices_variables_or_none(custom, tmp_path):
    with custom:
        first, second = tw.Variable(1.0), tw.Variable(2.0)
    ordinary = tw.Variable(3.0)
    checkpoint = tw.train.Checkpoint(all=[ordinary, first, second])
    path = checkpoint.save(tmp_path / "c")
    for variable in checkpoint.all:
        variable.assign(0.0)
    with (
        inject("op", "AssignVariableOp", error="INTERNAL", after=1, times=1),
        pytest.raises(tw.errors.OpError),
    ):
        checkpoint.restore(path)
    assert [float(v) for v in checkpoint.all] == [0, 0, 0]
    checkpoint.restore(path)
    assert [float(v) for v in checkpoint.all] == [3, 1, 2]


def test_a_parallel_variable_is_one_value_in_a_checkpoint(tmp_path):
    parallel = tw.devices.ParallelDevice(["CPU:0", "CPU:1"])
    differing = parallel.pack([5.0, 6.0])
    with parallel:
        variable = tw.Variable(1.0)
        checkpoint = tw.train.Checkpoint(v=variable)
        path = checkpoint.save(tmp_path / "c")
        variable.assign(differing)
    with pytest.raises(tw.errors.FailedPreconditionError, match="v has components that differ"):
        checkpoint.save(tmp_path / "c")
    checkpoint.restore(path)
    assert [float(x) for x in parallel.unpack(variable)] == [1, 1]


def test_a_trainer_rolls_back_and_resumes_on_a_custom_device(custom, tmp_path):
    data = tw.training.load_digits()

    def fit(epochs):
        model = tw.nn.Sequential([tw.nn.Flatten(), tw.nn.BatchNorm(), tw.nn.Dense(10)])
        trainer = tw.training.Trainer(model, tw.optimizers.Adam())
        trainer.fit(data, epochs, 500, checkpoints=tw.training.Checkpoints(tmp_path))
        return trainer

    with custom:
        first, resumed = fit(1), fit(1)
        assert "PASSING" in resumed.model.variables[0].device
        x, y = next(data.train.batches(8))
        with pytest.raises(NumericsError):
            resumed.step(x * np.inf, y)
    for a, b in zip(first.model.variables, resumed.model.variables, strict=True):
        np.testing.assert_array_equal(a, b)
