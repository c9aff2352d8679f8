"""DDP, Accelerate, Hugging Face and Lightning on two ranks: once under `tapewatch run`, and once alone."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support.frameworks import environment, require_modules

TRAINERS = ("hugging face", "lightning", "pytorch_lightning")
PLANTED = ("ddp", "ddp with buffers", *TRAINERS)


def run_ranks(folder, watched):
    folder.mkdir()
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), folder]
    if watched:
        run = [
            Path(sys.executable).with_name("tapewatch"),
            "run",
            "--port=0",
            f"--metrics-file={folder}/run.prom",
        ]
        command = [*run, "--", *command, "watched"]
    variables = environment(GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(command, cwd=folder, env=variables, **options) as job:
        try:
            printed, _ = job.communicate(timeout=900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    assert job.returncode == 0, printed
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_unedited_scripts_on_two_ranks(tmp_path):
    """One test, since the two jobs take long, and a fixture would be made again by each worker of xdist."""
    require_modules("accelerate", "lightning", "pytorch_lightning", "transformers")
    alone, watched = run_ranks(tmp_path / "alone", False), run_ranks(tmp_path / "watched", True)
    for rank in range(2):
        for name, result in watched[rank].items():
            check_nothing_changed(alone[rank][name]["own"], result["own"], name)
            check_counts(result["own"], result["measured"], name)
            check_phases(result["own"], result["measured"], name)
    for name in PLANTED:
        assert set(watched[1][name]["own"]["times"]) >= {"data", "forward", "evaluation"}, name
        assert "checkpoint" in watched[0][name]["own"]["times"], name
    for name in ("watch in accelerate", "watch in lightning"):
        first, second = (rank[name]["own"]["rows"][:7] for rank in watched)  # Within the first epoch.
        assert len({*first, *second}) == 14, name
    assert watched[0]["compiled ddp"]["own"]["graphs"]
    check_waits(*watched)
    check_export((tmp_path / "watched/run.prom").read_text(), watched)


def check_nothing_changed(alone, watched, name):
    for key in ("weights", "rows", "counts", "graphs", "frames"):
        assert watched.get(key) == alone.get(key), (name, key)


def check_counts(own, measured, name):
    expected = {"tokens": 0, **own["counts"]}
    if name == "watch in lightning":  # Lightning stops at a loader's length, so its end is never seen.
        expected["epochs"] = 0
    assert (measured["counts"], measured["faults"]) == (expected, 0), name


def check_phases(own, measured, name):
    """Each holds the time planted in it, and together they hold no more than there was."""
    planted, phases = dict(own["times"]), measured["phases"]
    whole = planted.pop("all")
    if name == "watch in lightning":  # Only the callback knows where Lightning's checkpoints begin.
        planted.pop("checkpoint")
    for phase, seconds in planted.items():
        assert phases[phase] >= seconds - 1e-6, (name, phase)
    assert sum(phases.values()) - phases["startup"] <= whole, name


def check_waits(fast, slow):
    """The wait lasts at least until the slow rank's backward pass begins, and lies within this rank's."""
    mine, theirs = fast["ddp"]["own"]["moments"], slow["ddp"]["own"]["moments"]
    least = sum(
        max(late - done, 0) for done, late in zip(mine["all gradients"], theirs["backward"], strict=True)
    )
    assert fast["ddp"]["measured"]["wait"] >= least
    for rank in (fast, slow):
        moments, measured = rank["ddp"]["own"]["moments"], rank["ddp"]["measured"]
        assert measured["wait"] <= sum(moments["reduced"]) - sum(moments["first gradient"])
        assert measured["waits"]["all_reduce"] == 8
        assert rank["ddp with buffers"]["measured"]["waits"]["broadcast"] >= 8
        assert rank["accelerate"]["measured"]["waits"]["all_reduce"] == 2  # None while it only accumulates.
        assert rank["compiled ddp"]["measured"]["waits"]["all_reduce"] == 3
        assert rank["hugging face"]["measured"]["waits"]["all_gather"] > 0


def check_export(page, ranks):
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    for rank, results in enumerate(ranks):
        exported = {sample.name: sample.value for sample in samples if sample.labels.get("rank") == str(rank)}
        for count in ("steps", "examples", "tokens"):
            expected = sum(result["own"]["counts"].get(count, 0) for result in results.values())
            assert exported[f"tapewatch_train_{count}_total"] == expected
        assert exported["tapewatch_train_running"] == 0
