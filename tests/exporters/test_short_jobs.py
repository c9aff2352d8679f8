"""Pushgateway and the text file."""

import asyncio
import math
import os
import threading

import pytest

from support.otlp import answer, trickle
from support.programs import Program, require
from support.prometheus import Pushgateway, fetch, promtool_check_metrics
from tapewatch import exporters, monitoring
from tapewatch.exporters import ExporterError

FAILURES = "/tapewatch/export/failures"


class NodeExporter(Program):
    """Serves the text files in its folder, and nothing of the machine."""

    def command(self):
        flags = "--collector.disable-defaults --collector.textfile --collector.textfile.directory=."
        return [require("prometheus-node-exporter"), "--web.listen-address=127.0.0.1:0", *flags.split()]

    def wait_until_ready(self):
        self.url = f"http://127.0.0.1:{self.port_from_log()}/metrics"


@pytest.fixture
def gateway(tmp_path):
    with Pushgateway(tmp_path) as running:
        yield running


def test_ranks_do_not_overwrite_each_other_in_a_gateway(gateway, registry, jobs):
    for rank in "01":
        resource = {"service.instance.id": f"run/{rank}"}
        with exporters.push_gateway(gateway.url, job="a job", registry=registry, resource=resource):
            jobs.increase_by(1)
    page = fetch(f"{gateway.url}/metrics")
    assert 'app_jobs_total{instance="run/0",job="a job"} 1\n' in page
    assert 'app_jobs_total{instance="run/1",job="a job"} 2\n' in page


def test_a_gateway_is_not_left_to_invent_a_sum(gateway, registry):
    monitoring.Sampler(
        "/app/drift", monitoring.ExplicitBuckets([0]), "Drift.", registry=registry
    ).get_cell().add(-3)
    exporters.push_gateway(gateway.url.removeprefix("http://"), grouping_key={}, registry=registry).close()
    page = fetch(f"{gateway.url}/metrics")
    assert 'app_drift_sum{instance="",job="tapewatch"} NaN\n' in page
    assert 'app_drift_count{instance="",job="tapewatch"} 1\n' in page


def test_the_node_exporter_is_not_left_to_invent_a_sum(tmp_path, registry):
    drift = monitoring.Sampler(
        "/app/drift", monitoring.ExplicitBuckets([0]), "Drift.", "way", registry=registry
    )
    drift.get_cell("down").add(-3)
    drift.get_cell("up").add(2)
    exporters.write_textfile(tmp_path / "job.prom", registry=registry).close()
    with NodeExporter(tmp_path) as node:
        page = fetch(node.url)
    assert 'app_drift_sum{way="down"} NaN\napp_drift_count{way="down"} 1\n' in page
    assert 'app_drift_sum{way="up"} 2\n' in page


def test_a_push_that_the_gateway_refuses_is_a_failure(gateway, registry, watched):
    other = monitoring.CollectionRegistry()
    monitoring.IntGauge("/app/size", "Size.", registry=other).get_cell()
    exporters.push_gateway(gateway.url, job="other", registry=other).close()
    monitoring.Sampler("/app/size", monitoring.ExplicitBuckets([1]), "Size.", registry=registry).get_cell()
    with exporters.push_gateway(gateway.url, registry=registry) as pusher:
        assert not pusher.flush()
        watched.assert_delta(FAILURES, 1, exporter="pushgateway", reason="rejected")


