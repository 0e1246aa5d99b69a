"""Stands in for wrk where each call needs a full TLS handshake, with the same arguments and output.

wrk resumes sessions. ab does not, but asks for one URL only, and the gateway would share those calls.
"""

import argparse
import itertools
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit


def call(tls: ssl.SSLContext, port: int, request: bytes, status: int, size: int) -> None:
    with socket.create_connection(("127.0.0.1", port), timeout=30) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with tls.wrap_socket(plain) as client:
            if client.session_reused:
                raise ValueError("a session was resumed")
            client.sendall(request)
            reply = b"".join(iter(lambda: client.recv(65536), b""))
    if not reply.startswith(b"HTTP/1.1 %d" % status) or len(reply.partition(b"\r\n\r\n")[2]) != size:
        raise ValueError(f"expected a {status} of {size} bytes, got {reply[:500]!r}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("-c", dest="clients", type=int)
    parser.add_argument("-d", dest="seconds", type=int)
    parser.add_argument("--header", action="append", default=[])
    for name, kind in {"url": str, "paths": Path, "method": str, "body": Path, "status": int, "size": int}.items():
        parser.add_argument(name, type=kind)
    options = parser.parse_args()

    port = urlsplit(options.url).port or 443
    body = options.body.read_bytes()
    headers = "\r\n".join([*options.header, f"content-length: {len(body)}"])
    heads = (f"{options.method} {path} HTTP/1.1\r\n{headers}\r\n\r\n" for path in options.paths.read_text().split())
    requests = itertools.cycle([head.encode() + body for head in heads])
    # Like wrk, it spends no time on the certificate's chain.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    latencies = []
    start = time.monotonic()

    def call_until_the_end() -> None:
        while (began := time.monotonic()) < start + options.seconds:
            call(tls, port, next(requests), options.status, options.size)
            latencies.append(time.monotonic() - began)

    with ThreadPoolExecutor(options.clients) as pool:
        for caller in [pool.submit(call_until_the_end) for _ in range(options.clients)]:
            caller.result()
    seconds = {"microseconds": time.monotonic() - start, "p99": sorted(latencies)[len(latencies) * 99 // 100]}
    counts = {"requests": len(latencies), "wrong": 0, "lost": 0}
    print(json.dumps(counts | {name: round(value * 1e6) for name, value in seconds.items()}))


if __name__ == "__main__":
    main()
