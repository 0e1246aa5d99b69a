"""Name servers, and the resolv.conf that leads to them."""

from __future__ import annotations

import ipaddress
import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from .kubernetes import Object, add_address, require_own_namespaces
from .processes import run

HEADER_SIZE = 12
AUTHORITATIVE_RESPONSE = 0x8580
# A pointer to the name that follows the header.
NAME_IN_QUESTION = 0xC000 | HEADER_SIZE
# A and AAAA, by IP version.
RECORD_TYPES = {4: 1, 6: 28}
INTERNET = 1
TTL_SECONDS = 5


class Code(IntEnum):
    NOERROR = 0
    SERVFAIL = 2
    NXDOMAIN = 3


@contextmanager
def name_server(address: str, resolve: Callable[[str], str | Code | None]) -> Iterator[None]:
    """`resolve` gives a name's one address, or an error, or None to stay silent."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, listener = self.request
            name, question = _read_question(query)
            if (found := resolve(name)) is not None:
                listener.sendto(_response(query, question, found), self.client_address)

    class Server(socketserver.ThreadingUDPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    with Server((add_address(address), 53), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _read_question(query: bytes) -> tuple[str, bytes]:
    """The name that is asked for, and the whole question, which the response repeats."""
    end = HEADER_SIZE
    labels = []
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode())
        end += 1 + length
    # After the labels come a zero, the type and the class.
    return ".".join(labels), query[HEADER_SIZE : end + 5]


def _response(query: bytes, question: bytes, found: str | Code) -> bytes:
    records = []
    if isinstance(found, str):
        address = ipaddress.ip_address(found)
        kind = RECORD_TYPES[address.version]
        if int.from_bytes(question[-4:-2]) == kind:
            fields = struct.pack("!HHHIH", NAME_IN_QUESTION, kind, INTERNET, TTL_SECONDS, len(address.packed))
            records.append(fields + address.packed)
    code = found if isinstance(found, Code) else Code.NOERROR
    # The query's id, the flags, and how many entries each of the four sections has.
    header = query[:2] + struct.pack("!5H", AUTHORITATIVE_RESPONSE | code, 1, len(records), 0, 0)
    return b"".join([header, question, *records])


def resolv_conf_text(dns_config: Object) -> str:
    lines = [f"nameserver {address}" for address in dns_config["nameservers"]]
    lines.append("search " + " ".join(dns_config["searches"]))
    lines += [f"options {option['name']}:{option['value']}" for option in dns_config["options"]]
    return "\n".join(lines) + "\n"


@contextmanager
def resolv_conf(dns_config: Object, folder: Path) -> Iterator[None]:
    """Makes a pod's dnsConfig this namespace's resolv.conf."""
    require_own_namespaces()
    (folder / "resolv.conf").write_text(resolv_conf_text(dns_config))
    run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"])
    try:
        yield
    finally:
        run(["umount", "/etc/resolv.conf"])
