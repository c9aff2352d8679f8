"""Phases, goodput, progress and FLOPs, on a clock that the test moves."""

import copy
import itertools
import json
import pickle
import random
import sys
import time

import pytest

from tapewatch.monitoring import TrainingMonitor, training
from tapewatch.monitoring.runs.peaks import known_peak
from tapewatch.monitoring.training import SCRIPT_MONITORS, AutomaticMonitor

TRAIN = "/tapewatch/train/"


@pytest.fixture
def wait(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "time", lambda: now[0] + 2**30)

    def wait(seconds):
        now[0] += seconds

    return wait


@pytest.fixture
def monitor(registry, wait):
    with TrainingMonitor(registry=registry) as monitor:
        yield monitor


@pytest.fixture
def read(registry):
    def read(name):
        """None for a gauge without a series."""
        points = registry.collect_metrics(names=[TRAIN + name]).point_set_map[TRAIN + name].points
        if name in ("phase", "phase_time"):
            return {point.labels["phase"]: point.value for point in points if point.value}
        return points[0].value if points else None

    return read


def take_steps(monitor, wait, count, seconds=1):
    for _ in range(count):
        with monitor.step():
            wait(seconds)


def test_each_second_of_a_run_is_in_one_phase(monitor, wait, read):
    def loader():
        for _ in range(2):
            wait(2)
            yield

    wait(100)
    for _ in monitor.batches(loader()):
        with monitor.step(examples=4, tokens=512):
            for name, seconds in [("forward", 3), ("backward", 6), ("optimizer", 1)]:
                with monitor.phase(name):
                    wait(seconds)
            wait(0.5)
        wait(7)
    with monitor.phase("evaluation"):
        list(monitor.batches(loader()))
        with monitor.phase("checkpoint"):
            wait(11)
    monitor.finish()
    wait(1000)
    assert read("phase_time") == {
        "startup": 100, "data": 4, "forward": 6, "backward": 12, "optimizer": 2, "step": 1, "other": 14,
        "evaluation": 4, "checkpoint": 11,
    }  # fmt: skip
    assert (read("tokens"), read("kept_time"), read("goodput"), read("phase")) == (1024, 21, 21 / 154, {})


def test_a_loop_that_only_tells_durations_gets_phases_too(registry, wait, read):
    monitor = TrainingMonitor(registry=registry)
    for _ in range(3):
        wait(7)
        monitor.record_data_wait(1)
        monitor.record_step(4)
    assert read("phase_time") == {"data": 3, "step": 12, "other": 4}


def test_a_long_phase_shows_while_it_lasts_and_a_hung_step_is_not_kept(monitor, wait, read):
    take_steps(monitor, wait, 1)
    began = time.time()
    with monitor.step():
        wait(99)
        assert (read("phase_time"), read("phase"), read("goodput")) == ({"step": 100}, {"step": 1}, 0.01)
        assert read("phase_start_timestamp") == read("last_progress_timestamp") == began


@pytest.mark.parametrize("pause", ["evaluation", "checkpoint"])
def test_a_pause_is_no_stall_and_no_slow_step(monitor, wait, read, pause):
    with monitor.step():
        wait(1)
        with monitor.phase(pause):
            wait(3600)
            assert read("last_progress_timestamp") == time.time()
            wait(3600)
        wait(2)
        assert read("last_progress_timestamp") == time.time() - 2
    assert (read("step_duration").sum, monitor._clock.paused_time()) == (3, 7200)


def test_counters_never_fall_and_always_add_up_however_time_is_moved(monitor, wait, read):
    draw, names = random.Random(0), ["data", "forward", "backward", "other"]
    began, truth, before = time.perf_counter(), dict.fromkeys(names, 0.0), {}
    for turn in range(3000):
        source, target = draw.sample(names, 2)
        monitor._enter_phase(source)
        wait(seconds := draw.random())
        if turn % 10 == 0:
            now = read("phase_time")
            assert sum(now.values()) == pytest.approx(time.perf_counter() - began)
            assert all(now[name] >= before[name] for name in before)
            before = now
        monitor._clock.move(seconds / 2, source, target)
        truth[source] += seconds / 2
        truth[target] += seconds / 2
    assert read("phase_time") == pytest.approx(truth, abs=0.5)


