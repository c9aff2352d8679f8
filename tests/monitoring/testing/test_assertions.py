import math
import threading

import pytest

from tapewatch import monitoring as m
from tapewatch.monitoring.testing import UnknownNameError


@pytest.fixture
def hits(registry):
    return m.Counter("/app/hits", "", "route", registry=registry)


@pytest.fixture
def size(registry, watched):
    """Has taken 1 to 100 while watched, and 0 and 1,000 before."""
    sampler = m.Sampler("/app/size", m.ExplicitBuckets([7, 50, 90, 100]), "", "parity", registry=registry)
    sampler.get_cell("0").add(0)
    sampler.get_cell("0").add(1000)
    watched.reset()
    for sample in range(1, 101):
        sampler.get_cell(str(sample % 2)).add(sample)
    return sampler


def test_a_failure_shows_expected_against_actual_and_what_moved(registry, watched, hits):
    m.StringGauge("/app/build", "", registry=registry).get_cell().set("v2")
    hits.get_cell("/home").increase_by(2)
    hits.get_cell("/idle")
    with pytest.raises(AssertionError) as failure:
        watched.assert_delta(hits, 2, route="/about")
    assert str(failure.value).splitlines() == [
        "Wrong change",
        "  series                      expected   actual",
        "  /app/hits{route='/about'}   2          0",
        "",
        "  moved                      by",
        "  /app/hits{route='/home'}   +2",
        "  /app/build                 now 'v2'",
    ]


def test_a_long_table_is_cut(watched, hits):
    for route in range(100):
        hits.get_cell(str(route)).increase_by(1)
    assert watched.changes().splitlines()[13:] == ["  ... and 88 more"]


def test_floats_may_differ_by_rounding_and_counts_not_at_all(registry, watched, hits):
    gauge = m.DoubleGauge("/app/level", "", registry=registry)
    gauge.get_cell().set(0.1 + 0.2)
    hits.get_cell("a").increase_by(10**12)
    watched.assert_value(gauge, 0.3)
    watched.assert_value(gauge, pytest.approx(0.31, abs=0.02))
    with pytest.raises(AssertionError, match="Wrong value"):
        watched.assert_value(gauge, 0.3001)
    with pytest.raises(AssertionError, match="Wrong change"):
        watched.assert_delta(hits, 10**12 + 1)


def test_count_and_sum(watched, size, hits):
    watched.assert_samples(size, count=100, sum=5050)
    watched.assert_samples(size, sum=2500, parity="1")
    with pytest.raises(AssertionError, match=r"/app/size sum +5000 +5050"):
        watched.assert_samples(size, count=100, sum=5000)
    with pytest.raises(AssertionError, match=r"/app/size count +0 +100"):
        watched.assert_samples(size, count=0)
    with pytest.raises(TypeError, match="needs count=, sum= or both"):
        watched.assert_samples(size)
    with pytest.raises(TypeError, match="is a counter, not a sampler"):
        watched.assert_samples(hits, count=0)


def test_a_quantile_passes_only_when_the_buckets_prove_it(watched, size):
    watched.assert_quantile(size, 0.07, at_most=7)
    watched.assert_quantile(size, 0.9, at_least=50, at_most=90)
    watched.assert_quantile(size, 1, at_most=100)
    with pytest.raises(AssertionError, match=r"Wrong quantile\n.*\n.* quantile 0.91 +<= 90 +90 to 100"):
        watched.assert_quantile(size, 0.91, at_most=90)
    with pytest.raises(AssertionError, match="Wrong quantile"):
        watched.assert_quantile(size, 0.5, at_least=90)
    with pytest.raises(AssertionError, match="too coarse"):
        watched.assert_quantile(size, 0.6, at_most=70)
    with pytest.raises(AssertionError, match="no samples"):
        watched.assert_quantile(size, 0.5, at_most=100, parity="none")
    with pytest.raises(ValueError, match="from 0 to 1"):
        watched.assert_quantile(size, 99, at_most=100)
    with pytest.raises(TypeError, match="needs at_least=, at_most= or both"):
        watched.assert_quantile(size, 0.5)


def test_a_percentile_sampler_answers_only_for_a_window_that_is_the_tests_own(registry, watched):
    sampler = m.PercentileSampler("/app/size", "", percentiles=[50], registry=registry)
    for sample in (1, 2, 9):
        sampler.get_cell().add(sample)
    watched.assert_quantile(sampler, 0.5, at_least=2, at_most=2)
    with pytest.raises(ValueError, match=r"keeps percentiles \[50.0\], not 90"):
        watched.assert_quantile(sampler, 0.9, at_most=9)
    watched.reset()
    sampler.get_cell().add(100)
    with pytest.raises(ValueError, match="holds 4 samples, which are not the 1"):
        watched.assert_quantile(sampler, 0.5, at_most=9)


