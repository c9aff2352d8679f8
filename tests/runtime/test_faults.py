import threading
import time

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring import catalogue
from tapewatch.runtime.autodiff import ForwardAccumulator
from tapewatch.runtime.faults import inject

INJECTED, EXECUTIONS = "/tapewatch/faults/injected", "/tapewatch/op/executions"


def gradient(x):
    with tw.GradientTape() as tape:
        tape.watch(x)
        y = tw.exp(x * x)
    return tape.gradient(y, x)


def tangent(x):
    with ForwardAccumulator(x, tw.ones_like(x)) as forward:
        y = tw.exp(x * x)
    return forward.jvp(y)


def queued(x):
    """The gate holds the queue until all of the ops are in it."""
    gate = tw.Executor(enable_async=True)
    with gate:
        with gate._changed:
            y = tw.negative(-tw.exp(x * x)) * 2 * x
        return tw.constant(y)


def one_step(x):
    model = tw.nn.Sequential([lambda x: tw.exp(x), tw.nn.Dense(2)])
    trainer = tw.training.Trainer(model, tw.optimizers.SGD())
    trainer.step(x[None], [0])
    return gradient(x)


ABORTED = {"code": "ABORTED"}
OP_ERROR = ("op/errors", {"op": "Exp", "device": "CPU:0", **ABORTED}, 1)
FUNCTION_ERROR = ("function/errors", ABORTED, 1)
GRADIENT_ERROR = ("gradient/errors", {"op": "Exp", **ABORTED}, 1)
QUEUE_ERRORS = [("executor/errors", ABORTED, 1), ("executor/discarded_nodes", {}, 4)]
FAILURES = {
    "op": (lambda: gradient, {"site": "op", "match": "Exp"}, [OP_ERROR]),
    "traced op": (lambda: tw.function(gradient), {"site": "op", "match": "Exp"}, [OP_ERROR, FUNCTION_ERROR]),
    "gradient": (lambda: gradient, {"site": "gradient", "match": "Exp"}, [GRADIENT_ERROR]),
    "tangent": (lambda: tangent, {"site": "gradient", "match": "Exp"}, [GRADIENT_ERROR]),
    "traced gradient": (
        lambda: tw.function(gradient), {"site": "gradient", "match": "Exp"}, [GRADIENT_ERROR, FUNCTION_ERROR]),
    "function": (lambda: tw.function(gradient), {"site": "function", "match": "gradient"}, [FUNCTION_ERROR]),
    "pass": (
        lambda: lambda x: tw.function(gradient)(x), {"site": "pass", "match": "pruning"},
        [("pass/errors", {"pass_name": "pruning", **ABORTED}, 1), FUNCTION_ERROR]),
    "executor": (lambda: queued, {"site": "executor", "match": "Exp"}, QUEUE_ERRORS),
    "queued op": (lambda: queued, {"site": "op", "match": "Exp"}, [OP_ERROR, *QUEUE_ERRORS]),
    "step": (lambda: one_step, {"site": "op", "match": "Exp", "after": 1}, [OP_ERROR, ("train/failed_steps", {}, 1)]),
}  # fmt: skip


@pytest.mark.parametrize(("make", "fault", "moved"), FAILURES.values(), ids=FAILURES)
def test_a_fault_moves_exactly_its_failure_metrics_and_does_no_lasting_harm(
    live_bytes, watched, make, fault, moved
):
    x, work = tw.constant([0.5, 1.0]), make()
    expected = 2 * x.numpy() * np.exp(x.numpy() ** 2)
    work(x)  # What is traced now must meet the fault without a retrace.
    before = live_bytes()
    watched.reset()
    with (
        inject(**fault, error="ABORTED") as installed,
        pytest.raises(tw.errors.AbortedError, match="injected"),
    ):
        work(x)
    assert installed.fired == 1
    watched.assert_delta(INJECTED, 1, site=fault["site"], effect="error")
    for name, labels, count in moved:
        watched.assert_delta(f"/tapewatch/{name}", count, labels)
    totals = {f"/tapewatch/{name}": count for name, _, count in moved}
    for name in catalogue.descriptors():
        if name.endswith(("errors", "failed_steps", "_nodes")):
            watched.assert_delta(name, totals.get(name, 0))
    assert watched.delta("/tapewatch/function/traces") == (fault["site"] == "pass")
    np.testing.assert_allclose(work(x), expected, 1e-6)
    assert live_bytes() == before


@pytest.mark.parametrize("name", [name for name in FAILURES if name not in ("pass", "step")])
def test_nan_and_delay_at_each_site(metrics, name):
    make, fault, _ = FAILURES[name]
    work, start = make(), time.perf_counter()
    with inject(**fault, nan=True, delay=0.02):
        assert np.isnan(work(tw.constant([0.5, 1.0]))).all()
    assert time.perf_counter() - start >= 0.02
    for effect in ("nan", "delay"):
        metrics.assert_delta(INJECTED, 1, site=fault["site"], effect=effect)
    metrics.assert_delta("/tapewatch/op/errors", 0)


def test_a_delay_shows_in_the_duration_of_what_it_delays(metrics):
    with (
        inject("op", "Exp", delay=0.02),
        inject("pass", "fusion", delay=0.03),
        inject("function", delay=0.04),
    ):
        tw.function(gradient)(tw.constant(1.0))
    assert metrics.samples("/tapewatch/op/duration", op="Exp").sum >= 0.02
    assert metrics.samples("/tapewatch/pass/duration", pass_name="fusion").sum >= 0.03
    assert metrics.samples("/tapewatch/function/call_duration").sum >= 0.06


