"""Crowds of clients that ask and never read, never finish asking, or take back what they asked."""

import collections
import multiprocessing
import os
import socket
import ssl
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rig.report import BenchError

# HTTP/2's frame types, flags and error code.
DATA = 0
HEADERS = 1
RST_STREAM = 3
END_STREAM = 1
END_HEADERS = 4
CANCEL = 8
LARGEST_FRAME = 16384
# With an empty SETTINGS frame.
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"

# Python 3.11 has no name for it.
IP_BIND_ADDRESS_NO_PORT = 24
# Long enough for a gateway to pass a request on before the next piece comes.
SECONDS_BETWEEN_PIECES = 0.03


@dataclass(frozen=True)
class Crowd:
    size: int
    port: int
    payload: bytes
    """What each client sends first. One that starts with PREFACE goes over TLS."""
    later_pieces: Sequence[bytes] = ()
    """What it then sends, with pauses, before it falls silent."""
    lifetime: float = 20
    """Seconds after which a client is replaced, so that neither timeouts nor refusals end the load."""


def http1(line: str, headers: Mapping[str, str], body: bytes = b"") -> bytes:
    fields = {"host": "localhost", **headers}
    if body:
        fields.setdefault("content-length", str(len(body)))
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body


def http2(line: str, headers: Mapping[str, str], streams: int, body_size: int = 0) -> bytes:
    """`streams` requests on one connection. A body is declared one byte longer than it is."""
    if body_size:
        headers = {**headers, "content-length": str(body_size + 1)}
    flags = END_HEADERS if body_size else END_HEADERS | END_STREAM
    frames = [PREFACE]
    for stream in _stream_ids(streams):
        frames.append(_frame(HEADERS, flags, stream, _header_block(line, headers)))
        for sent in range(0, body_size, LARGEST_FRAME):
            frames.append(_frame(DATA, 0, stream, bytes(min(LARGEST_FRAME, body_size - sent))))
    return b"".join(frames)


def http2_resets(line: str, headers: Mapping[str, str], streams: int) -> list[bytes]:
    """The pieces that follow PREFACE: a whole request, its reset, and so on."""
    pieces = []
    for stream in _stream_ids(streams):
        pieces.append(_frame(HEADERS, END_HEADERS | END_STREAM, stream, _header_block(line, headers)))
        pieces.append(_frame(RST_STREAM, 0, stream, CANCEL.to_bytes(4)))
    return pieces


def _stream_ids(count: int) -> range:
    """A client's are odd."""
    return range(1, 2 * count, 2)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _header_block(line: str, headers: Mapping[str, str]) -> bytes:
    method, path = line.split()
    fields = {":method": method, ":scheme": "https", ":authority": "localhost", ":path": path, **headers}
    # Literal fields, each part under 127 bytes, need none of HPACK's tables.
    literals = ([0, len(name), *name.encode(), len(value), *value.encode()] for name, value in fields.items())
    return b"".join(map(bytes, literals))


@contextmanager
def gathered(crowds: Sequence[Crowd], seconds: float) -> Iterator[None]:
    """Each crowd is a process, with its own descriptors and source address. They end by themselves."""
    # A fork would hold the sockets of this process's stand-ins open.
    context = multiprocessing.get_context("spawn")
    workers = [
        context.Process(target=_keep_up, args=(crowd, f"127.0.1.{number + 1}", seconds), daemon=True)
        for number, crowd in enumerate(crowds)
    ]
    try:
        for worker in workers:
            worker.start()
        yield
        if failed := sum(bool(worker.exitcode) for worker in workers):
            raise BenchError(f"{failed} crowds failed, so the load was too light")
    finally:
        for worker in workers:
            if worker.is_alive():
                worker.kill()
                worker.join()


def _keep_up(crowd: Crowd, source: str, seconds: float) -> None:
    # They share a core with the origin and the caller who is timed.
    os.nice(19)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    clients: collections.deque[socket.socket] = collections.deque()
    began = time.monotonic()
    for number in range(int(crowd.size * (seconds / crowd.lifetime + 1))):
        # The first of them all come at once, and their replacements evenly.
        due = began + (number - crowd.size) / crowd.size * crowd.lifetime
        time.sleep(max(due - time.monotonic(), 0))
        if time.monotonic() > began + seconds:
            return
        if len(clients) == crowd.size:
            clients.popleft().close()
        clients.append(_connect_and_send(crowd, source, tls))
    time.sleep(max(began + seconds - time.monotonic(), 0))


def _connect_and_send(crowd: Crowd, source: str, tls: ssl.SSLContext) -> socket.socket:
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.settimeout(2)
    # The gateway may well refuse or drop it.
    with suppress(OSError):
        client.bind((source, 0))
        client.connect(("127.0.0.1", crowd.port))
        if crowd.payload.startswith(PREFACE):
            client = tls.wrap_socket(client)
        client.sendall(crowd.payload)
        for piece in crowd.later_pieces:
            time.sleep(SECONDS_BETWEEN_PIECES)
            client.sendall(piece)
    return client