def test_nothing_else_changed(watched, size, hits):
    hits.get_cell("created but not moved")
    watched.assert_only_changed(size)
    hits.get_cell("a").increase_by(1)
    watched.assert_only_changed("/app/*")
    with pytest.raises(AssertionError, match=r"/app/hits\{route='a'\} +no change +\+1$"):
        watched.assert_only_changed(size)
    for typo in ("/app/sise", "/ap/*"):
        with pytest.raises(UnknownNameError):
            watched.assert_only_changed("/app/*", typo)


def test_a_budget_of_ops(registry, watched):
    ops = m.catalogue.OP_EXECUTIONS.on(registry)
    ops.get_cell("MatMul", "CPU:0").increase_by(3)
    ops.get_cell("Relu", "CPU:0").increase_by(2)
    watched.assert_ops_at_most(5)
    watched.assert_ops_at_most(3, op="MatMul")
    with pytest.raises(AssertionError, match=r"Over budget\n.*\n.*executions +<= 4 +5"):
        watched.assert_ops_at_most(4)


def test_a_first_call_is_no_retrace(registry, watched):
    traces = m.Counter("/tapewatch/function/traces", "", "function", "reason", registry=registry)
    traces.get_cell("app.step", "first_call").increase_by(1)
    watched.assert_no_retrace()
    traces.get_cell("app.predict", "shape").increase_by(2)
    watched.assert_no_retrace(function="app.step")
    with pytest.raises(AssertionError, match=r"function='app.predict', reason='shape'\} +\+2"):
        watched.assert_no_retrace()


def test_waiting_outlasts_a_metric_that_another_thread_has_yet_to_declare(registry, watched):
    worker = threading.Timer(
        0.05, lambda: m.Counter("/app/late", "", registry=registry).get_cell().increase_by(1)
    )
    worker.start()
    watched.wait_for(lambda: watched.delta("/app/late") > 0, timeout=60)
    watched.wait_for(lambda: watched.assert_delta("/app/late", 1), timeout=0)
    worker.join()


def test_waiting_in_vain_shows_the_last_reading(watched, hits):
    hits.get_cell("a").increase_by(1)
    with pytest.raises(AssertionError, match=r"after 0.02 s\n.*\n +/app/hits +the condition to hold +1"):
        watched.wait_for(lambda: watched.delta(hits) == 2, timeout=0.02)
    with pytest.raises(AssertionError, match="after 0 s: Wrong change"):
        watched.wait_for(lambda: watched.assert_delta(hits, 2), timeout=0)
    with pytest.raises(UnknownNameError, match="Did you mean '/app/hits'"):
        watched.wait_for(lambda: watched.delta("/app/hit") == 0, timeout=0)
    with pytest.raises(AssertionError, match="Still not so"):
        watched.wait_for(lambda: {}.get("done"), timeout=0)


def test_a_condition_that_reads_and_returns_none_does_not_hold(watched, hits):
    with pytest.raises(AssertionError, match="the condition returned None"):
        watched.wait_for(lambda: watched.delta(hits) > 0 or None, timeout=0)
    watched.wait_for(watched.assert_only_changed, timeout=0)


def test_waiting_needs_a_function_and_a_deadline(watched):
    with pytest.raises(TypeError, match="takes a function"):
        watched.wait_for(True)
    with pytest.raises(ValueError, match="finite number of seconds"):
        watched.wait_for(bool, timeout=math.nan)


def test_a_function_is_given_itself_or_by_its_whole_name(registry, watched):
    import tapewatch.runtime as tw

    @tw.function
    def step(x):
        return x

    watched.assert_no_retrace(function=step)
    with tw.Context(registry):
        step(1), step(2)
    for function in (step, step.name):
        with pytest.raises(AssertionError, match="Retraced"):
            watched.assert_no_retrace(function=function)
    with pytest.raises(UnknownNameError, match=r"Did you mean '.*<locals>\.step'"):
        watched.assert_no_retrace(function="step")


def test_a_mistyped_model_or_metric_does_not_read_zero(registry, watched, hits):
    m.TrainingMonitor("resnet", registry)
    watched.assert_value("/tapewatch/train/loss", 0, model="resnet")
    watched.assert_delta("/tapewatch/monitoring/overflows", 0, metric="/app/hits")
    with pytest.raises(UnknownNameError, match="Did you mean 'resnet'"):
        watched.assert_value("/tapewatch/train/loss", 0, model="Resnet")
    with pytest.raises(UnknownNameError, match="Did you mean '/app/hits'"):
        watched.assert_delta("/tapewatch/monitoring/overflows", 0, metric="/app/hit")


def test_a_condition_that_was_never_run_is_not_true(watched):
    async def waiting():
        return False

    for condition in (waiting, lambda: (x for x in [False])):
        with pytest.raises(TypeError, match="needs a plain function"):
            watched.wait_for(condition)
