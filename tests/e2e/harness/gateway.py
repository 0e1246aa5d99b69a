"""The gateway under test."""

from __future__ import annotations

import functools
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from . import ROOT
from .http import Client
from .processes import HarnessError, Process, free_port, require, run


@functools.cache
def binary(optimized: bool = False) -> Path:
    """$FLINK_GATEWAY_BIN, or else what cargo builds from this checkout."""
    if given := os.environ.get("FLINK_GATEWAY_BIN"):
        if not os.access(given, os.X_OK):
            raise HarnessError(f"FLINK_GATEWAY_BIN names {given}, which is not an executable file")
        return Path(given).resolve()
    if optimized:
        build = subprocess.run([ROOT / "scripts/build-optimized"], stdout=subprocess.PIPE, text=True)
        if build.returncode != 0:
            raise HarnessError("scripts/build-optimized failed")
        return Path(build.stdout.strip())
    command = [require("cargo"), "build", "--locked", "--message-format=json-render-diagnostics"]
    build = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if build.returncode != 0:
        raise HarnessError("`cargo build` failed")
    artifacts = map(json.loads, build.stdout.splitlines())
    return next(Path(artifact["executable"]) for artifact in artifacts if artifact.get("executable"))


def fetch_crates() -> None:
    """For the tests that run cargo, offline."""
    run([require("cargo"), "fetch", "--locked", "--manifest-path", ROOT / "Cargo.toml"])


class Gateway:
    """`config` is the file's content; `listen` and `admin_listen` default to free loopback ports.

    `with` starts it and waits until it is ready. `wrapper` is a command to run it under, such as taskset.
    """

    process: Process

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, Any],
        *,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        self.folder = folder
        self.file = folder / "gateway.yaml"
        self._addresses = {key: config.get(key) or f"127.0.0.1:{free_port()}" for key in ("listen", "admin_listen")}
        self._command = [*wrapper, str(binary()), "--config", str(self.file), *arguments]
        self._env = env

        listen = self._addresses["listen"]
        self.address: str = _dialable(listen if isinstance(listen, str) else listen[0])
        self.port = int(self.address.rpartition(":")[2])
        only_tls = "tls" in config and "listen" not in config["tls"]
        self.url = f"{'https' if only_tls else 'http'}://{self.address}"
        self.admin_address = _dialable(self._addresses["admin_listen"])
        self.api = Client(self.url)
        self.admin = Client(f"http://{self.admin_address}")

        folder.mkdir(parents=True, exist_ok=True)
        self.write_config(config)

    def __enter__(self) -> Self:
        self.start()
        try:
            return self.wait_ready()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Replaces the file in one step, since a running gateway may read it at any time. JSON is YAML."""
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps({**self._addresses, **config}, indent=2, default=str))
        draft.rename(self.file)

    def start(self) -> Self:
        self.process = Process(self._command, self.folder / "gateway.log", env=self._env)
        return self

    def wait_ready(self) -> Self:
        self.process.wait_until(lambda: self.admin.get("/readyz").status == 200, "the gateway to be ready")
        return self

    def stop(self) -> int:
        return self.process.stop()

    def log(self) -> str:
        return self.process.output()

    def cluster(self, name: str) -> Client:
        """A client for one cluster, routed by path."""
        return self.api.under(f"/clusters/{name}")

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.admin, name, **labels)


def metric(admin: Client, name: str, **labels: str) -> float:
    """The sum of the series of `name` that have `labels`; 0 if there is none."""
    total = 0.0
    for line in admin.get("/metrics").text.splitlines():
        series, _, value = line.rpartition(" ")
        found, _, found_labels = series.rstrip("}").partition("{")
        if found == name and all(f'{key}="{text}"' in found_labels.split(",") for key, text in labels.items()):
            total += float(value)
    return total


def _dialable(address: str) -> str:
    return address.replace("0.0.0.0:", "127.0.0.1:")
