"""Where the metrics of `tapewatch train` and `tapewatch run` go."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from ..exporters import PrometheusServer, Pusher
    from ..monitoring.source import Source


class Protocol(StrEnum):
    HTTP = "http/protobuf"
    GRPC = "grpc"


@dataclass(frozen=True)
class Exports:
    """Each field is the option of its name. Options that do not go together raise ValueError."""

    host: str
    port: int
    tls_cert: Path | None
    tls_key: Path | None
    otlp_endpoint: str | None
    otlp_protocol: str | None
    pushgateway: str | None
    metrics_file: Path | None
    run_name: str | None

    @classmethod
    def of(cls, options: object) -> Self:
        return cls(**{field.name: getattr(options, field.name) for field in fields(cls)})

    def __post_init__(self) -> None:
        if self.tls_key is not None and self.tls_cert is None:
            raise ValueError("--tls-key needs --tls-cert")
        if self.otlp_protocol is not None and not self.pushes_otlp:
            raise ValueError("--otlp-protocol needs --otlp-endpoint")

    @property
    def pushes_otlp(self) -> bool:
        variables = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"
        return self.otlp_endpoint is not None or any(os.environ.get(name, "").strip() for name in variables)

    def serve(self, source: "Source | None" = None, rank: int | None = None) -> "PrometheusServer":
        from .. import exporters

        return exporters.serve_prometheus(
            self.port,
            self.host,
            registry=source,
            resource=self._resource(rank),
            certfile=self.tls_cert,
            keyfile=self.tls_key,
        )

    def pushers(self, source: "Source | None" = None, rank: int | None = None) -> Iterator["Pusher"]:
        from .. import exporters

        resource = self._resource(rank)
        if self.pushes_otlp:
            protocol = self.otlp_protocol and str(self.otlp_protocol)
            yield exporters.push_otlp(
                self.otlp_endpoint, protocol=protocol, registry=source, resource=resource
            )
        if self.pushgateway is not None:
            yield exporters.push_gateway(self.pushgateway, registry=source, resource=resource)
        if self.metrics_file is not None:
            yield exporters.write_textfile(self.metrics_file, registry=source, resource=resource)

    def _resource(self, rank: int | None) -> dict[str, str | int]:
        attributes: dict[str, str | int | None] = {"rank": rank, "tapewatch.run.name": self.run_name}
        return {key: value for key, value in attributes.items() if value is not None}
