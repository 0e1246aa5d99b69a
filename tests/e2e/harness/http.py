"""A small HTTP client that sends the path as written, follows no redirect and raises on no status."""

from __future__ import annotations

import http.client
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

from .processes import HarnessError


@dataclass(frozen=True)
class Response:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> Any:
        """The JSON body of a reply that must be a success."""
        if not 200 <= self.status < 300:
            raise HarnessError(f"expected a success, got {self!r}")
        return self.json()

    def __repr__(self) -> str:
        return f"<{self.status} {self.text[:600]}>"


@dataclass(frozen=True)
class Client:
    """Calls below `base`, on a new connection each time. `headers` may set Host."""

    base: str
    headers: Mapping[str, str] | None = None
    tls: ssl.SSLContext | None = None
    timeout: float = 120

    def under(self, prefix: str) -> Client:
        return Client(self.base + prefix, self.headers, self.tls, self.timeout)

    def request(
        self, method: str, path: str = "", body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        """A `body` that is not bytes is sent as JSON."""
        scheme, _, rest = (self.base + path).partition("://")
        authority, _, target = rest.partition("/")
        sent = {**(self.headers or {}), **(headers or {})}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            sent.setdefault("Content-Type", "application/json")
        connection = (
            http.client.HTTPSConnection(authority, timeout=self.timeout, context=self.tls)
            if scheme == "https"
            else http.client.HTTPConnection(authority, timeout=self.timeout)
        )
        try:
            connection.request(method, "/" + target, body, sent)
            reply = connection.getresponse()
            return Response(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def get(self, path: str = "", headers: Mapping[str, str] | None = None) -> Response:
        return self.request("GET", path, headers=headers)

    def post(self, path: str, body: Any = None) -> Response:
        return self.request("POST", path, body)

    def upload(self, path: str, file: Path) -> Response:
        boundary = "c7d1a0e54b2f4c6e9a3b"
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="jarfile"; filename="{file.name}"\r\n\r\n'
        body = head.encode() + file.read_bytes() + f"\r\n--{boundary}--\r\n".encode()
        return self.request("POST", path, body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})


def get(url: str, headers: Mapping[str, str] | None = None, tls: ssl.SSLContext | None = None) -> Response:
    return Client(url, headers, tls).get()
