"""Real Prometheus, Pushgateway and promtool, on loopback."""

import json
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from .programs import Program, eventually, require

__all__ = ["Prometheus", "Pushgateway", "fetch", "promtool_check_metrics", "require"]


def fetch(url, headers=None):
    """The body at `url` as text, whatever proxy the environment names."""
    with build_opener(ProxyHandler({})).open(Request(url, headers=headers or {}), timeout=30) as response:
        return response.read().decode()


def promtool_check_metrics(text):
    """Fails unless promtool both parses the page and finds nothing to lint."""
    page = text.encode() if isinstance(text, str) else text
    checked = subprocess.run([require("promtool"), "check", "metrics"], input=page, capture_output=True)
    assert checked.returncode == 0, f"promtool objects:\n{(checked.stdout + checked.stderr).decode()}"


class Prometheus(Program):
    """Scrapes `targets`, each a `host:port`, as the job `tapewatch`, and evaluates rules as often.

    Prometheus takes about five seconds to notice its targets. `job` holds further keys for the scrape config.
    """

    def __init__(self, directory, targets, rule_files=(), scrape_interval="100ms", **job):
        super().__init__(directory)
        self._config = {
            "global": {"scrape_interval": scrape_interval, "evaluation_interval": scrape_interval},
            "rule_files": [str(Path(path).resolve()) for path in rule_files],
            "scrape_configs": [
                {"job_name": "tapewatch", "static_configs": [{"targets": list(targets)}], **job}
            ],
        }

    def command(self):
        (self.directory / "prometheus.yml").write_text(json.dumps(self._config))  # JSON is YAML.
        return [
            require("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=prometheus-data",
            "--web.listen-address=127.0.0.1:0",
        ]

    def wait_until_ready(self):
        self.url = f"http://127.0.0.1:{self.port_from_log()}"
        self.wait_for_log("Server is ready to receive web requests")

    def api(self, path, **parameters):
        """The `data` of a call of the HTTP API, such as `api("alerts")`."""
        try:
            return json.loads(fetch(f"{self.url}/api/v1/{path}?{urlencode(parameters)}"))["data"]
        except HTTPError as error:
            raise AssertionError(f"Prometheus refused {path} {parameters}: {error.read().decode()}") from None

    def query(self, promql):
        """The result of an instant query, as (labels, value) pairs."""
        data = self.api("query", query=promql)
        if data["resultType"] == "scalar":
            return [({}, float(data["result"][1]))]
        return [(series["metric"], float(series["value"][1])) for series in data["result"]]

    def wait_for(self, promql, predicate=bool, timeout=120):
        """Repeats a query until `predicate` accepts its result, and returns that."""

        def accepted():
            result = self.query(promql)
            return [result] if predicate(result) else None

        def describe():
            errors = [target["lastError"] for target in self.api("targets")["activeTargets"]]
            return f"{promql} gives {self.query(promql)}; the targets' last errors are {errors}"

        return eventually(accepted, describe, timeout, pause=0.1)[0]


class Pushgateway(Program):
    def command(self):
        return [require("prometheus-pushgateway"), "--web.listen-address=127.0.0.1:0", "--persistence.file="]

    def wait_until_ready(self):
        self.url = f"http://127.0.0.1:{self.port_from_log()}"
