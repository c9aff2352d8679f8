import numpy as np
import pytest

import tapewatch.runtime as tw

COPIES, COPIED, EXECUTIONS = (
    "/tapewatch/device/copies",
    "/tapewatch/device/copied",
    "/tapewatch/op/executions",
)

every_mode = pytest.mark.parametrize("wrap", [lambda f: f, tw.function], ids=["eager", "traced"])


@pytest.fixture(autouse=True)
def _three_cpus(registry):
    with tw.Context(registry, cpus=3):
        yield


def on(device, make, *args):
    with tw.device(device):
        return make(*args)


@pytest.mark.parametrize(
    ("name", "parts", "canonical"),
    [
        ("/job:w/replica:1/task:2/device:GPU:3", ("w", 1, 2, "GPU", 3), None),
        ("/cpu:1", (None, None, None, "CPU", 1), "/device:CPU:1"),
        ("CPU", (None, None, None, "CPU", None), "/device:CPU:*"),
        ("/job:w/task:0", ("w", None, 0, None, None), None),
        ("", (None,) * 5, None),
    ],
)
def test_a_name_is_parsed_into_its_parts(name, parts, canonical):
    spec = tw.DeviceSpec.from_string(name)
    assert spec == tw.DeviceSpec(*parts)
    assert spec.to_string() == (name if canonical is None else canonical)


@pytest.mark.parametrize("name", ["CPU:one", "/job:/cpu:0", "CPU:0:1", "/task:-1", "cpu 0", 0])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(tw.errors.InvalidArgumentError, match="not a device name"):
        tw.device(name)


def test_every_part_of_a_name_must_agree():
    assert on(tw.DeviceSpec(job="localhost", device_index=2), tw.ones, [1]).device.endswith("CPU:2")
    for name in ("/job:worker/cpu:0", "GPU:99", "CPU:3"):
        with pytest.raises(tw.errors.NotFoundError, match="only CPU:0, CPU:1, CPU:2"):
            tw.device(name)


@every_mode
def test_an_input_from_elsewhere_is_copied_and_counted(wrap, watched):
    x = tw.constant([1.0, 2.0, 3.0])
    y = wrap(lambda x: on("CPU:1", tw.exp, x))(x)
    assert y.device.endswith("CPU:1")
    watched.assert_delta(COPIES, 1, source="CPU:0", destination="CPU:1")
    watched.assert_delta(COPIED, 12)
    np.testing.assert_allclose(tw.math.log(y), x, 1e-6)
    watched.assert_delta(COPIES, 1, source="CPU:1", destination="CPU:0")
    watched.assert_delta(EXECUTIONS, 1, op="Log", device="CPU:0")


def test_a_copy_takes_memory_where_it_lands(watched):
    x = tw.constant(np.ones(100, np.float32))
    kept = on("CPU:2", tw.identity, x), on("CPU:1", tw.Variable, x)
    assert [watched.value("/tapewatch/tensor/live", device=f"CPU:{n}") for n in range(3)] == [400] * 3
    del kept


@every_mode
def test_ops_on_a_variable_run_where_it_is(wrap, watched):
    v, optimizer = on("CPU:1", tw.Variable, 3.0), tw.optimizers.SGD(0.5, momentum=0.5)

    @wrap
    def step():
        with tw.device("CPU:2"), tw.GradientTape() as tape:
            loss = v * v
        optimizer.apply_gradients([(tape.gradient(loss, v), v)])

    step()
    assert float(v) == 0
    assert optimizer.variables[1].device == v.device
    for op, device in [("ReadVariableOp", "CPU:1"), ("ResourceApplyKerasMomentum", "CPU:1")]:
        assert watched.delta(EXECUTIONS, op=op, device=device) == watched.delta(EXECUTIONS, op=op) > 0


@pytest.mark.parametrize(
    ("policy", "copies"),
    [("silent", (True, True)), ("explicit", (False, False)), ("silent_for_int32", (False, True))],
)
def test_a_policy_decides_what_may_be_copied(policy, copies, watched):
    tw.context().device_policy = policy
    for x, allowed in zip((tw.constant(1.0), tw.constant(1)), copies, strict=True):
        if allowed:
            assert on("CPU:1", tw.negative, x) is not None
        else:
            with pytest.raises(
                tw.errors.InvalidArgumentError, match=r"Neg: it runs on CPU:1, but input 0 is on CPU:0"
            ):
                on("CPU:1", tw.negative, x)
        assert on("CPU:1", lambda x=x: -tw.identity(x)).numpy() == -1
    watched.assert_delta("/tapewatch/op/errors", copies.count(False), op="Neg", device="CPU:1")


def test_the_warning_policy_logs_once(caplog):
    tw.context().device_policy = "warn"
    for _ in range(3):
        on("CPU:2", tw.sin, tw.constant(1.0))
    assert caplog.messages == ["Sin runs on CPU:2, so its input 0 is copied from CPU:0."]
    with pytest.raises(tw.errors.InvalidArgumentError, match="device_policy must be"):
        tw.Context(device_policy="quiet")


def test_a_device_fault_hits_its_ops_and_copies_and_no_others(watched):
    here, there = tw.constant(1.0), on("CPU:1", tw.constant, 1.0)
    with tw.faults.inject("device", "CPU:1", error="ABORTED"):
        assert tw.exp(here).numpy() == tw.exp(there).numpy()
        for x in (here, there):
            with pytest.raises(tw.errors.AbortedError, match="Exp: injected fault at device CPU:1"):
                on("CPU:1", tw.exp, x)
    watched.assert_delta("/tapewatch/op/errors", 2, op="Exp", device="CPU:1", code="ABORTED")
    watched.assert_delta(
        "/tapewatch/device/copy_errors", 1, source="CPU:0", destination="CPU:1", code="ABORTED"
    )
    watched.assert_delta("/tapewatch/faults/injected", 2, site="device")
    with tw.faults.inject("device", "CPU:1", nan=True, times=1):
        assert np.isnan(tw.devices.copy(here, "CPU:1"))
    assert here.numpy() == on("CPU:1", tw.abs, here).numpy() == 1
    with pytest.raises(tw.errors.InvalidArgumentError, match="no device matches 'CPU:7'"):
        tw.faults.inject("device", "CPU:7", nan=True)


def test_one_trace_serves_each_device_under_the_explicit_policy(registry):
    with tw.Context(registry, cpus=2, device_policy="explicit"):
        f = tw.function(lambda x: x * 2 + tw.exp(0.0))
        for name in ("CPU:1", "CPU:0"):
            with tw.device(name):
                y = f(tw.constant(3.0))
                assert (float(y), y.device[-5:]) == (7, name)
