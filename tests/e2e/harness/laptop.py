"""A machine outside the pod network, and its user's kubeconfig."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

from .kubernetes import ApiServer, Object, authority, require_own_namespaces
from .processes import run

API_SERVER = "192.168.77.1"
_LAPTOP = "192.168.77.2"
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _open_current_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _within(network: int) -> Iterator[None]:
    before = _open_current_network()
    _check(_libc.setns(network, _CLONE_NEWNET))
    try:
        yield
    finally:
        _check(_libc.setns(before, _CLONE_NEWNET))
        os.close(before)


class Laptop:
    """A network namespace whose only route leads to the address API_SERVER.

    A socket, thread or process belongs to the network that its thread was in when it was made.
    """

    def __enter__(self) -> Self:
        require_own_namespaces()
        self._cluster = _open_current_network()
        with self.in_the_cluster():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._own = _open_current_network()
        far_end = ["peer", "name", "eth0", "netns", f"/proc/{os.getpid()}/fd/{self._own}"]
        run(["ip", "link", "add", "laptop", "type", "veth", *far_end])
        run(["ip", "address", "add", f"{API_SERVER}/30", "dev", "laptop"])
        run(["ip", "link", "set", "laptop", "up"])
        with self.at_the_laptop():
            run(["ip", "address", "add", f"{_LAPTOP}/30", "dev", "eth0"])
            for link in ("lo", "eth0"):
                run(["ip", "link", "set", link, "up"])
        return self

    def __exit__(self, *_: object) -> None:
        run(["ip", "link", "delete", "laptop"])
        os.close(self._own)
        os.close(self._cluster)

    def at_the_laptop(self) -> AbstractContextManager[None]:
        return _within(self._own)

    def in_the_cluster(self) -> AbstractContextManager[None]:
        return _within(self._cluster)


def write_kubeconfig(file: Path, server: ApiServer, user: Object, namespaces: Sequence[str] = ()) -> dict[str, str]:
    """With a context for each of `namespaces`; the first is the current one. Returns the environment that names it."""
    cluster = {"server": f"https://{authority(server.address, server.port)}", "certificate-authority": server.ca_file}
    homes = [{"namespace": namespace} for namespace in namespaces] or [{}]
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "context-0",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [
            {"name": f"context-{number}", "context": {"cluster": "test", "user": "test", **home}}
            for number, home in enumerate(homes)
        ],
    }
    draft = file.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(json.dumps(config, default=str))
    draft.rename(file)
    return {"KUBECONFIG": str(file)}


class ClientAuthority:
    """Signs the certificates with which people log in to an API server that was given `flag`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key, self._certificate = self._make("clients")
        self.flag = f"--client-ca-file={self._certificate}"

    def user(self, name: str) -> Object:
        """The `user` of a kubeconfig."""
        signer = ["-CA", str(self._certificate), "-CAkey", str(self._key)]
        key, certificate = self._make(name, *signer, "-addext", "basicConstraints=CA:FALSE")
        return {"client-key": key, "client-certificate": certificate}

    def _make(self, name: str, *options: str) -> tuple[Path, Path]:
        key = self._folder / f"{name}.key"
        certificate = self._folder / f"{name}.crt"
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", str(key)]
        run(["openssl", "req", "-x509", *new_key, "-out", certificate, "-subj", f"/CN={name}", *options])
        return key, certificate


class ExecPlugin:
    """A kubeconfig's credential plugin, such as a cloud's. `user` is its entry there."""

    def __init__(self, folder: Path) -> None:
        self._offer = folder / "plugin.offer"
        self._runs = folder / "plugin.runs"
        self._runs.touch()
        version = "client.authentication.k8s.io/v1"
        status = {"token": "%s", "expirationTimestamp": "%s"}
        reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        script = """echo >> "$1" && read -r token seconds < "$0" &&
            printf "$2" "$token" "$(date -u -d "+$seconds seconds" +%FT%TZ)" """
        arguments = ["-c", script, self._offer, self._runs, reply]
        self.user = {"exec": {"apiVersion": version, "command": "sh", "args": arguments, "interactiveMode": "Never"}}

    def offer(self, token: str, seconds: int) -> None:
        """From now on it gives `token`, to expire `seconds` after each run."""
        draft = self._offer.with_suffix(".new")
        draft.write_text(f"{token} {seconds}\n")
        draft.rename(self._offer)

    @property
    def runs(self) -> int:
        return self._runs.stat().st_size
