"""Carries every REST connection that leaves a pod, byte for byte, and notes the requests on it.

It also plays kube-proxy, for the connections that are made to a Service's address.
"""

from __future__ import annotations

import ipaddress
import re
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from ..kubernetes import REST_PORT
from .network import Network
from .services import Services

IPV6_TRANSPARENT = 75
Moment = Literal["body", "response"]


@dataclass(frozen=True)
class Request:
    line: str
    """The method and the target."""
    pod: str
    direct: bool
    """It came by the Service's address, which is all that the operator can look up. The gateway dials pods."""


class Wire:
    def __init__(self, network: Network, services: Services) -> None:
        self.requests: list[Request] = []
        self._network = network
        self._services = services
        self._traps: dict[tuple[Moment, str], Callable[[], None]] = {}
        family, level, option = {
            4: (socket.AF_INET, socket.IPPROTO_IP, socket.IP_TRANSPARENT),
            6: (socket.AF_INET6, socket.IPPROTO_IPV6, IPV6_TRANSPARENT),
        }[network.family]
        self._listener = socket.create_server(("", REST_PORT), family=family, backlog=1024)
        # Lets it answer for addresses that are not the node's.
        self._listener.setsockopt(level, option, 1)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def once(self, moment: Moment, pattern: str, action: Callable[[], object]) -> Future[object]:
        """Runs `action` amid the body of the next request that matches, or before the response to it passes."""
        done: Future[object] = Future()

        def spring() -> None:
            try:
                done.set_result(action())
            except Exception as error:
                done.set_exception(error)

        self._traps[moment, pattern] = spring
        return done

    def _spring(self, moment: Moment, line: str) -> None:
        for key in list(self._traps):
            if key[0] == moment and re.search(key[1], line) and (trap := self._traps.pop(key, None)):
                trap()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        dialled = client.getsockname()[0]
        direct = ipaddress.ip_address(dialled) in ipaddress.ip_network(self._network.services)
        pod = self._services.pod_behind(dialled) if direct else dialled
        line = ""

        def from_client(chunk: bytes) -> None:
            nonlocal line
            if head := re.match(rb"([A-Z]+ /\S*) HTTP/1\.1\r\n", chunk):
                line = head[1].decode()
                self.requests.append(Request(line, pod, direct))
            else:
                self._spring("body", line)

        # Where Kubernetes would refuse a connection, this one is accepted and closed.
        with client, suppress(OSError):
            if pod:
                with socket.create_connection((pod, REST_PORT)) as upstream:
                    back = threading.Thread(
                        target=_copy, args=[upstream, client, lambda _: self._spring("response", line)], daemon=True
                    )
                    back.start()
                    _copy(client, upstream, from_client)
                    back.join()


def _copy(source: socket.socket, target: socket.socket, inspect: Callable[[bytes], None]) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(1 << 16):
            inspect(chunk)
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
