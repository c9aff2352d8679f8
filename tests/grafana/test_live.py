"""Every drill and every panel, against one real Prometheus. A single test, so that xdist starts it once."""

import json
import math
import re
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.programs import Program, require
from tapewatch.cli.drill.rehearsal import Rehearsal
from tapewatch.cli.drill.scenarios import DRILLS

DASHBOARDS = Path(__file__).parents[2] / "grafana/dashboards"
VARIABLES = {"$job": ".*", "$instance": ".*", "$__rate_interval": "30s", "$__range": "10m"}

# What has a panel but is in no drill, since nothing about it is a failure.
OTHER_WORK = """
import gc
gc.disable()  # It would add a third to the time that these imports take.
import time
from fsspec.implementations.memory import MemoryFileSystem
import jax
import tapewatch.runtime as tw
import torch
from tapewatch import exporters
from tapewatch.monitoring import TrainingMonitor
from tapewatch.monitoring.adapters.jax_compilations import CompilationWatch
from tapewatch.monitoring.adapters.torch import watch, watch_compilations
from tapewatch.runtime.io.block_cache import BlockCache
from tapewatch.runtime.io.object_store import ObjectStore

bucket = MemoryFileSystem()
bucket.pipe("bucket/data", bytes(64))
tw.io.register_filesystem("remote", ObjectStore(bucket, BlockCache("remote", block_size=16, max_bytes=32)))
watch_compilations()
scaled = torch.compile(lambda x, factor: x * factor, backend="eager")
scaled(torch.ones(1), 2), scaled(torch.ones(1), 3)
linear = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(linear.parameters())
with watch(linear, optimizer, name="linear", layers_every=1):
    for _ in range(2):
        linear(torch.ones(1, 2)).sum().backward()
        optimizer.step()
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_compilation_cache_dir", "compiled")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
with CompilationWatch():
    for _ in range(2):
        jax.jit(lambda x: x + 1)(1.0)
with tw.device("XLA_CPU:0"):
    product = tw.function(lambda x: x @ x)
    for _ in range(10):
        product(tw.ones([64, 64]))
    tw.where(tw.constant([True]))
monitor = TrainingMonitor()
monitor.set_step(0)
monitor.set_planned_steps(10**6)
monitor.set_step_flops(1e6)
monitor.set_peak_flops(1e9)
monitor.record_scalar("validation_loss", 1)
gc.freeze()
gc.enable()
print("Metrics at", exporters.serve_prometheus(port=0).url, flush=True)
while True:
    with tw.io.open_random_access("remote://bucket/data") as file:
        for offset in range(0, 64, 8):
            file.read(offset, 8)
    with monitor.step(tokens=100):
        time.sleep(0.2)
"""
FAILING_RANK = "run", "--port=0", "--linger=1200", "env", "RANK=1", sys.executable, "-c", "1 / 0"


class Serving(Program):
    def __init__(self, directory, *arguments):
        super().__init__(directory)
        self._arguments = arguments

    def command(self):
        return [sys.executable, *self._arguments]

    def wait_until_ready(self):
        self.target = self.wait_for_log(r"[Mm]etrics at http://(127\.0\.0\.1:\d+)/", timeout=300)[1]


def filled_in(query):
    for variable, value in VARIABLES.items():
        query = query.replace(variable, value)
    return query


def queries_without_data(prometheus, start):
    for path in DASHBOARDS.glob("*.json"):
        board = json.loads(path.read_text())
        for variable in board["templating"]["list"][1:]:
            series, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", filled_in(variable["query"])
            ).groups()
            if not prometheus.api(f"label/{label}/values", **{"match[]": series}):
                yield f"{path.stem}: ${label}"
        for panel in board["panels"]:
            for target in panel.get("targets", ()):
                span = {"start": start, "end": time.time(), "step": 2}
                result = prometheus.api("query_range", query=filled_in(target["expr"]), **span)["result"]
                in_legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
                if not target["legendFormat"].startswith("rank"):
                    in_legend.discard(
                        "rank"
                    )  # A process that is no rank has none, and Grafana leaves it out.
                if not any(
                    in_legend <= series["metric"].keys()
                    and any(math.isfinite(float(value)) for _, value in series["values"])
                    for series in result
                ):
                    yield f"{path.stem}: {panel['title']}: {target['legendFormat']}"


def test_the_drills_pass_and_every_panel_has_data(tmp_path):
    program, start = require("prometheus"), time.time()
    if not (find_spec("torch") and find_spec("jax")):
        pytest.skip("the adapters' panels need the frameworks extra")
    command = "-m", "tapewatch.cli", "train", "--port=0", "--traced", "--epochs=5", "--linger=1200"
    with (
        Serving(tmp_path / "run", *command) as run,
        Serving(tmp_path / "work", "-c", OTHER_WORK) as work,
        Serving(tmp_path / "rank", "-m", "tapewatch.cli", *FAILING_RANK) as rank,
    ):
        jobs = {"train": [run.target], "work": [work.target, rank.target]}
        with Rehearsal(list(DRILLS.values()), program, timeout=300, other_jobs=jobs) as rehearsal:
            verdicts, prometheus = rehearsal.run(), rehearsal.prometheus

            assert {verdict.drill: verdict.problem for verdict in verdicts if verdict.result != "pass"} == {}
            assert {verdict.alert_state for verdict in verdicts} == {"fired", "silent", None}
            assert list(queries_without_data(prometheus, start)) == []

            assert prometheus.labels('last_over_time(tapewatch_train_running{job="train"}[1h]) == 0')
            assert not prometheus.labels('last_over_time(ALERTS{job="train", alertstate="firing"}[1h])')

            (group,) = prometheus.api("rules")["groups"]
            assert {
                rule["name"]: rule["lastError"] for rule in group["rules"] if rule["health"] != "ok"
            } == {}
            for rule in group["rules"]:
                assert rule["type"] == "alerting" or prometheus.labels(f"last_over_time({rule['name']}[1h])")
                for alert in rule.get("alerts", ()):
                    assert not re.search("<no value>|<error|  ", alert["annotations"]["summary"])
