"""What is counted in a job's processes, and what is measured of them."""

import re
import signal
import time

import psutil

from support.supervised import finished, started, until


def test_workers_counts_are_exact_however_they_are_started_and_ended(tmp_path):
    script = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def work(number):
            count()
            monitoring.Sampler("/app/size", monitoring.ExplicitBuckets([4]), "Size.").get_cell().add(number)

        if __name__ == "__main__":
            count(1000)  # Which a fork must not count again.
            for method in "fork", "spawn", "forkserver":
                with multiprocessing.get_context(method).Pool(2) as pool:
                    pool.map(work, range(10), 1)
                    pool.close()
                    pool.join()
            with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
                list(pool.map(work, range(10)))
            if os.fork() == 0:
                count(100)
                os._exit(0)
            os.wait()
    """
    page = finished(tmp_path, script).page
    assert page.value("app_items_total") == 1140
    assert page.by("app_size_bucket", "le") == {"4.0": 20, "+Inf": 40}
    assert page.value("app_size_sum") == 180


def test_a_worker_that_is_terminated_sends_its_counts_first(tmp_path):
    script = """
        import multiprocessing
        from tapewatch.monitoring.processes import reporting, sender
        sender.INTERVAL = sender._LONGEST_INTERVAL = reporting._WAIT_BEFORE_TERMINATING = 60
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(count, [1] * 50, 1)
        wait, counted = os.pipe()
        work = lambda: (count(100), os.write(counted, b"."), time.sleep(600))
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        os.read(wait, 1)
        worker.terminate()
    """
    assert finished(tmp_path, script).page.value("app_items_total") == 150


def test_a_forks_stale_gauges_do_not_replace_its_parents(tmp_path):
    script = """
        monitor = monitoring.TrainingMonitor()
        monitor.start()
        monitor.record_loss(9)
        wait, go = os.pipe()
        if os.fork() == 0:
            os.read(wait, 1)
            count()
            os._exit(0)
        monitor.record_loss(1)
        flush()
        os.write(go, b".")
        os.wait()
        input()
    """
    with started(tmp_path, script) as job:
        names = "app_items_total", "tapewatch_train_loss", "tapewatch_train_running"
        until(lambda: list(map(job.scrape(*names).value, names)) == [1, 1, 1])


def test_each_rank_has_its_own_process_metrics_and_its_workers_are_apart(tmp_path):
    script = """
        if RANK is None:
            sys.exit(max(rank.wait() for rank in [launch(0), launch(1)]))
        if RANK == "1":
            if os.fork() == 0:
                time.sleep(600)
            held = b"x" * 100_000_000, [open(__file__) for _ in range(50)]
            while time.process_time() < 0.5:
                pass
        flush()
        say(RANK, os.getpid())
        time.sleep(600)
    """
    began = time.time()
    with started(tmp_path, script) as job:
        pids = dict(job.line().split() for _ in range(2))
        names = (
            "alive",
            "resident_memory_bytes",
            "open_files",
            "cpu_time_seconds_total",
            "heartbeat_timestamp_seconds",
        )

        def read(name, role="main"):
            return job.scrape(*(f"tapewatch_process_{name}" for name in names)).by(
                f"process_{name}", "rank", role=role
            )

        until(lambda: read("open_files").get("1", 0) > 50 and read("alive", "worker") == {"1": 1})
        assert read("alive") == {None: 1, "0": 1, "1": 1}
        memory, one = read("resident_memory_bytes"), psutil.Process(int(pids["1"]))
        assert memory["0"] < 100e6 < memory["1"]
        until(lambda: read("cpu_time_seconds_total")["1"] >= 0.5)
        assert read("cpu_time_seconds_total")["1"] <= sum(one.cpu_times()[:2]) + 0.05

        one.send_signal(signal.SIGSTOP)
        until(lambda: one.status() == psutil.STATUS_STOPPED)
        now = time.time()
        until(lambda: read("heartbeat_timestamp_seconds")["0"] > now + 2)
        until(lambda: read("heartbeat_timestamp_seconds", "worker")["1"] > now + 2)
        silent = read("heartbeat_timestamp_seconds")["1"]
        until(lambda: read("heartbeat_timestamp_seconds")["0"] > silent + 2)
        assert began < read("heartbeat_timestamp_seconds")["1"] == silent
        one.kill()
        until(lambda: "1" not in read("heartbeat_timestamp_seconds"))
        assert read("cpu_time_seconds_total")["1"] >= 0.5


def test_a_stall_prints_each_stack_once_with_the_odd_rank_first(tmp_path):
    script = """
        import ctypes

        def holds_the_gil():
            # Unlike most calls, this one would return at once if a signal were handled in this thread.
            say("slept", ctypes.PyDLL(None).poll((ctypes.c_int * 2)(0, 1), 1, -1))

        def waits_for_peers():
            import select
            select.select([0], [], [])

        if RANK is None:
            sys.exit(max(rank.wait() for rank in [launch(rank) for rank in range(4)]))
        monitor = monitoring.TrainingMonitor()
        open(f"began-{RANK}", "w").close()
        while len([name for name in os.listdir() if name.startswith("began")]) < 4:
            monitor.record_step(0.1)
            time.sleep(0.05)
        monitor.record_step(0.1)
        flush()
        holds_the_gil() if RANK == "2" else waits_for_peers()
    """
    stalled = "tapewatch_run_stalled"
    with started(tmp_path, script, "--stall", 4) as job:
        pattern = r"rank 2, pid \d+ \(not answering.*:\n.*<module>\n.*in holds_the_gil\n.*ranks 0-1, 3:\n.*\n.*_peers\n"
        until(lambda: re.search(pattern, job.said))
        until(lambda: job.scrape(stalled).value(stalled))
        job.tell()
        page = job.finish()
    assert job.output == "slept 1\n"
    assert (page.ending[0], page.value(stalled)) == ("succeeded", 0)
    assert "sender.py" not in job.said


def test_an_injected_fault_drops_snapshots_and_later_ones_make_them_good(tmp_path):
    script = "count(7); flush(); input()"
    with started(tmp_path, script, "--inject", "site=snapshot,times=3") as job:
        until(lambda: job.scrape("app_items_total").value("app_items_total") == 7)
        job.tell()
        page = job.finish()
    assert page.value("faults_injected_total", site="snapshot") == 3
    assert page.value("run_dropped_snapshots_total", reason="malformed") >= 3
    assert job.said.count("was dropped") == 1


OWN_LOOP = """
import numpy as np
import tapewatch.runtime as tw

