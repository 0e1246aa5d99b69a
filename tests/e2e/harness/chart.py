"""The gateway's Helm chart, installed in a real API server."""

from __future__ import annotations

import json
import re
from pathlib import Path

from . import ROOT
from .kubernetes import ApiServer, Object, path
from .pod import PodGateway

CHART = ROOT / "charts/flink-rest-gateway"
NAME = "flink-rest-gateway"


class Release:
    """The chart in a namespace of its own, which admits only pods that meet the `restricted` standard."""

    def __init__(self, server: ApiServer, namespace: str, folder: Path) -> None:
        self.server = server
        self.namespace = namespace
        self.folder = folder
        server.create("Namespace", None, namespace, {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})

    def apply(self, values: Object) -> str:
        """Installs or upgrades, and returns what Helm prints."""
        return self._helm(values, "upgrade", "--install")

    def sync(self, values: Object) -> str:
        """Deploys as Argo CD does: applies what `helm template` renders without the cluster. Returns that text."""
        manifests = self._helm(values, "template")
        for manifest in manifests.split("---\n")[1:]:
            kind = re.findall(r"^kind: (\w+)", manifest, re.MULTILINE)[0]
            name = re.findall(r"^  name: (\S+)", manifest, re.MULTILINE)[0]
            url = path(kind, None if kind.startswith("Cluster") else self.namespace, name) + "?fieldManager=sync"
            headers = {"Content-Type": "application/apply-patch+yaml"}
            self.server.api.request("PATCH", url, manifest.encode(), headers).ok()
        return manifests

    def _helm(self, values: Object, *command: str) -> str:
        file = self.folder / "values.json"
        file.write_text(json.dumps(values))
        return self.server.helm(*command, NAME, CHART, "--namespace", self.namespace, "-f", file).stdout

    def get(self, kind: str, name: str = NAME) -> Object:
        return self.server.get(kind, self.namespace, name)

    def token(self) -> str:
        return self.server.secret(self.namespace, f"{NAME}-admin")["token"]

    def may(self, verb: str, resource: str, within: str = "", group: str = "") -> bool:
        resource, _, subresource = resource.partition("/")
        call = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        return self.server.may(self.namespace, NAME, within=within, **call)

    def gateway(self) -> PodGateway:
        template = self.get("Deployment")["spec"]["template"]
        pod = self.server.create("Pod", self.namespace, NAME, template["metadata"], spec=template["spec"])
        return PodGateway(self.server, pod, self.get("Service")["spec"]["ports"][0]["targetPort"], self.folder)
