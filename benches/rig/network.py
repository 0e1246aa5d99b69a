"""A network namespace for the run, in which every pod address is local and nothing leads out."""

import ipaddress
import os
import sys

from harness import kubernetes
from harness.processes import run

PODS = ipaddress.ip_network("10.128.0.0/16")
_INSIDE = "FLINK_GATEWAY_BENCH_NAMESPACE"


def enter() -> None:
    """Starts this program again inside the namespace, where the same call returns."""
    if _INSIDE not in os.environ:
        os.environ[_INSIDE] = "1"
        unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        loopback_up = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvp("unshare", [*unshare, *loopback_up, sys.executable, *sys.orig_argv[1:]])
    kubernetes.require_own_namespaces()
    run(["ip", "route", "add", "local", str(PODS), "dev", "lo", "src", "127.0.0.1"])


def pod_address(number: int) -> str:
    return str(PODS[number + 1])