tw.random.set_seed(0)
model, optimizer = tw.nn.Sequential([tw.nn.Dense(4), tw.nn.Dense(2)]), tw.optimizers.SGD(0.25)
x, y = tw.constant(np.eye(6, dtype=np.float32)), tw.constant([0, 1] * 3)
model(x)

def step(x, y):
    with tw.GradientTape() as tape:
        loss = tw.reduce_mean(tw.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
    weights = model.trainable_variables
    gradients = tape.gradient(loss, weights)
    optimizer.apply_gradients(zip(gradients, weights))
    return loss, gradients
"""


def test_a_loop_on_our_runtime_is_watched_eager_or_traced(tmp_path):
    script = f"""{OWN_LOOP}
say(np.sqrt(sum(np.sum(each.numpy() ** 2) for each in step(x, y)[1])))
for function in step, tw.function(step):
    for _ in range(3):
        loss, _ = function(x, y)
        model(x)
say(float(loss))
"""
    job = finished(tmp_path, script)
    norm, loss = map(float, job.output.split())
    names = "steps_total", "examples_total", "loss", "learning_rate"
    assert [job.page.value(f"train_{name}") for name in names] == [7, 42, loss, 0.25]
    assert abs(job.page.value("train_gradient_norm") - norm) < 1e-6
    assert job.page.value("adapter_errors_total") == 0


def test_a_loop_that_waits_for_a_data_set_is_seen_to(tmp_path):
    script = f"""{OWN_LOOP}
import time
batches = tw.data.Dataset.from_tensors((x, y)).repeat(3)
began = time.perf_counter()
with tw.faults.inject("data", "repeat", delay=0.05):
    for batch in batches:
        step(*batch)
say(time.perf_counter() - began)
"""
    job = finished(tmp_path, script)
    assert job.page.value("train_data_wait_seconds_count") == 3
    assert 0.15 <= job.page.value("train_data_wait_seconds_sum") <= float(job.output)


def test_a_trainer_and_a_scripts_own_monitor_are_not_counted_twice(tmp_path):
    script = f"""{OWN_LOOP}
with monitoring.TrainingMonitor() as monitor:
    for function in step, tw.function(step):
        with monitor.step(6):
            function(x, y)
data = tw.training.load_digits()
trainer = tw.training.Trainer(tw.training.mlp(data), tw.optimizers.Adam(), traced=True)
trainer.fit(data, epochs=1)
trainer.step(*next(data.train.batches(10)))
"""
    page = finished(tmp_path, script).page
    assert [page.value(f"train_{name}_total") for name in ("steps", "examples")] == [15, 12 + 1438 + 10]
