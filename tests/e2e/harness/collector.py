"""A real receiver of OTLP over HTTP: Datadog's test agent, which decodes with OpenTelemetry's own protobuf classes."""

from __future__ import annotations

import base64
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .http import Client
from .processes import Process, free_port


@dataclass(frozen=True)
class Span:
    """The ids are in hex, as in a `traceparent`."""

    trace: str
    id: str
    parent: str
    name: str
    kind: str
    is_error: bool
    resource: dict[str, Any]
    attributes: dict[str, Any]


class Collector:
    """`with` starts it. It forgets its spans when it stops."""

    process: Process

    def __init__(self, folder: Path) -> None:
        self._log = folder / "collector.log"
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._received = Client(f"{self.url}/test/session/traces")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def start(self) -> Self:
        ports = [f"--otlp-http-port={self._port}", f"--otlp-grpc-port={free_port()}", f"--port={free_port()}"]
        program = Path(sys.executable).with_name("ddapm-test-agent")
        self.process = Process([program, "--host=127.0.0.1", *ports], self._log)
        self.process.wait_until(lambda: self._received.get().status == 200, "the collector")
        return self

    def spans(self, trace: str) -> list[Span]:
        received = [
            Span(
                trace=_hex(span["trace_id"]),
                id=_hex(span["span_id"]),
                parent=_hex(span.get("parent_span_id", "")),
                name=span["name"],
                kind=span["kind"],
                is_error=span.get("status", {}).get("code") == "STATUS_CODE_ERROR",
                resource=_attributes(source["resource"]),
                attributes=_attributes(span),
            )
            for batch in self._received.get().ok()
            for source in batch["resource_spans"]
            for scope in source["scope_spans"]
            for span in scope["spans"]
        ]
        return [span for span in received if span.trace == trace]


def _hex(encoded: str) -> str:
    return base64.b64decode(encoded).hex()


def _attributes(owner: dict[str, Any]) -> dict[str, Any]:
    # Protobuf's JSON has integers as strings.
    return {
        attribute["key"]: int(value) if kind == "int_value" else value
        for attribute in owner.get("attributes", [])
        for kind, value in attribute["value"].items()
    }
