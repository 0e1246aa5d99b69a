"""An HTTP/1.1 server that records each request as it arrived, and can respond with any bytes or fault."""

from __future__ import annotations

import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPException, parse_headers
from io import BufferedIOBase
from typing import Self

FLINKS_HEADERS = {
    "content-type": "application/json; charset=UTF-8",
    "access-control-allow-origin": "*",
    "connection": "keep-alive",
}


@dataclass
class Exchange:
    """A request that arrived whole, and the ways to respond. Unless one ends it, the connection is kept."""

    method: str
    target: str
    headers: Message
    body: bytes
    earlier: int
    """How many requests its connection has carried before."""
    connection: socket.socket
    is_last: bool = False

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def write(self, data: str) -> None:
        self.connection.sendall(data.encode())

    def respond(self, body: str, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        fields = {**FLINKS_HEADERS, "content-length": len(body.encode()), **(headers or {})}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.write(f"HTTP/1.1 {status} Status\r\n{head}\r\n{body}")

    def close(self) -> None:
        self.is_last = True

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def stall(self) -> None:
        """Until the other end gives up."""
        self.connection.recv(1)
        self.close()


Responder = Callable[[Exchange], None]


def _read_body(stream: BufferedIOBase, headers: Message) -> bytes:
    def exactly(length: int) -> bytes:
        if len(data := stream.read(length)) < length:
            raise ConnectionError("the request ended early")
        return data

    if headers["transfer-encoding"] != "chunked":
        return exactly(int(headers.get("content-length", 0)))
    chunks = []
    while chunk := exactly(int(stream.readline(), 16) + 2)[:-2]:
        chunks.append(chunk)
    return b"".join(chunks)


class RawServer:
    """`with` listens at `address`, which must be local. `respond` may be replaced while it runs."""

    def __init__(
        self, respond: Responder, address: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None
    ) -> None:
        self.respond = respond
        self.address = address
        self.port = port
        self.seen: list[Exchange] = []
        self._tls = tls
        self._connections: set[socket.socket] = set()

    def __enter__(self) -> Self:
        serve = self._serve

        class Server(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
            allow_reuse_address = True
            daemon_threads = True
            request_queue_size = 1024

            def process_request_thread(self, request: object, client_address: object) -> None:
                assert isinstance(request, socket.socket)
                # A client may leave, fail its handshake or send garbage at any point.
                with suppress(OSError, ValueError, HTTPException), request:
                    serve(request)

        self._server = Server((self.address, self.port), socketserver.BaseRequestHandler)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://{self.address}:{self.port}"

    def drop_connections(self) -> None:
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def arrivals(self, part_of_target: str) -> list[Exchange]:
        return [exchange for exchange in self.seen if part_of_target in exchange.target]

    def _serve(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        self._connections.add(connection)
        try:
            with connection, connection.makefile("rb") as stream:
                for earlier, line in enumerate(stream):
                    method, target, _ = line.decode("latin-1").split(" ")
                    headers = parse_headers(stream)
                    exchange = Exchange(method, target, headers, _read_body(stream, headers), earlier, connection)
                    self.seen.append(exchange)
                    self.respond(exchange)
                    if exchange.is_last:
                        break
        finally:
            self._connections.discard(connection)
