"""A real Kubernetes node: the kubelet, containerd and runc, with the scheduler and controllers that give it pods.

It shares the caller's network namespace. Its mounts, processes and cgroups are its own, and end with it.
"""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from . import image
from .kubernetes import ApiServer, Object, add_address
from .processes import HarnessError, Process, require, run, wait_until

NAME = "node"
ADDRESS = "10.245.0.1"
ADDRESS_V6 = "fd00:245::1"
POD_RANGE = "10.245.1.0/24"
POD_RANGE_V6 = "fd00:245:1::/64"
PAUSE = "localhost/pause:latest"
CONTROLLERS = "deployment,replicaset,nodelifecycle,root-ca-cert-publisher,serviceaccount,serviceaccount-token"

CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""


class Node:
    """`with` starts it and waits until it is ready. It needs root.

    `images` maps the name that pods use to an image that `harness.image` built. The cluster's DNS serves `hosts`.
    No kube-proxy runs, so of the Services only `kubernetes` carries traffic.
    """

    def __init__(self, server: ApiServer, folder: Path, images: Mapping[str, str], hosts: Mapping[str, str]) -> None:
        self._server = server
        self._folder = folder
        self._images = images
        self._hosts = hosts

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._write_files()
            for name, command in self._services().items():
                stack.callback(Process(command, self._folder / f"{name}.log").kill)
            cgroups = stack.enter_context(_cgroups())
            join = "".join(f"echo 0 > {cgroup}/cgroup.procs && " for cgroup in cgroups) + 'exec "$@"'
            in_the_cgroups = ["sh", "-c", join, "sh"]
            in_namespaces = ["unshare", "--mount", "--cgroup", "--pid", "--fork", "--mount-proc", "--kill-child"]
            command = [
                str(Path(__file__).with_suffix(".sh")),
                str(self._folder),
                f"--kubeconfig={self._server.admin_env['KUBECONFIG']}",
                f"--root-dir={self._folder}/kubelet",
                f"--hostname-override={NAME}",
                f"--node-ip={ADDRESS}",
            ]
            kubelet = Process([*in_the_cgroups, *in_namespaces, *command], self._folder / "kubelet.log")
            stack.callback(kubelet.kill)
            kubelet.wait_until(self._takes_pods, "the node to be ready")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def set_pod_range(self, subnet: str) -> None:
        """Pods that start from now on get one address, from `subnet`."""
        ipam = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "::/0" if ":" in subnet else "0.0.0.0/0"}]}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
        # In place: containerd takes no notice of a file that is moved in.
        (self._folder / "cni/pods.conflist").write_text(json.dumps(network))

    def wait_for_pod(self, namespace: str) -> Object:
        """The namespace's first ready pod."""

        def ready() -> Object | None:
            for pod in self._server.get("Pod", namespace)["items"]:
                (status,) = pod["status"].get("containerStatuses", [{}])
                if status.get("restartCount"):
                    logs = self._folder.glob(f"pods/{namespace}_*/*/*.log")
                    raise HarnessError("the container exited:\n" + "".join(log.read_text() for log in logs))
                if status.get("ready"):
                    return dict(pod)
            return None

        return wait_until(ready, f"a ready pod in {namespace}; see {self._folder}/kubelet.log")

    def _takes_pods(self) -> bool:
        return any(not node["spec"].get("taints") for node in self._server.get("Node")["items"])

    def _write_files(self) -> None:
        (self._folder / "cni").mkdir()
        self.set_pod_range(POD_RANGE)
        (self._folder / "containerd.toml").write_text(CONTAINERD.format(folder=self._folder, pause=PAUSE))
        for number, (name, built) in enumerate({PAUSE: image.pause(), **self._images}.items()):
            image.buildah("push", built, f"docker-archive:{self._folder}/{number}.tar:{name}")
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "enableServer": False,
            "healthzPort": 0,
            "clusterDNS": [ADDRESS, ADDRESS_V6],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "podLogsDir": f"{self._folder}/pods",
            "volumePluginDir": f"{self._folder}/plugins",
            "syncFrequency": "2s",
            "makeIPTablesUtilChains": False,
            # Take the machine as it is: its swap, its cgroup version, its full disk and its kernel settings.
            "failSwapOn": False,
            "failCgroupV1": False,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "featureGates": {"KubeletInUserNamespace": True},
        }
        (self._folder / "kubelet.json").write_text(json.dumps(kubelet))

    def _services(self) -> dict[str, list[str]]:
        add_address(ADDRESS)
        run(["ip", "address", "replace", ADDRESS_V6, "dev", "lo"])
        server = self._server
        alone = [f"--kubeconfig={server.admin_env['KUBECONFIG']}", "--leader-elect=false", "--secure-port=0"]
        hosts = {"kubernetes.default.svc.cluster.local": ADDRESS_V6, **self._hosts}
        return {
            "scheduler": [require("kube-scheduler"), *alone],
            "controllers": [
                require("kube-controller-manager"),
                *alone,
                f"--controllers={CONTROLLERS}",
                f"--root-ca-file={server.ca_file}",
                f"--service-account-private-key-file={server.folder}/accounts.key",
                f"--flex-volume-plugin-dir={self._folder}/plugins",
            ],
            "dns": [
                require("dnsmasq"),
                "--no-daemon",
                "--conf-file=/dev/null",
                "--no-resolv",
                "--no-hosts",
                "--local=/#/",
                "--bind-interfaces",
                f"--listen-address={ADDRESS},{ADDRESS_V6}",
                *(f"--host-record={name},{address}" for name, address in hosts.items()),
            ],
            "kubernetes-service": [
                require("socat"),
                "TCP6-LISTEN:443,ipv6only=0,reuseaddr,fork",
                f"TCP:127.0.0.1:{server.port}",
            ],
        }


def process_of(pod: Object) -> Path:
    """The folder in /proc of the one process in a pod's one container."""
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    members = next(Path("/sys/fs/cgroup").glob(f"**/{container}/cgroup.procs"))
    (pid,) = members.read_text().split()
    return Path("/proc", pid)


@contextmanager
def _cgroups() -> Iterator[list[Path]]:
    """A new cgroup in each hierarchy. With version 1 it lies below this process's own, whose limits still hold."""
    root = Path("/sys/fs/cgroup")
    name = f"flink-gateway-e2e-{secrets.token_hex(4)}"
    own = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    parents = [root / controllers.removeprefix("name=") / path[1:] for _, controllers, path in own if controllers]
    cgroups = [parent / name for parent in parents or [root]]

    def remove() -> bool:
        for cgroup in cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        return True

    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup.parent / setting).exists():
                    (cgroup / setting).write_text((cgroup.parent / setting).read_text())
        yield cgroups
    finally:
        wait_until(remove, "the node's processes to end")
