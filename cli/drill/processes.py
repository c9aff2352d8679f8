"""The programs that a rehearsal starts, all on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil

from ...grafana.alerts import rule_file
from ...grafana.promql import name
from ...monitoring import catalogue
from .declaration import SHORT, Drill

# MPICH would otherwise open a port on each network interface.
_LOCAL_MPI = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "HYDRA_IFACE": "lo"}

_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+(.+)", re.MULTILINE)

IGNORING_ITS_OWN_TIMEOUTS = {
    "metric_relabel_configs": [
        {
            "source_labels": ["__name__", "exporter"],
            "regex": f"{name(catalogue.EXPORT_FAILURES)};prometheus",
            "action": "drop",
        }
    ]
}
"""For a job that is scraped in haste. On a busy machine its scrapes time out, which would fire ExportFailing."""


class DrillError(Exception):
    """The drills could not be run, which says nothing about the alerts."""


class Process:
    def __init__(self, command: Sequence[str], log: Path, **variables: str) -> None:
        self._log = log
        # The user's settings for exporting would lead a drill to their own services.
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith(("OTEL_", "TAPEWATCH_"))
        }
        environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", **_LOCAL_MPI, **variables}
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,  # So that a launcher's children end with it.
            )

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def last_words(self) -> str | None:
        """None while it runs. An exception comes before the log's last line, which another thread may write."""
        if (status := self._child.poll()) is None:
            return None
        log = self.log()
        lines = _EXCEPTION.findall(log) or log.strip().splitlines()
        return ": ".join([f"exited with status {status}", *lines[-1:]])

    def end(self) -> None:
        if self._child.poll() is None:
            # A launcher may give its children a process group of their own.
            descendants = psutil.Process(self._child.pid).children(recursive=True)
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            for descendant in descendants:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
        self._child.wait()


def start_training(drill: Drill, folder: Path, index: int) -> Process:
    # -P keeps the user's directory, whose modules could shadow a library's, off the path.
    python = [sys.executable, "-P", "-m"]
    command = [
        *drill.launcher,
        *python,
        f"{__package__}.run",
        drill.script.__module__,
        drill.name,
        str(folder),
    ]
    if drill.supervised:
        command = [*python, "tapewatch.cli", "run", "--port=0", "--linger=600", *drill.flags, "--", *command]
    # The host's GPUs are not the drill's, and a process that is killed cannot remove its temporary files.
    return Process(command, folder / f"{index}.log", CUDA_VISIBLE_DEVICES="", TMPDIR=str(folder.parent))


class Prometheus(Process):
    """Scrapes each job's targets every two seconds, and evaluates our rules on short windows."""

    def __init__(self, program: str, folder: Path, jobs: Mapping[str, Sequence[str]]) -> None:
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": targets}], **IGNORING_ITS_OWN_TIMEOUTS}
                for job, targets in jobs.items()
            ],
        }
        (folder / "rules.yml").write_text(json.dumps(rule_file(SHORT)))  # JSON is YAML.
        (folder / "prometheus.yml").write_text(json.dumps(config))
        flags = f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'data'}"
        # Given port 0, not every version tells which it chose. Should another program take this one first,
        # Prometheus exits before it is ready, so no query can reach that program.
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"127.0.0.1:{free.getsockname()[1]}"
        super().__init__(
            [program, *flags, f"--web.listen-address={self._address}"], folder / "prometheus.log"
        )

    def is_ready(self) -> bool:
        if (words := self.last_words()) is not None:
            raise DrillError(f"Prometheus {words}")
        return "Server is ready to receive web requests" in self.log()

    def api(self, path: str, **parameters: object) -> Any:
        url = f"http://{self._address}/api/v1/{path}?{urlencode(parameters)}"
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
                return json.load(reply)["data"]
        except OSError as error:
            raise DrillError(f"Prometheus {self.last_words() or f'did not answer {path}: {error}'}") from None

    def labels(self, promql: str) -> list[dict[str, str]]:
        """Those of each series that a query gives now."""
        return [series["metric"] for series in self.api("query", query=promql)["result"]]
