"""What a kubelet gives a pod: its volumes and its resolver."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .dns import Code, name_server, resolv_conf
from .gateway import Gateway
from .kubernetes import ApiServer, Object, require_own_namespaces
from .processes import HarnessError


class PodGateway(Gateway):
    """The gateway as a kubelet would start it from `pod`: its files, its sysctls, its own token, no capabilities.

    `port` is where the pod's file makes it listen. The image and the user id are not reproduced.
    """

    def __init__(self, server: ApiServer, pod: Object, port: int, folder: Path) -> None:
        require_own_namespaces()
        self._server = server
        self._pod = pod
        (container,) = pod["spec"]["containers"]
        # The API server appends a mount for the token.
        self._mount = container["volumeMounts"][0]
        if container["args"] != ["--config", f"{self._mount['mountPath']}/gateway.yaml"]:
            raise HarnessError(f"the pod's arguments do not name the mounted file: {container['args']}")
        ports = {entry["name"]: entry["containerPort"] for entry in container["ports"]}
        admin_port = ports[container["livenessProbe"]["httpGet"]["port"]]

        account = folder / "account"
        account.mkdir(parents=True)
        (account / "token").write_text(server.token(pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]))
        (account / "ca.crt").write_bytes(server.ca_file.read_bytes())
        (account / "namespace").write_text(pod["metadata"]["namespace"])
        for sysctl in pod["spec"]["securityContext"].get("sysctls", []):
            Path("/proc/sys", *sysctl["name"].split(".")).write_text(sysctl["value"])

        enter = """mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
            cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount &&
            exec setpriv --bounding-set=-all --inh-caps=-all --no-new-privs "$@" """
        super().__init__(
            folder / "volume",
            {"listen": f"127.0.0.1:{port}", "admin_listen": f"127.0.0.1:{admin_port}"},
            wrapper=["unshare", "--mount", "sh", "-c", enter, str(account)],
            env={
                "KUBERNETES_SERVICE_HOST": "127.0.0.1",
                "KUBERNETES_SERVICE_PORT": str(server.port),
                "KUBECONFIG": str(folder / "none"),
            },
        )
        self.sync_volume()

    def stop(self) -> int:
        """Does not sit out the pod's shutdown delay."""
        return self.process.kill()

    def sync_volume(self) -> None:
        for name, content in volume_files(self._server, self._pod, self._mount["name"]).items():
            file = self.folder / name
            file.parent.mkdir(exist_ok=True)
            file.with_suffix(".new").write_text(content)
            file.with_suffix(".new").rename(file)


def volume_files(server: ApiServer, pod: Object, name: str) -> dict[str, str]:
    """The content of each file in one of the pod's volumes, by its path there."""
    namespace = pod["metadata"]["namespace"]
    (volume,) = (volume for volume in pod["spec"]["volumes"] if volume["name"] == name)
    files: dict[str, str] = {}
    for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
        if downward := source.get("downwardAPI"):
            files |= {item["path"]: field(pod, item["fieldRef"]["fieldPath"]) for item in downward["items"]}
        elif token := source.get("serviceAccountToken"):
            files[token["path"]] = server.token(namespace, pod["spec"]["serviceAccountName"])
        else:
            if reference := source.get("secret"):
                data = server.secret(namespace, reference["name"])
            else:
                reference = source["configMap"]
                data = server.get("ConfigMap", namespace, reference["name"])["data"]
            files |= {item["path"]: data[item["key"]] for item in reference.get("items", [])} or data
    return files


def field(pod: Object, field_path: str) -> str:
    """What the downward API gives for a path such as `status.podIP` or `metadata.annotations['key']`."""
    dotted, _, key = field_path.removesuffix("']").partition("['")
    value: Any = pod
    for step in dotted.split("."):
        value = value[step]
    return str(value[key] if key else value)


@contextmanager
def pod_resolver(dns_config: Object, records: Mapping[str, str], folder: Path) -> Iterator[None]:
    """Makes a pod's dnsConfig this namespace's resolv.conf. Its last name server, the cluster's, serves `records`."""
    cluster_dns = name_server(dns_config["nameservers"][-1], lambda name: records.get(name, Code.NXDOMAIN))
    with cluster_dns, resolv_conf(dns_config, folder):
        yield