def test_two_monitors_of_one_model_do_not_count_its_time_twice(monitor, registry, wait, read):
    other = TrainingMonitor(registry=registry)
    for each in (monitor, other) * 3:
        take_steps(each, wait, 1)
    assert read("phase_time") == {"step": 6}


def test_progress_and_time_left_follow_a_resume_and_a_change_of_pace(monitor, wait, read):
    monitor.set_step(600)
    assert [read(name) for name in ("current_step", "planned_steps", "progress", "time_left")] == [600] + [
        None
    ] * 3
    monitor.set_planned_steps(1000)
    take_steps(monitor, wait, 1, seconds=90)  # A warm-up says nothing of the pace.
    assert read("time_left") is None
    take_steps(monitor, wait, 99, seconds=2)
    assert [read(name) for name in ("current_step", "progress", "time_left", "steps")] == [700, 0.7, 600, 100]
    for _ in range(20):
        take_steps(monitor, wait, 10, seconds=8)
        time_left = read("time_left")
    assert time_left == 800
    monitor.finish()
    assert (read("time_left"), read("progress")) == (None, 0.9)


def test_steps_after_going_back_are_lost_but_a_new_run_is_not(monitor, wait, read):
    take_steps(monitor, wait, 10)
    monitor.set_step(6)
    take_steps(monitor, wait, 10)
    assert [read(name) for name in ("current_step", "repeated_steps", "kept_time", "goodput")] == [
        16,
        4,
        16,
        0.8,
    ]
    monitor.set_step(0)
    take_steps(monitor, wait, 5)
    assert (read("repeated_steps"), read("kept_time")) == (4, 21)


def test_utilization_needs_a_peak_and_leaves_pauses_out(monitor, wait, read):
    monitor.set_step_flops(4e18)
    take_steps(monitor, wait, 2, seconds=2)
    with monitor.phase("checkpoint"):
        wait(50)
    take_steps(monitor, wait, 1, seconds=2)
    assert (read("flops"), read("flop_utilization"), read("peak_flops")) == (12e18, None, None)
    monitor.set_peak_flops(5e18)
    assert read("flop_utilization") == 0.4


@pytest.mark.parametrize(
    ("name", "dtype", "teraflops"),
    [
        ("NVIDIA A100-SXM4-80GB", "bfloat16", 312), ("NVIDIA A10", "tf32", 62.5), ("NVIDIA H100 PCIe", "float16", 756),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "float16", None), ("NVIDIA RTX A4000", "float16", None),
        ("NVIDIA L40", "float16", None), ("Tesla T4", "bfloat16", None), ("NVIDIA H200", "float64", None),
    ],
)  # fmt: skip
def test_a_peak_is_known_only_for_the_very_device(name, dtype, teraflops):
    assert known_peak(name, dtype) == (teraflops and teraflops * 1e12)


def test_scalars_are_bounded(monitor, registry, watched):
    for step in range(1500):
        monitor.record_scalar(f"loss_{step}", step)
    assert len(registry.collect_metrics().point_set_map[TRAIN + "scalar"].points) == 1001
    assert watched.delta("/tapewatch/monitoring/overflows") == 500


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda monitor: monitor.phase("eval"), "must be one of .*'evaluation'"),
        (lambda monitor: monitor._enter_phase("eval"), "must be one of"),
        (lambda monitor: monitor.record_step(1, 4, tokens=-1), "tokens must be"),
        (lambda monitor: monitor.set_step(-1), "the step must be"),
        (lambda monitor: monitor.set_planned_steps(2**63), "planned steps must be"),
        (lambda monitor: monitor.set_step_flops(float("inf")), "finite"),
        (lambda monitor: monitor.set_peak_flops(0), "above 0"),
    ],
)
def test_a_bad_figure_is_refused_and_records_nothing(monitor, watched, call, message):
    watched.reset()
    with pytest.raises(ValueError, match=message):
        call(monitor)
    watched.assert_only_changed()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda monitor: pickle.loads(pickle.dumps(monitor))])
def test_a_copy_goes_on_from_the_same_step_in_the_same_series(monitor, wait, read, duplicate):
    monitor.set_planned_steps(10)
    take_steps(monitor, wait, 3)
    monitor.record_loss(1)
    twin = duplicate(monitor)
    take_steps(twin, wait, 2)
    twin.record_loss(2)
    assert [read(name) for name in ("steps", "current_step", "progress", "loss")] == [5, 5, 0.5, 2]