def test_a_gateway_gets_retries_headers_and_a_deadline(http, registry, watched):
    http.script = [answer(503), None, trickle(b"HTTP/1.1 200 OK\r\n\r\n")]
    with exporters.push_gateway(http.url, headers={"X-Key": "k"}, registry=registry) as pusher:
        assert pusher.flush()
        assert not pusher.flush(0.6)
    watched.assert_delta(FAILURES, 1, reason="timeout")
    assert [headers["x-key"] for headers in http.headers] == ["k"] * 4


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        (":1", {}, "must be an http or https URL"),
        ("?a=b", {}, "cannot have a query"),
        ("", {"job": ""}, "job must be"),
        ("", {"grouping_key": {"run.name": "a"}}, "takes Prometheus label names"),
        ("", {"grouping_key": {"run": "\udcff"}}, "must be printable text"),
    ],
)
def test_a_bad_gateway_setting_is_explained(http, suffix, options, message):
    with pytest.raises(ExporterError, match=message):
        exporters.push_gateway(http.url + suffix, **options)


def test_the_file_is_written_at_once_and_at_the_end(tmp_path, registry, jobs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.prom").symlink_to("job.prom")
    with exporters.write_textfile("link.prom", interval=math.inf, registry=registry):
        assert "\napp_jobs_total 0.0\n" in (tmp_path / "job.prom").read_text()
        monkeypatch.chdir(tmp_path.parent)
        jobs.increase_by(1)
    page = (tmp_path / "job.prom").read_text()
    assert "\napp_jobs_total 1.0\n" in page
    assert "process_" not in page, "these would clash with the node exporter's own"
    assert sorted(os.listdir(tmp_path)) == ["job.prom", "link.prom"]
    promtool_check_metrics(page)


def test_a_reader_sees_the_old_file_until_the_new_one_is_whole(tmp_path, registry):
    path, seen = tmp_path / "job.prom", []
    with exporters.write_textfile(path, interval=math.inf, registry=registry):
        first = path.read_text()
        spy = monitoring.CallbackGauge("/app/spy", "Reads the file in mid-write.", registry=registry)
        spy.get_cell().set(lambda: seen.append(path.read_text()) or 1)
    assert seen == [first]
    assert "\napp_spy 1.0\n" in path.read_text()


def test_a_folder_that_vanishes_is_counted_until_it_is_back(tmp_path, registry, watched):
    (folder := tmp_path / "metrics").mkdir()
    with exporters.write_textfile(folder / "job.prom", registry=registry) as writer:
        folder.rename(tmp_path / "moved")
        assert not writer.flush()
        folder.mkdir()
        assert writer.flush()
    watched.assert_delta(FAILURES, 1, exporter="textfile", reason="file")


def test_a_path_that_cannot_be_written_is_refused_at_the_start(tmp_path, registry):
    os.mkfifo(tmp_path / "pipe")
    threads = set(threading.enumerate())
    for name, message in [
        ("absent/job.prom", "No such file"),
        ("pipe", "not a regular"),
        (".", "not a regular"),
    ]:
        with pytest.raises(ExporterError, match=f"cannot write metrics to .*{message}"):
            exporters.write_textfile(tmp_path / name, registry=registry)
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
def test_no_exception_of_a_callback_ends_the_pusher(tmp_path, registry, watched, error):
    def read():
        if threading.current_thread() is threading.main_thread():
            return 0
        raise error

    monitoring.CallbackGauge("/app/depth", "", registry=registry).get_cell().set(read)
    with exporters.write_textfile(tmp_path / "m.prom", registry=registry) as pusher:
        assert pusher.flush()
    watched.assert_delta("/tapewatch/monitoring/callback_errors", 2, metric="/app/depth")


def test_an_open_run_ends_before_the_last_push_of_an_exporter_imported_after_it(run_python, tmp_path):
    run_python("""
        from tapewatch.monitoring.adapters.handle import Handle
        run = Handle("torch", "m", None)
        from tapewatch import exporters
        exporters.write_textfile("m.prom")
    """)
    assert 'tapewatch_train_running{model="m"} 0.0' in (tmp_path / "m.prom").read_text()


def test_a_gauge_named_like_a_counter_of_the_process_wins(registry):
    monitoring.DoubleGauge("/process/cpu_seconds_total", "", registry=registry).get_cell().set(1)
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        assert fetch(server.url).count("# TYPE process_cpu_seconds_total") == 1
