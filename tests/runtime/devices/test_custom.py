import runpy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import check_gradients

EXAMPLE = str(Path(__file__).parents[3] / "examples/logging_device.py")
LoggingDevice = runpy.run_path(EXAMPLE)["LoggingDevice"]
EXECUTIONS = "/tapewatch/op/executions"


def name(index=0, kind="CUSTOM"):
    return f"/job:localhost/replica:0/task:0/device:{kind}:{index}"


@pytest.fixture(autouse=True)
def _own_context(registry):
    with tw.Context(registry, cpus=2):
        yield


def registered(kind=LoggingDevice, index=0, **members):
    device = type("Device", (kind,), members)(name(index))
    tw.devices.register(device)
    return device


@pytest.fixture
def logged(capsys):
    return lambda: [line.partition("(")[0] for line in capsys.readouterr().out.splitlines()]


def test_the_example_prints_both_passes(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert lines[2:5] == ["Mul(float32[2], float32[2])", "Sum(float32[2])", "SumGrad(float32[])"]
    assert lines[-1] == "Tensor([2., 4.], shape=(2,), dtype=float32)"


def test_ops_follow_their_inputs_unless_a_scope_or_a_variable_says_otherwise(logged, watched):
    device, v = registered(), tw.Variable(1.0)
    with device:
        x = tw.exp(0.0)
        v.assign_add(x)
    y = -x
    with tw.device("CPU:1"):
        z = tw.abs(y)
    assert logged() == ["Exp", "Neg"]
    assert (y.device, z.device, float(y), float(v)) == (name(), name(1, "CPU"), -1, 2)
    for label in ("CUSTOM:0", "CPU:0"):
        watched.assert_delta(EXECUTIONS, 1, op="Neg", device=label)
    watched.assert_delta("/tapewatch/device/copies", 1, source="CPU:0", destination="CUSTOM:0")
    watched.assert_delta("/tapewatch/device/copies", 3, source="CUSTOM:0", destination="CPU:0")


def test_a_device_that_pins_beats_the_scope(logged):
    device = registered(shall_pin=lambda self, call: call.type == "Neg")
    x = tw.devices.copy(1.0, device.name)
    with tw.device("CPU:1"):
        assert [(-x).device, abs(x).device] == [name(), name(1, "CPU")]


def test_inputs_on_two_custom_devices_are_refused(watched):
    a, b = (tw.devices.copy(1.0, registered(index=index).name) for index in range(2))
    with pytest.raises(
        tw.errors.InvalidArgumentError, match=r"AddV2: .* two custom devices, CUSTOM:0 and CUSTOM:1"
    ):
        a + b
    watched.assert_delta("/tapewatch/op/errors", 1, op="AddV2")


def test_derivatives_of_any_order_pass_through_it():
    device = registered()

    def f(x):
        with device:
            return tw.reduce_mean(tw.tanh(tw.reshape(x, tw.shape(x)) * x) + 1)

    check_gradients(f, [np.array([0.3, -1.2])], order=2)


@pytest.mark.parametrize("scope_inside", [True, False])
def test_a_traced_training_step_runs_on_it(logged, scope_inside):
    device = registered()
    with device:
        w, optimizer, offset = tw.Variable([3.0]), tw.optimizers.SGD(0.25), tw.exp(0.0)

    @tw.function
    def step(x):
        with device if scope_inside else nullcontext():
            with tw.GradientTape() as tape:
                loss = tw.reduce_sum(tw.square(w * x - offset))
            optimizer.apply_gradients([(tape.gradient(loss, w), w)])

    with tw.device(None if scope_inside else "CUSTOM:0"):
        step(tw.constant([1.0]))
    assert {"ReadVariableOp", "Sub", "ResourceApplyGradientDescent"} <= set(logged())
    assert w.numpy().tolist() == [2]


def test_packing_is_optional():
    with pytest.raises(tw.errors.UnimplementedError, match="cannot pack"):
        registered().pack([1.0])


@pytest.mark.parametrize(
    ("members", "device_name", "error", "message"),
    [
        ({}, "/device:CUSTOM:5", tw.errors.InvalidArgumentError, "needs every part"),
        ({}, name(0), tw.errors.AlreadyExistsError, "CUSTOM:0 is taken"),
        ({}, name(0, "CPU"), tw.errors.AlreadyExistsError, "CPU:0 is taken"),
        (
            {"copy_from": tw.devices.CustomDevice.copy_from},
            name(1),
            tw.errors.FailedPreconditionError,
            "lacks: copy_from",
        ),
    ],
)
def test_a_failed_registration_says_why_and_closes_the_device(members, device_name, error, message):
    registered()
    closed = []
    device = type("Device", (LoggingDevice,), {"close": lambda self: closed.append(self), **members})(
        device_name
    )
    with pytest.raises(error, match=message):
        tw.devices.register(device)
    assert closed == [device]
    assert len(tw.context().devices) == 3


def test_unregistering_closes_it_and_frees_its_name():
    closed = []
    device = registered(close=lambda self: closed.append(self))
    tw.devices.unregister(device)
    assert closed == [device]
    with pytest.raises(tw.errors.NotFoundError):
        tw.device("CUSTOM:0")
    registered()


def _raising(error):
    def execute(self, call):
        raise error

    return execute


@pytest.mark.parametrize(
    ("execute", "code", "message"),
    [
        (_raising(KeyError("k")), "INTERNAL", "execute failed on CUSTOM:0: KeyError"),
        (_raising(tw.errors.UnavailableError("gone")), "INTERNAL", "does not communicate"),
        (_raising(tw.errors.UnimplementedError("no Exp")), "UNIMPLEMENTED", "no Exp"),
        (lambda self, call: None, "INTERNAL", "must give a list of tensors"),
        (lambda self, call: [], "INTERNAL", "gave 0 tensors"),
    ],
)
def test_a_devices_failure_is_the_ops_and_is_counted(execute, code, message, watched):
    with registered(execute=execute), pytest.raises(tw.errors.OpError, match=f"^Exp: .*{message}"):
        tw.exp(1.0)
    watched.assert_delta("/tapewatch/op/errors", 1, op="Exp", device="CUSTOM:0", code=code)
    watched.assert_delta(EXECUTIONS, 1, op="Exp")


def test_the_device_fault_site_reaches_it(watched):
    with registered():
        x = tw.exp(0.0)
        with tw.faults.inject("device", "CUSTOM:0", error="ABORTED"), pytest.raises(tw.errors.AbortedError):
            tw.negative(x)
        assert float(-x) == -1
    watched.assert_delta("/tapewatch/op/errors", 1, op="Neg", device="CUSTOM:0", code="ABORTED")
