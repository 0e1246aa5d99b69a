"""What the cluster's DNS and kube-proxy know."""

from __future__ import annotations

import threading

from ..kubernetes import ApiServer
from .mirror import Mirror

DOMAIN = "svc.cluster.local"


class Services:
    def __init__(self, server: ApiServer, stopped: threading.Event) -> None:
        self._services = Mirror(server, "Service", stopped)
        self._slices = Mirror(server, "EndpointSlice", stopped)

    def ready_pods(self, namespace: str, name: str) -> list[str]:
        return [
            endpoint["addresses"][0]
            for each in self._slices.objects(namespace)
            if each["metadata"].get("labels", {}).get("kubernetes.io/service-name") == name
            for endpoint in each["endpoints"] or []
            if endpoint["conditions"]["ready"]
        ]

    def look_up(self, host: str) -> str | None:
        """A Service's own address, or a pod's if it is headless."""
        for service in self._services.objects():
            namespace = service["metadata"]["namespace"]
            name = service["metadata"]["name"]
            if host == f"{name}.{namespace}.{DOMAIN}":
                address: str = service["spec"]["clusterIP"]
                return min(self.ready_pods(namespace, name), default=None) if address == "None" else address
        return None

    def pod_behind(self, address: str) -> str:
        """Empty if none is ready."""
        for service in self._services.objects():
            if service["spec"]["clusterIP"] == address:
                return min(self.ready_pods(service["metadata"]["namespace"], service["metadata"]["name"]), default="")
        return ""
