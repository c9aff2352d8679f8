"""The options that say where metrics go, which `tapewatch train` and `tapewatch run` share."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

if TYPE_CHECKING:
    from ..exporters import PrometheusServer, Pusher
    from ..monitoring.source import Source


class Protocol(StrEnum):
    HTTP = "http/protobuf"
    GRPC = "grpc"


def not_negative(value: float | None) -> float | None:
    if value is not None and not value >= 0:
        raise typer.BadParameter(f"must be 0 or more, got {value}")
    return value


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    # fmt: off
    host: Annotated[str, Option(metavar="H", help="The address on which to serve metrics.")] = "127.0.0.1"
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Its port. 0 picks a free one.")] = 9464
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate.")] = None
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key, if in a file of its own.")] = None
    linger: Annotated[float, Option(
        callback=not_negative, metavar="SECONDS", help="Keep serving for this long after the end.")] = 0
    otlp_endpoint: Annotated[str | None, Option(metavar="URL", help="Also push to this OTLP receiver.")] = None
    otlp_protocol: Annotated[Protocol | None, Option(help="How to push to it. By default, HTTP.")] = None
    pushgateway: Annotated[str | None, Option(metavar="URL", help="Also push to this Pushgateway.")] = None
    metrics_file: Annotated[Path | None, Option(metavar="FILE", help="Also write the metrics to this file.")] = None
    run_name: Annotated[str | None, Option(metavar="NAME", help="Exported as a resource attribute.")] = None
    # fmt: on

    def __post_init__(self) -> None:
        if self.tls_key is not None and self.tls_cert is None:
            raise typer.BadParameter("--tls-key needs --tls-cert")
        if self.otlp_protocol is not None and not self.pushes_otlp:
            raise typer.BadParameter("--otlp-protocol needs --otlp-endpoint")

    @property
    def pushes_otlp(self) -> bool:
        variables = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"
        return self.otlp_endpoint is not None or any(os.environ.get(name, "").strip() for name in variables)

    def serve(self, source: "Source | None" = None, **attributes: int) -> "PrometheusServer":
        from .. import exporters

        return exporters.serve_prometheus(
            self.port,
            self.host,
            registry=source,
            resource=self._resource(attributes),
            certfile=self.tls_cert,
            keyfile=self.tls_key,
        )

    def pushers(self, source: "Source | None" = None, **attributes: int) -> Iterator["Pusher"]:
        from .. import exporters

        resource = self._resource(attributes)
        if self.pushes_otlp:
            protocol = self.otlp_protocol and self.otlp_protocol.value
            yield exporters.push_otlp(
                self.otlp_endpoint, protocol=protocol, registry=source, resource=resource
            )
        if self.pushgateway is not None:
            yield exporters.push_gateway(self.pushgateway, registry=source, resource=resource)
        if self.metrics_file is not None:
            yield exporters.write_textfile(self.metrics_file, registry=source, resource=resource)

    def _resource(self, attributes: dict[str, int]) -> dict[str, str | int]:
        return {**attributes, **({} if self.run_name is None else {"tapewatch.run.name": self.run_name})}