@pytest.mark.parametrize("code", catalogue.STATUS_CODES[1:])
def test_any_code_takes_the_path_of_a_real_one(metrics, code):
    expected = "INTERNAL" if code == "UNAVAILABLE" else code
    with inject("op", "Exp", error=code), pytest.raises(tw.errors.OpError) as raised:
        tw.exp(1.0)
    assert raised.value.error_code.name == expected
    metrics.assert_delta("/tapewatch/op/errors", 1, op="Exp", code=expected)
    metrics.assert_delta(EXECUTIONS, 1, op="Exp")


def hits(count=40, **settings):
    with inject("op", "Exp", nan=True, **settings):
        return [at for at in range(count) if np.isnan(tw.exp(0.0))]


def test_after_and_times_pick_the_events():
    assert hits(after=2, times=3) == [2, 3, 4]
    assert hits(after=37) == [37, 38, 39]
    assert not np.isnan(tw.exp(0.0))


def test_a_seed_fixes_which_events_are_hit():
    first = hits(400, probability=0.25, seed=1)
    assert first == hits(400, probability=0.25, seed=1)
    assert first != hits(400, probability=0.25, seed=2)
    assert 70 < len(first) < 130


def test_a_glob_matches_several_ops():
    with inject("op", "Log*", nan=True):
        assert np.isnan([tw.math.log(1.0), tw.math.log1p(1.0), tw.exp(1.0)]).tolist() == [True, True, False]


def test_a_fault_holds_in_every_thread_of_its_context_and_in_no_other(metrics):
    counts = []

    def work():
        counts.append(sum(bool(np.isnan(tw.exp(0.0))) for _ in range(500)))

    with inject("op", "Exp", nan=True, after=100, times=777):
        with tw.Context():
            assert not np.isnan([tw.exp(0.0) for _ in range(200)]).any()
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sum(counts) == 777
    metrics.assert_delta(INJECTED, 777)


def test_a_queued_op_is_decided_when_it_is_submitted():
    with tw.Executor(enable_async=True), inject("op", "Neg", delay=0.05):
        x = -tw.constant(0.0)
        with inject("op", "Exp", nan=True):
            hit = tw.exp(x)
        spared = tw.exp(x)
    assert np.isnan([hit, spared]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"site": "op", "match": "Tanh"}, "nothing matched it"),
        ({"site": "function", "match": "gradeint"}, "nothing matched it"),
        ({"site": "op", "match": "Exp", "after": 5}, "spared all 1 of its matches"),
        ({"site": "op", "match": "Greater"}, "no floating-point value"),
    ],
)
def test_a_fault_that_never_fired_is_reported(settings, why):
    def work():
        return tw.function(gradient)(tw.constant(1.0)) > 0

    with pytest.raises(tw.faults.FaultNeverFiredError, match=why), inject(**settings, nan=True):
        work()
    with inject(**settings, nan=True, must_fire=False) as fault:
        work()
    assert fault.fired == 0


def test_a_blocks_own_error_is_not_hidden_by_the_report():
    with pytest.raises(KeyError), inject("op", "Tanh", nan=True):
        raise KeyError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"site": "ops", "nan": True}, "Did you mean 'op'"),
        ({"site": "op", "match": "Matmul", "nan": True}, "Did you mean 'MatMul'"),
        ({"site": "pass", "match": "fuse", "delay": 1}, "no pass matches"),
        ({"site": "op", "error": "INTERNL"}, "Did you mean 'INTERNAL'"),
        ({"site": "op", "error": "OK"}, "error must be one of"),
        ({"site": "op"}, "needs an effect"),
        ({"site": "op", "error": "INTERNAL", "nan": True}, "exclude each other"),
        ({"site": "pass", "nan": True}, "nan cannot"),
        ({"site": "op", "delay": float("nan")}, "delay must be"),
        ({"site": "op", "nan": True, "after": -1}, "after must be"),
        ({"site": "op", "nan": True, "times": 0}, "times must be"),
        ({"site": "op", "nan": True, "probability": 50}, "probability must be"),
    ],
)
def test_a_fault_that_makes_no_sense_is_refused_at_once(settings, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        inject(**settings)


def test_a_fault_is_parsed_from_text():
    fault = tw.faults.parse("site=op, match=MatMul, error=internal, after=2, probability=0.5")
    assert str(fault) == "site=op,match=MatMul,error=INTERNAL,after=2,probability=0.5"
    assert str(tw.faults.parse(str(tw.faults.parse("site=op,nan")))) == "site=op,nan=True"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("match=Exp,nan", "needs a site"),
        ("site=op,eror=INTERNAL", "Did you mean 'error'"),
        ("site=op,nan,after=two", "after cannot be 'two'"),
        ("site=op,site=pass,nan", "given twice"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        tw.faults.parse(text)


@pytest.mark.parametrize("whole", ["_FusedMatMul", "_Fused*"])
def test_faults_meet_a_fused_op_whole_and_by_its_parts_at_once(whole):
    layer = tw.function(lambda x: tw.nn.relu(tw.nn.bias_add(x @ x, x[0])))
    with inject("op", whole, delay=1e-6) as fused, inject("op", "Relu", delay=1e-6) as part:
        layer(tw.ones([2, 2]))
    assert (fused.fired, part.fired) == (1, 1)
