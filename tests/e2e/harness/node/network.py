"""The node's addresses, and a network namespace for each pod, joined to the node's by a veth pair."""

from __future__ import annotations

import ipaddress
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..kubernetes import REST_PORT
from ..processes import Process, run, wait_until

# The routing table in which every address is the node's own.
TAP_TABLE = "100"
_pod_numbers = itertools.count(1)


@dataclass(frozen=True)
class Network:
    """Pods have addresses of this family only, beside loopback."""

    family: int
    node: str
    pods: str
    services: str

    @property
    def api_server(self) -> str:
        return str(ipaddress.ip_network(self.services)[1])

    @property
    def dns(self) -> str:
        return str(ipaddress.ip_network(self.services)[10])

    def ip(self, *words: str) -> None:
        run(["ip", f"-{self.family}", *words])

    def prepare(self) -> None:
        Path(f"/proc/sys/net/ipv{self.family}/conf/all/forwarding").write_text("1")
        self.ip("route", "replace", "local", "default", "dev", "lo", "table", TAP_TABLE)


IPV4 = Network(4, node="10.0.0.1", pods="10.245.0.0/16", services="10.96.0.0/16")
IPV6 = Network(6, node="fd00::1", pods="fd00:245::/112", services="fd00:96::/112")


class PodNetwork:
    """The pod's connections to the REST port of any address end at the node's `Wire`."""

    def __init__(self, network: Network, folder: Path) -> None:
        number = next(_pod_numbers)
        self.address = str(ipaddress.ip_network(network.pods)[number])
        self._network = network
        self._link = f"pod{number}"
        self._holder = Process(["unshare", "--net", "sleep", "infinity"], folder / "network.log")
        namespace = f"/proc/{self._holder.pid}/ns/net"
        wait_until(lambda: not os.path.samefile(namespace, "/proc/self/ns/net"), "a namespace", interval=0.005)
        self.enter = ["nsenter", f"--net={namespace}"]

        # IPv6 would first spend a second looking for duplicates of an address.
        at_once = ["nodad"] if network.family == 6 else []
        network.ip("link", "add", self._link, "up", "type", "veth", "peer", "eth0", "netns", str(self._holder.pid))
        network.ip("address", "add", network.node, "dev", self._link, *at_once)
        self.ip("link", "set", "lo", "up")
        self.ip("link", "set", "eth0", "up")
        self.ip("address", "add", self.address, "dev", "eth0", *at_once)
        self.ip("route", "add", "default", "via", network.node, "dev", "eth0", "onlink")
        network.ip("route", "add", self.address, "dev", self._link)
        self._tap = ["iif", self._link, "ipproto", "tcp", "dport", str(REST_PORT), "lookup", TAP_TABLE]
        network.ip("rule", "add", *self._tap)

    def ip(self, *words: str) -> None:
        run([*self.enter, "ip", f"-{self._network.family}", *words])

    @contextmanager
    def cut_off_from_pods(self, how: Literal["prohibit", "blackhole"]) -> Iterator[None]:
        """Meanwhile its packets to other pods are refused or dropped. Those to Services still pass."""
        rule = ["priority", "1", "iif", self._link, "to", self._network.pods, how]
        self._network.ip("rule", "add", *rule)
        try:
            yield
        finally:
            self._network.ip("rule", "delete", *rule)

    def sysctl(self, name: str, value: str) -> None:
        run([*self.enter, "sysctl", "--write", f"{name}={value}"])

    def connections_accepted(self) -> int:
        lines = Path(f"/proc/{self._holder.pid}/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
        return int(values[names.index("PassiveOpens")])

    def remove(self) -> None:
        self._network.ip("rule", "delete", *self._tap)
        self._network.ip("link", "delete", self._link)
        self._holder.kill()
