"""A backend from outside the package, and kernels that are registered for a device's type."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.core._tensor import wrap
from tapewatch.runtime.execution.backend import Backend


class ToyBackend(Backend):
    """Multiplies matrices in double precision, and borrows the CPU's other kernels."""

    def __init__(self):
        self.products = 0

    def find_kernel(self, op, device_type):
        return self.matmul if op.name == "MatMul" else super().find_kernel(op, "CPU")

    def copy_in(self, tensor, memory):
        return wrap(memory.adopt(tensor.numpy()), memory)

    def matmul(self, a, b, transpose_a, transpose_b):
        self.products += 1
        return ((a.T if transpose_a else a).astype(float) @ (b.T if transpose_b else b)).astype(a.dtype)


def test_a_toy_backend_trains_a_layer_with_metrics_and_a_fault(registry, watched):
    with tw.Context(registry) as context:
        context._add_device(tw.DeviceSpec("localhost", 0, 0, "TOY", 0), toy := ToyBackend())
        x = tw.constant(np.random.default_rng(0).normal(size=(16, 2)), tw.float32)
        layer, optimizer = tw.nn.Dense(1), tw.optimizers.SGD(0.2)

        def step():
            with tw.device("TOY:0"):
                with tw.GradientTape() as tape:
                    loss = tw.reduce_mean(tw.square(layer(x) - (3 * x[:, :1] + 1)))
                gradients = tape.gradient(loss, layer.variables)
            optimizer.apply_gradients(zip(gradients, layer.variables, strict=True))

        for _ in range(100):
            step()
        np.testing.assert_allclose([*layer.kernel.numpy()[:, 0], *layer.bias.numpy()], [3, 0, 1], atol=1e-3)
        with tw.faults.inject("device", "TOY:0", error="INTERNAL"), pytest.raises(tw.errors.InternalError):
            step()
    assert watched.total("/tapewatch/op/executions", op="MatMul", device="TOY:0") == toy.products == 200
    assert watched.total("/tapewatch/op/executions", device="CPU:0") == 0
    assert watched.total("/tapewatch/op/errors", device="TOY:0", code="INTERNAL") == 1
    assert watched.total("/tapewatch/device/copies", destination="TOY:0") > 0


class Boxes(tw.devices.CustomDevice):
    def copy_to(self, tensor):
        return self.wrap(tensor, tw.TensorSpec.from_tensor(tensor))

    def copy_from(self, data):
        return data

    def execute(self, call):
        return [self.copy_to(y) for y in call.map(self.unwrap).run()]


def test_the_kernel_that_is_registered_for_a_devices_type_runs_there(registry, watched, new_op):
    op = new_op("Whose", kernel=lambda x: x + 1)
    with tw.Context(registry):
        tw.devices.register(boxes := Boxes("/job:localhost/replica:0/task:0/device:BOX:0"))
        with boxes:
            assert float(op(0.0)) == 1
            tw.register_kernel("Whose", lambda x: x + 2, "BOX")
            assert boxes.holds(y := op(0.0))
            assert float(y) == 2
        assert float(op(0.0)) == 1
        with tw.faults.inject("op", "Whose", error="ABORTED"), boxes, pytest.raises(tw.errors.AbortedError):
            op(0.0)
    assert watched.total("/tapewatch/op/executions", op="Whose", device="CPU:0") == 2
    assert watched.total("/tapewatch/op/errors", op="Whose", device="BOX:0") == 1
