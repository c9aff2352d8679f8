"""Import, exit, signals and fork, each in a process of its own."""

import time

import pytest

from support.otlp import stay_silent, trickle


def test_importing_loads_no_sdk_starts_no_thread_and_opens_no_socket(run_script):
    run_script("""
        import subprocess
        subprocess.run([sys.executable, "-c", '''if True:
            import sys, threading
            sys.addaudithook(lambda event, _: sockets.append(event) if event.startswith("socket.") else None)
            sockets = []
            import tapewatch.exporters
            assert not {"opentelemetry", "grpc", "numpy", "urllib3"} & set(sys.modules)
            assert (threading.active_count(), sockets) == (1, [])
        '''], check=True)
    """)


def test_the_last_interval_is_sent_at_exit(run_script, receiver, tmp_path):
    script = """
        exporters.push_otlp(sys.argv[1], protocol=sys.argv[2], interval=600)
        exporters.write_textfile(sys.argv[3], interval=600)
        exporters.serve_prometheus(0)
        jobs.increase_by(1)
    """
    finished = run_script(script, receiver.url, receiver.protocol, tmp_path / "job.prom")
    assert (receiver.total("app.jobs"), finished.stderr) == (1, "")
    assert "\napp_jobs_total 1.0\n" in (tmp_path / "job.prom").read_text()


@pytest.mark.parametrize(
    "behaviour", [stay_silent, trickle(b"HTTP/1.1 200 OK\r\n\r\n")], ids=["silent", "trickling"]
)
def test_exit_has_one_deadline_for_all_pushers_and_their_exports_in_flight(run_script, http, behaviour):
    http.behaviour = behaviour
    script = """
        for _ in range(20):
            exporters.push_otlp(sys.argv[1], interval=0.01, timeout=0.5)
        time.sleep(0.2)
        print(time.time())
    """
    finished = run_script(script, http.url)
    assert time.time() - float(finished.stdout) < 6  # One after another, they would take 10 s.
    assert http.seen
    assert "failed" in finished.stderr


def test_a_signal_handler_may_close_during_a_flush(run_script, http):
    script = """
        import signal, threading
        pusher = exporters.push_otlp(sys.argv[1], interval=600)

        def on_sigterm(*_):
            jobs.increase_by(1)
            handled.set()
            pusher.close()
            os._exit(0)

        def interrupt():
            if not handled.is_set():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            return handled.wait(0.5)

        handled = threading.Event()
        signal.signal(signal.SIGTERM, on_sigterm)
        monitoring.CallbackGauge("/app/trigger", "Runs within the flush.").get_cell().set(interrupt)
        pusher.flush()
        sys.exit("the signal never came")
    """
    run_script(script, http.url)
    assert http.total("app.jobs") == 1


def test_a_forked_child_exports_only_through_its_own_exporter(run_script, http):
    script = """
        from urllib.request import ProxyHandler, build_opener
        pusher = exporters.push_otlp(sys.argv[1], interval=600, resource={"who": "parent"})
        server, producer = exporters.serve_prometheus(0), exporters.OtlpProducer()
        jobs.increase_by(5)
        if os.fork() == 0:
            jobs.increase_by(2)
            assert not pusher.flush() and producer.produce() == []
            pusher.close()
            server.close()
            exporters.push_otlp(sys.argv[1], interval=600, resource={"who": "child"})
            sys.exit()
        assert os.wait()[1] == 0
        assert b"app_jobs_total 5.0" in build_opener(ProxyHandler({})).open(server.url).read()
    """
    run_script(script, http.url)
    child, parent = http.resources()
    assert (child["who"], parent["who"]) == ("child", "parent")
    assert child["service.instance.id"] != parent["service.instance.id"]
    assert [point.as_int for point in http.points("app.jobs")] == [2, 5]


def test_a_multiprocessing_worker_sends_its_last_interval(run_script, http):
    script = """
        import multiprocessing

        def work():
            exporters.push_otlp(sys.argv[1], interval=600)
            jobs.increase_by(3)

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    run_script(script, http.url)
    assert http.total("app.jobs") == 3
