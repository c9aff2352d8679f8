"""Pushes to a Prometheus Pushgateway, for jobs that end before they would be scraped."""

import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any

from prometheus_client import push_to_gateway

from ..monitoring.source import Source
from . import arguments, series
from .collector import Dialect
from .errors import ExporterError, Failure
from .exposition import Page
from .health import Health
from .pusher import Deadline, Pusher, Retries, Schedule
from .resource import INSTANCE_ID, Attributes, resolve


def push_gateway(
    url: str,
    *,
    job: str = "tapewatch",
    grouping_key: Mapping[str, str] | None = None,
    interval: float | None = None,
    timeout: float | None = None,
    headers: Mapping[str, str] | None = None,
    registry: Source | None = None,
    resource: Attributes | None = None,
) -> Pusher:
    """Replaces one group's metrics in a Pushgateway every `interval` seconds (10), and once more on closing.

    The group is `job` and `grouping_key`. By default the key is `instance`, set to `service.instance.id`, so
    that runs and ranks do not overwrite each other.

    Groups never expire, so give a recurring job a fixed key. A key overwrites a metric's label of the same name.
    `headers`, and a password in the URL, work as for OTLP.
    """
    from . import client  # Those who only serve metrics need not wait for urllib3.

    if isinstance(url, str) and url and "://" not in url:
        url = f"http://{url}"
    address = arguments.http_url("the Pushgateway's address", url, "http://127.0.0.1:9091")
    if address.query:
        raise ExporterError("the Pushgateway's address cannot have a query")
    page = Page(series.source(registry), resolve(resource), Dialect.RELAYED)
    group = {"instance": str(page.attributes[INSTANCE_ID])} if grouping_key is None else dict(grouping_key)
    _check_group(job, group)
    schedule, extra_headers = Schedule.checked(interval, timeout), arguments.request_headers(address, headers)
    tls = ssl.create_default_context() if address.scheme == "https" else None
    retries = Retries()

    def export(deadline: Deadline) -> Failure | None:
        prepared: dict[str, Any] = {}

        def keep(**request: Any) -> Callable[[], None]:
            """prometheus-client builds the request. Its own sending has no overall deadline."""
            return lambda: prepared.update(request)

        def send(deadline: float) -> Failure | None:
            all_headers = dict(prepared["headers"]) | extra_headers
            reply = client.send("PUT", prepared["url"], all_headers, prepared["data"], tls, deadline)
            return reply if isinstance(reply, Failure) else None

        push_to_gateway(arguments.without_login(address).geturl(), job, page, group, handler=keep)
        return retries.deliver(send, deadline)

    health = Health(page.registry, "pushgateway", f"Pushing to {arguments.for_logs(address)}", client.REASONS)
    return Pusher(schedule)._start(export, health)


def _check_group(job: object, group: Mapping[str, str]) -> None:
    if not isinstance(job, str) or not job.isprintable() or not job:
        raise ExporterError(f"job must be printable text, and not empty, got {job!r}")
    for label, value in group.items():
        if not isinstance(label, str) or not re.fullmatch(r"[A-Za-z]\w*", label, re.ASCII) or label == "job":
            raise ExporterError(f"grouping_key takes Prometheus label names other than job, got {label!r}")
        if not str(value).isprintable():
            raise ExporterError(f"the value of grouping_key[{label!r}] must be printable text, got {value!r}")
