"""A real nginx in front of gateways, with its default buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from . import ROOT
from .processes import Process, accepts, require, run

# Root's nginx gives its folders to `user`, and in a user namespace there is no other.
MAIN = """
user root root;
daemon off;
master_process off;
pid {folder}/nginx.pid;
error_log stderr;
events {{}}
http {{
    log_format requests '$status $request_method $host$request_uri';
    access_log {folder}/access.log requests;
    {temporary_paths}
    {servers}
}}
"""

# What ingress-nginx sets by default.
INGRESS_HEADERS = """
    proxy_http_version 1.1;
    proxy_redirect off;
    proxy_set_header Host $http_host;
    proxy_set_header X-Real-IP $remote_addr;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header X-Forwarded-Port $server_port;
    proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-Scheme $scheme;
"""

STRAY = 418


class Nginx:
    """`with` starts it. `servers` goes into its `http` block."""

    def __init__(self, folder: Path, port: int, servers: str) -> None:
        self._folder = folder
        self._port = port
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary_paths = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "nginx.conf").write_text(MAIN.format(folder=folder, temporary_paths=temporary_paths, servers=servers))

    @classmethod
    def with_locations(cls, folder: Path, port: int, locations: str) -> Self:
        """Any other path is another application's."""
        other = f'location / {{ return {STRAY} "another application"; }}'
        return cls(folder, port, f"server {{ listen 127.0.0.1:{port}; client_max_body_size 0; {other} {locations} }}")

    @classmethod
    def ingress(cls, folder: Path, port: int, upstreams: Mapping[str, str], *, strips: bool) -> Self:
        """Serves each address under its path. If it `strips` that, nothing tells the gateway that there was one."""
        locations = []
        for path, upstream in upstreams.items():
            rewrite = f"rewrite ^{path}(/|$)(.*) /$2 break;" if strips else ""
            locations.append(f"location ~ ^{path}(/|$) {{ {rewrite} proxy_pass http://{upstream}; {INGRESS_HEADERS} }}")
        return cls.with_locations(folder, port, "\n".join(locations))

    @classmethod
    def as_in_the_manual(cls, folder: Path, port: int, replicas: Sequence[str]) -> Self:
        """config/nginx.conf, for https://flink.localhost:PORT and with a certificate of its own."""
        folder.mkdir(parents=True)
        files = ["-keyout", f"{folder}/tls.key", "-out", f"{folder}/tls.crt"]
        names = ["-subj", "/CN=gateway", "-addext", "subjectAltName=DNS:flink.localhost,DNS:*.flink.localhost"]
        run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names])
        servers = (ROOT / "config/nginx.conf").read_text()
        for example, ours in {
            "gateway-1.internal:8080": replicas[0],
            "gateway-2.internal:8080": replicas[1],
            "listen 443": f"listen 127.0.0.1:{port}",
            "example.com": "localhost",
            "/etc/nginx/flink": str(folder),
        }.items():
            assert example in servers
            servers = servers.replace(example, ours)
        return cls(folder, port, servers)

    def __enter__(self) -> Self:
        command = [require("nginx"), "-e", "stderr", "-c", str(self._folder / "nginx.conf")]
        self._process = Process(command, self._folder / "nginx.log")
        self._process.wait_until(lambda: accepts("127.0.0.1", self._port), "nginx to listen")
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def requests(self) -> list[str]:
        """Each as its status, method, and host with path and query."""
        return (self._folder / "access.log").read_text().splitlines()

    def strays(self) -> list[str]:
        """The requests that missed the gateway's path, but for the icon that a browser asks for by itself."""
        return [line for line in self.requests() if line.startswith(str(STRAY)) and not line.endswith("/favicon.ico")]