def test_in_another_process_a_copy_records_into_that_ones_default_registry(run_python):
    monitor = TrainingMonitor("copied")
    monitor.set_step(7)
    run_python(f"""
        import pickle
        from tapewatch.monitoring.testing import Metrics
        metrics = Metrics()
        pickle.loads({pickle.dumps(monitor)!r}).record_step(1)
        metrics.assert_value("/tapewatch/train/current_step", 8)
    """)


@pytest.mark.parametrize("at_bytecodes", [False, True])
def test_ctrl_c_anywhere_leaves_a_step_counted_wholly_or_not_at_all(monitor, wait, read, at_bytecodes):
    def interrupt_at(position):
        events = itertools.count()

        def trace(frame, event, argument):
            frame.f_trace_opcodes = at_bytecodes
            if next(events) == position:
                raise KeyboardInterrupt
            return trace

        return trace

    def step():
        with monitor.step(examples=4, tokens=100):
            wait(1)

    began, tracer = time.perf_counter(), sys.gettrace()
    for position in itertools.count():
        sys.settrace(interrupt_at(position))
        try:
            step()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        steps = read("steps")
        counts = [read("examples") / 4, read("tokens") / 100, read("step_duration").num, read("current_step")]
        assert counts == [steps] * 4
    assert 1 < read("steps") < position
    assert (read("phase"), read("failed_steps")) == ({"other": 1}, 0)
    if not at_bytecodes:  # Only a trace function can come between two stores. A signal cannot.
        assert sum(read("phase_time").values()) == time.perf_counter() - began


def test_an_automatic_monitor_gives_way_to_the_programs_own(metrics, monkeypatch):
    monkeypatch.setattr(training, "SCRIPT_MONITORS", own := type(SCRIPT_MONITORS)())
    automatic = AutomaticMonitor("shared")
    automatic.record_step(0.1)
    assert not own
    with TrainingMonitor("shared"):
        assert own
        automatic.finish()
        assert metrics.value(TRAIN + "running", model="shared")
    assert not own


def test_a_forked_worker_does_not_count_the_runs_time_again(run_python):
    run_python("""
        import os
        from tapewatch.monitoring import TrainingMonitor
        from tapewatch.monitoring.testing import Metrics

        with TrainingMonitor() as monitor:
            monitor.record_step(0)
            if os.fork() == 0:
                is_idle = Metrics().total("/tapewatch/train/phase_time") == 0
                with monitor.step():
                    pass
                os._exit(0 if is_idle and Metrics().total("/tapewatch/train/phase_time") > 0 else 1)
            assert os.wait()[1] == 0
    """)


@pytest.mark.parametrize(("resumed_at", "restarts", "repeats"), [(6, "0", 4), (0, "1", 10), (0, "0", 0)])
def test_a_restarted_process_knows_what_was_lost(run_python, tmp_path, resumed_at, restarts, repeats):
    def attempt(now, first, last, restarts):
        printed = run_python(f"""
            import json, os, time
            now = [{now}]
            time.time = time.perf_counter = lambda: now[0]
            os.environ["TORCHELASTIC_RESTART_COUNT"] = "{restarts}"
            from tapewatch.monitoring import CollectionRegistry, training
            from tapewatch.monitoring.runs import restarts
            restarts.supervised({str(tmp_path)!r})
            now[0] += 5
            monitor = training.TrainingMonitor()
            monitor.set_step({first})
            for _ in range({first}, {last}):
                with monitor.step():
                    now[0] += 1
            found = CollectionRegistry.default().collect_metrics().point_set_map
            names = ("repeated_steps", "kept_time", "phase_time", "goodput")
            print(json.dumps([sum(point.value for point in found["{TRAIN}" + name].points) for name in names]))
        """)
        return json.loads(printed)

    assert attempt(1000, 0, 10, "0") == [0, 10, 15, 10 / 15]
    steps = 20 - resumed_at
    # The job was down for 20 seconds, and the new process took 5 to start.
    goodput = (10 + steps - repeats) / (15 + 25 + steps)
    assert attempt(1035, resumed_at, 20, restarts) == [repeats, steps - repeats, 25 + steps, goodput]


def test_after_a_pause_the_time_of_the_last_progress_stands_still(registry, read):
    with TrainingMonitor(registry=registry) as monitor:
        with monitor.phase("evaluation"):
            pass
        assert len({(read("last_progress_timestamp"), read("phase_start_timestamp")) for _ in range(50)}) == 1
