"""No callback gauge can hold up an export."""

import threading
import time

import prometheus_client
import pytest

from support.programs import eventually
from support.prometheus import Pushgateway, fetch
from tapewatch import exporters, monitoring
from tapewatch.monitoring import callbacks

ERRORS = "/tapewatch/monitoring/callback_errors"


@pytest.fixture
def stuck():
    """A callback that returns 1 once `stuck.release` is set. `stuck.calls` holds the threads that called it."""

    def callback():
        callback.calls.append(threading.current_thread())
        return callback.release.wait()

    callback.calls, callback.release = [], threading.Event()
    yield callback
    callback.release.set()
    for thread in callback.calls:
        thread.join(60)


def gauge(registry, name, **functions):
    metric = monitoring.CallbackGauge(name, "Level.", "tank", registry=registry)
    for tank, function in functions.items():
        metric.get_cell(tank).set(function)
    return metric


def levels(registry, name):
    with callbacks.time_limit():
        points = registry.collect_metrics().point_set_map[name].points
    return {point.labels["tank"]: point.value for point in points}


@pytest.fixture
def routes(registry, http, rpc, tmp_path):
    """Each exports once, and returns what arrived as text."""

    def scrape():
        with exporters.serve_prometheus(0, registry=registry) as server:
            return fetch(server.url)

    def textfile():
        exporters.write_textfile(tmp_path / "job.prom", timeout=60, registry=registry).close()
        return (tmp_path / "job.prom").read_text()

    def otlp(receiver):
        exporters.push_otlp(receiver.url, protocol=receiver.protocol, timeout=60, registry=registry).close()
        return str(receiver.requests)

    def gateway():
        with Pushgateway(tmp_path) as running:
            exporters.push_gateway(running.url, timeout=60, registry=registry).close()
            return fetch(f"{running.url}/metrics")

    return {
        "scrape": scrape,
        "textfile": textfile,
        "http": lambda: otlp(http),
        "grpc": lambda: otlp(rpc),
        "gateway": gateway,
        "collector": lambda: prometheus_client.generate_latest(
            exporters.PrometheusCollector(registry)
        ).decode(),
        "producer": lambda: str(exporters.OtlpProducer(registry).produce()),
    }


@pytest.mark.parametrize("route", ["scrape", "textfile", "http", "grpc", "gateway", "collector", "producer"])
def test_a_stuck_cell_is_skipped_and_counted_and_the_rest_arrives(
    registry, jobs, watched, stuck, routes, route
):
    gauge(registry, "/app/level", frozen=stuck, flowing=lambda: 2)
    arrived = routes[route]()
    assert "app_jobs" in arrived.replace(".", "_")
    assert "flowing" in arrived
    assert "frozen" not in arrived
    watched.assert_delta(ERRORS, 1, metric="/app/level")


def test_a_stuck_function_is_not_called_again_until_it_returns(registry, watched, stuck, caplog):
    gauge(registry, "/app/level", a=stuck)
    assert [levels(registry, "/app/level") for _ in range(20)] == [{}] * 20
    assert len(stuck.calls) == 1
    watched.assert_delta(ERRORS, 20, metric="/app/level")
    assert caplog.text.count("no value for ['a'] within 1 s") == 1
    stuck.release.set()
    eventually(lambda: levels(registry, "/app/level") == {"a": 1}, lambda: "still skipped", 60)


@pytest.mark.parametrize(("header", "wait"), [("0.1", 0.25), ("0.8", 0.4), ("soon", 1), ("nan", 0.25)])
def test_a_scrape_gives_callbacks_half_of_the_scrapers_timeout(registry, stuck, caplog, header, wait):
    gauge(registry, "/app/level", a=stuck)
    with exporters.serve_prometheus(0, registry=registry) as server:
        fetch(server.url, {"X-Prometheus-Scrape-Timeout-Seconds": header})
    assert f"within {wait} s" in caplog.text


def test_a_new_function_takes_over_from_a_stuck_one(registry, stuck):
    metric = gauge(registry, "/app/level", a=stuck)
    assert levels(registry, "/app/level") == {}
    metric.get_cell("a").set(lambda: 5)
    assert levels(registry, "/app/level") == {"a": 5}


def test_a_metric_of_many_stuck_cells_leaves_threads_for_the_others(registry, stuck):
    gauge(registry, "/app/all_stuck", **{str(tank): stuck for tank in range(500)})
    gauge(registry, "/app/level", a=lambda: 5)
    levels(registry, "/app/level")
    assert levels(registry, "/app/level") == {"a": 5}
    eventually(lambda: len(stuck.calls) >= callbacks.MAX_THREADS_PER_METRIC, lambda: len(stuck.calls), 60)
    assert len(stuck.calls) == callbacks.MAX_THREADS_PER_METRIC


def test_threads_are_bounded_however_many_metrics_are_stuck(registry, jobs, stuck, monkeypatch):
    monkeypatch.setattr(callbacks, "_threads", callbacks._Threads())
    for number in range(200):
        gauge(registry, f"/app/level{number}", a=stuck)
    for _ in range(3):
        assert len(levels(registry, "/app/level0")) == 0
    eventually(lambda: len(stuck.calls) >= callbacks.MAX_THREADS, lambda: len(stuck.calls), 60)
    assert len(stuck.calls) == callbacks.MAX_THREADS


def test_exports_at_the_same_time_each_get_a_healthy_cell(registry, monkeypatch):
    monkeypatch.setattr(callbacks, "LONGEST_WAIT", 60)
    together, results = threading.Barrier(12), []
    gauge(registry, "/app/level", a=lambda: together.wait(60) * 0)

    def export():
        with callbacks.time_limit(120):
            results.append(len(registry.collect_metrics().point_set_map["/app/level"].points))

    threads = [threading.Thread(target=export) for _ in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [1] * 12


def test_direct_readings_wait_for_a_slow_function_in_the_callers_thread(registry, watched, monkeypatch):
    monkeypatch.setattr(callbacks, "LONGEST_WAIT", 0.001)
    caller = threading.current_thread()
    metric = gauge(registry, "/app/level", a=lambda: time.sleep(0.02) or threading.current_thread() is caller)
    (point,) = registry.collect_metrics().point_set_map["/app/level"].points
    assert point.value == metric.get_cell("a").value() == watched.value(metric) == 1


def test_where_no_thread_can_start_the_values_still_arrive(registry, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    gauge(registry, "/app/level", a=lambda: 5)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert levels(registry, "/app/level") == {"a": 5}


def test_a_forked_child_calls_what_is_stuck_in_its_parent_and_both_exit(run_script, tmp_path):
    script = """
        import threading
        parent = os.getpid()
        cell = monitoring.CallbackGauge("/app/level", "Level.").get_cell()
        cell.set(lambda: threading.Event().wait() if os.getpid() == parent else 7)
        exporters.write_textfile(sys.argv[1], timeout=30)
        if os.fork() == 0:
            exporters.write_textfile(sys.argv[2], timeout=30)
            sys.exit()
        assert os.wait()[1] == 0
        jobs.increase_by(1)
    """
    finished = run_script(script, tmp_path / "parent.prom", tmp_path / "child.prom")
    assert "\napp_level 7.0\n" in (tmp_path / "child.prom").read_text()
    assert "\napp_jobs_total 1.0\n" in (tmp_path / "parent.prom").read_text()
    assert "/app/level lacks a last value" in finished.stderr
