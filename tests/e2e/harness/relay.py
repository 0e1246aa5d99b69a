"""Passes TCP connections on to one address, as a load balancer or an HTTP proxy would."""

from __future__ import annotations

import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass


@dataclass
class Relay:
    address: str
    heads: list[str]
    """For each connection, its CONNECT request, if the relay is a proxy."""


@contextmanager
def relay(listen: tuple[str, int], target: tuple[str, int], as_proxy: bool = False) -> Iterator[Relay]:
    heads: list[str] = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            head = b""
            while as_proxy and (line := self.rfile.readline()).strip():
                head += line
            heads.append(head.decode())
            with suppress(OSError), socket.create_connection(target) as server:
                if as_proxy:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _copy_both_ways(self.connection, server)

    with socketserver.ThreadingTCPServer(listen, Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield Relay(f"{listen[0]}:{listener.server_address[1]}", heads)
        finally:
            listener.shutdown()


def _copy_both_ways(client: socket.socket, server: socket.socket) -> None:
    """Until either closes."""
    other_end = {client: server, server: client}
    while True:
        readable, _, _ = select.select(other_end, [], [])
        for source in readable:
            data = source.recv(65536)
            if not data:
                return
            other_end[source].sendall(data)
