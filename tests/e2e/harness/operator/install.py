"""Installs the operator and its sidecar as the manual says."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from .. import ROOT
from ..gateway import metric
from ..http import Client
from ..kubernetes import authority, path
from ..node.cluster import Cluster
from ..node.kubelet import Pod
from ..processes import wait_until

SIDECAR = ROOT / "charts/operator-sidecar"
STAND_IN_CHART = Path(__file__).parent / "chart"
NAMESPACE = "flink-operator"
NAME = "flink-kubernetes-operator"
WEBHOOK_SERVICE = "flink-operator-webhook-service"
ADMIN_PORT = 9081
# Without the `kubernetes.operator.` that each key begins with.
SETTINGS = {
    "reconcile.interval": "1 s",
    "observer.progress-check.interval": "1 s",
    "observer.rest-ready.delay": "1 s",
    "retry.initial.interval": "1 s",
    "retry.max.interval": "3 s",
    "rate-limiter.limit": "1000",
    "user.artifacts.allowed-schemes": "file",
}


class OperatorPod:
    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.operator = pod.containers[NAME]
        self.sidecar = pod.containers["flink-rest-gateway"]
        self.admin = Client(f"http://{authority(pod.network.address, ADMIN_PORT)}")

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.admin, name, **labels)


def prepare(cluster: Cluster) -> None:
    """The operator's namespace, and the sidecar's rights."""
    cluster.server.ensure("Namespace", None, NAMESPACE)
    role, binding = (SIDECAR / "rbac.yaml").read_bytes().split(b"\n---\n")
    for kind, text in (("ClusterRole", role), ("ClusterRoleBinding", binding)):
        cluster.server.api.request("POST", path(kind), text, {"Content-Type": "application/yaml"}).ok()


def helm_install(
    cluster: Cluster, settings: Mapping[str, str] = SETTINGS, sidecar: bool = True, chart: str | Path = STAND_IN_CHART
) -> Pod:
    """Installs or upgrades. The only edit to the sidecar's values is the address of the cluster's DNS."""
    settings = {**settings, "user.artifacts.base.dir": str(cluster.folder / "artifacts")}
    config = "".join(f"kubernetes.operator.{key}: {value}\n" for key, value in settings.items())
    own = cluster.folder / "values.json"
    # The webhook needs cert-manager.
    own.write_text(json.dumps({"defaultConfiguration": {"flink-conf.yaml": config}, "webhook": {"create": False}}))
    values: list[str | Path] = ["--values", own]
    if sidecar:
        edited = cluster.folder / "sidecar.yaml"
        edited.write_text((SIDECAR / "values.yaml").read_text().replace("10.96.0.10", cluster.network.dns))
        values += ["--values", edited]
    cluster.server.helm("upgrade", "--install", NAME, chart, "--namespace", NAMESPACE, "--skip-crds", *values)
    return cluster.kubelet.ready_pod(NAMESPACE)


def helm_uninstall(cluster: Cluster) -> None:
    cluster.server.helm("uninstall", NAME, "--namespace", NAMESPACE)
    wait_until(lambda: not cluster.kubelet.pods(NAMESPACE), "the operator's pod to go")
