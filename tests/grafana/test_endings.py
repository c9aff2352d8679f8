"""Unedited PyTorch scripts end in each way under `tapewatch run`. A single test, so that they share a Prometheus."""

import json
import re
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from support.frameworks import require_modules
from support.programs import eventually, require
from support.prometheus import Prometheus
from tapewatch.cli.drill.processes import IGNORING_ITS_OWN_TIMEOUTS, Process
from tapewatch.cli.scrape import Endpoint
from tapewatch.grafana.alerts import PREFIX, rule_file
from tapewatch.grafana.panels import ranks
from tapewatch.grafana.promql import name
from tapewatch.grafana.thresholds import Thresholds
from tapewatch.monitoring import catalogue as c

SCRIPT = Path(__file__).with_name("unedited_training.py")
RANK_PANELS = {panel.title: panel for panel in ranks.DASHBOARD.rows["The job"]}
PATIENCE = 300
# The state and the cause that each fault leads to, and its alerts.
OUTCOMES = {
    "finish": ("succeeded", None, set()),
    "raise": ("failed", "ValueError", {"RunFailed"}),
    "loader": ("failed", "KeyError", {"RunFailed"}),
    "kill": ("killed", "SIGKILL", {"RunFailed"}),
    "hang": ("running", None, {"ProcessUnresponsive", "RunStalled"}),
    "leak": ("running", None, {"ResidentMemoryGrowth"}),
    "slow": ("running", None, {"Straggler"}),
}
ENDLESS = ("leak", "slow")


def rules():
    """Only what must fire is made quick, and no further than a healthy process on a busy machine can bear."""
    usual = Thresholds(stall=30, unresponsive=30)
    # One step up in memory can show for two windows, if scrapes fail.
    quick = replace(usual, window=8, sustained=17, resident_growth=8 * 2**20, straggler_share=0.5)
    (group,), (quick_group,) = rule_file(usual)["groups"], rule_file(quick)["groups"]
    chosen = [
        other if re.search("ResidentMemory|Straggler|^rank:", rule.get("alert") or rule["record"]) else rule
        for rule, other in zip(group["rules"], quick_group["rules"], strict=True)
    ]
    return {"groups": [{**group, "rules": chosen}]}


class Job(Process):
    def __init__(self, folder, fault, size):
        self.folder, self.fault = folder / f"{fault}-{size}", fault
        self.ranks = [""] if size == 1 else ["0", "1"]
        self.folder.mkdir()
        run = [sys.executable, "-m", "tapewatch.cli", "run", "--port=0", "--linger=1800"]
        command = [*run, "--", sys.executable, str(SCRIPT), str(self.folder), fault, str(size)]
        super().__init__(command, self.folder / "log", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")

    def wait_until(self, condition):
        def holds():
            assert self.last_words() is None, self.log()
            found = re.search(r"http://(127\.0\.0\.1:\d+)", self.log())
            self.instance = found and found[1]
            return found and condition(Endpoint(self.instance).read(PATIENCE))

        eventually(holds, lambda: f"{self.folder.name}:\n{self.log()}", PATIENCE, pause=0.5)

    def wait_for_state(self, state):
        self.wait_until(lambda page: page.total(c.RUN_STATE, state=state))

    def wait_for_ten_steps(self):
        def has_them(page):
            steps = {each.labels.get("rank", ""): each.value for each in page.of(c.TRAIN_STEPS)}
            return all(steps.get(rank, 0) >= 10 for rank in self.ranks)

        self.wait_until(has_them)

    def expected_alerts(self):
        """Every rank stalls when one hangs, an ending is no rank's, and the rest is the last rank's."""
        whose = {"RunStalled": self.ranks, "RunFailed": [""]}
        alerts = OUTCOMES[self.fault][2]
        return {
            (self.folder.name, alert, rank) for alert in alerts for rank in whose.get(alert, self.ranks[-1:])
        }

    def expected_steps(self):
        if self.fault in ENDLESS:
            return {rank: int((self.folder / f"steps-{rank or 0}").read_text()) for rank in self.ranks}
        return dict.fromkeys(self.ranks, 20 if self.fault == "finish" else 10)


def test_each_ending_gives_exact_counts_and_just_its_alerts(tmp_path):
    require_modules("torch")
    require("prometheus")
    (tmp_path / "rules.yml").write_text(json.dumps(rules()))
    with ExitStack() as stack:
        jobs = []
        # Two at a time, since each begins with seconds of imports. The hangs come first, and age meanwhile.
        for fault in sorted(OUTCOMES, key=lambda fault: fault != "hang"):
            sizes = (2,) if fault == "slow" else (1, 2)
            for size in sizes:
                jobs.append(Job(tmp_path, fault, size))
                stack.callback(jobs[-1].end)
            for job in jobs[-len(sizes) :]:
                # A killed rank loses its last moments, so the fault waits until those steps have been reported.
                job.wait_for_ten_steps()
                (job.folder / "go").touch()
        # Prometheus never sees a job that is still starting or waiting, which it might rightly call stalled.
        for job in jobs:
            job.wait_for_state(OUTCOMES[job.fault][0])
        endless, names = (
            [job for job in jobs if job.fault in ENDLESS],
            {j.instance: j.folder.name for j in jobs},
        )
        prometheus = stack.enter_context(
            Prometheus(tmp_path, names, [tmp_path / "rules.yml"], "2s", **IGNORING_ITS_OWN_TIMEOUTS)
        )

        def fired():
            found = prometheus.query('last_over_time(ALERTS{alertstate="firing"}[1h])')
            return {
                (names[each["instance"]], each["alertname"].removeprefix(PREFIX), each.get("rank", ""))
                for each, _ in found
            }

        def values(job, metric, by="rank"):
            found = prometheus.query(f'last_over_time({name(metric)}{{instance="{job.instance}"}}[1h])')
            return {labels.get(by, ""): value for labels, value in found}

        expected = {alert for job in jobs for alert in job.expected_alerts()}
        eventually(lambda: expected <= fired(), lambda: f"missing: {expected - fired()}", PATIENCE, pause=0.5)
        (slow,) = (job for job in jobs if job.fault == "slow")
        (query,) = RANK_PANELS["Waits least"].queries.values()
        for variable, value in {"$job": ".*", "$instance": slow.instance, "$__rate_interval": "1m"}.items():
            query = query.replace(variable, value)
        prometheus.wait_for(query, lambda found: [each["rank"] for each, _ in found] == ["1"], PATIENCE)
        for job in endless:
            (job.folder / "stop").touch()
        prometheus.wait_for(
            f'count(last_over_time({name(c.RUN_STATE)}{{state="succeeded"}}[1h]) == 1) == 5', timeout=PATIENCE
        )

        assert fired() == expected
        for job in jobs:
            steps, cause = job.expected_steps(), OUTCOMES[job.fault][1]
            is_over, has_failed = job.fault != "hang", cause is not None
            assert (
                values(job, c.TRAIN_STEPS),
                values(job, c.TRAIN_EXAMPLES),
                values(job, c.TRAIN_RUNNING),
                list(values(job, c.RUN_CAUSE, "value")),
                list(values(job, c.RUN_FIRST_FAILED_RANK).values()),
                all(values(job, c.TRAIN_SKIPPED_STEPS).values()),
            ) == (
                steps,
                {rank: 8 * count for rank, count in steps.items()},
                dict.fromkeys(job.ranks, 0 if is_over else 1),
                [cause] if has_failed else [],
                [1] if has_failed and len(job.ranks) > 1 else [],
                job.fault == "finish",
            ), f"{job.folder.name}:\n{job.log()}"
