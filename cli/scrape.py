"""Reading a metrics endpoint."""

import os
import ssl
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from prometheus_client.samples import Sample

from ..exporters import ExporterError, arguments, client
from ..exporters.errors import describe
from ..grafana.promql import Metric, name
from ..monitoring import http_client, text_format

MAX_PAGE_BYTES = 64 * 2**20
_GZIP = b"\x1f\x8b"


class ScrapeError(Exception):
    """The endpoint gave no page of metrics."""


class Page:
    """One scrape's samples."""

    def __init__(self, text: str) -> None:
        self.taken = time.monotonic()
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        try:
            families = text_format.parse(text)
        except ValueError as error:
            raise ScrapeError(str(error)) from error
        for family in families:
            for sample in family.samples:
                self.samples[sample.name].append(sample._replace(value=float(sample.value)))

    def of(self, metric: Metric, suffix: str = "", **labels: str) -> Iterator[Sample]:
        found = self.samples.get(name(metric) + suffix, ())
        return (sample for sample in found if labels.items() <= sample.labels.items())

    def total(self, metric: Metric, suffix: str = "", **labels: str) -> float:
        return sum(sample.value for sample in self.of(metric, suffix, **labels))


class Endpoint:
    """`url` may lack its scheme and its path. A bad one raises ScrapeError."""

    def __init__(self, url: str, token: str | None = None, ca_file: Path | None = None) -> None:
        try:
            parts = arguments.http_url("URL", url if "://" in url else f"http://{url}", "127.0.0.1:9464")
            parts = parts._replace(path="/metrics") if parts.path in ("", "/") else parts
            headers = {**text_format.ACCEPT, "accept-encoding": "gzip"}
            login = {"authorization": f"Bearer {token}"} if token else {}
            self._headers = arguments.request_headers(parts, {**headers, **login})
            self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        except ExporterError as error:
            raise ScrapeError(str(error)) from None
        except OSError as error:
            raise ScrapeError(
                f"cannot use the certificate {os.fspath(ca_file or '')}: {describe(error)}"
            ) from None
        self._url = arguments.without_login(parts).geturl()
        self.name = arguments.for_logs(parts)

    def read(self, timeout: float = 10) -> Page:
        deadline = time.monotonic() + timeout
        try:
            reply = http_client.request(
                "GET", self._url, self._headers, tls=self._tls, deadline=deadline, max_bytes=MAX_PAGE_BYTES
            )
        except http_client.RequestError as error:
            raise ScrapeError(str(error)) from error
        if not 200 <= reply.status < 300:
            raise ScrapeError(client.refusal(reply).detail)
        body = _unzipped(reply.body) if reply.body.startswith(_GZIP) else reply.body
        return Page(body.decode(errors="replace"))


def _unzipped(body: bytes) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        text = stream.decompress(body, MAX_PAGE_BYTES)
    except zlib.error:
        raise ScrapeError("the reply is not valid gzip") from None
    if not stream.eof:
        raise ScrapeError(f"the page is cut short, or larger than {MAX_PAGE_BYTES >> 20} MiB")
    return text
