"""What each image would run."""

from __future__ import annotations

import shlex
import sys

from .. import ROOT, distribution, flink, gateway
from ..node.containers import Container, Image, Images
from ..processes import Command, require
from . import release

# Flink's start scripts choose these, at the cost of up to three more JVMs.
FLINK_MAIN_CLASSES = {
    "kubernetes-session": "entrypoint.KubernetesSessionClusterEntrypoint",
    "kubernetes-application": "entrypoint.KubernetesApplicationClusterEntrypoint",
    "kubernetes-taskmanager.sh": "taskmanager.KubernetesTaskExecutorRunner",
}
NO_VERIFICATION = ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]


def _sidecar(container: Container) -> Command:
    return [gateway.binary(), *container.spec["args"]]


def _stand_in(_: Container) -> Command:
    return ["env", f"PYTHONPATH={ROOT}/tests/e2e", sys.executable, "-P", "-m", "harness.jobmanager"]


def _flink(container: Container) -> Command:
    version = container.spec["image"].partition(":")[2]
    words = shlex.split(container.spec["args"][-1])
    role, *arguments = words[1:] if words[0] == "kubernetes-jobmanager.sh" else words
    return [
        "env",
        "FLINK_CONF_DIR=/opt/flink/conf",
        f"FLINK_LIB_DIR={distribution.home(version)}/lib",
        *flink.java_command(version),
        *NO_VERIFICATION,
        *_own_files(container, version),
        f"org.apache.flink.kubernetes.{FLINK_MAIN_CLASSES[role]}",
        *(["--configDir", "/opt/flink/conf"] if role.endswith(".sh") else []),
        *arguments,
    ]


def operator(*jvm_options: str) -> Image:
    def command(container: Container) -> Command:
        chosen = release.chosen()
        return [
            require("java"),
            *jvm_options,
            *_own_files(container, chosen.flink),
            *shlex.split(container.env["JVM_ARGS"]),
            "-cp",
            chosen.classpath,
            release.MAIN_CLASS,
        ]

    return command


def _own_files(container: Container, flink_version: str) -> list[str]:
    return [f"-Djava.io.tmpdir={container.folder}", *flink.log_options(flink_version, container.folder / "java.log")]


IMAGES: Images = {
    "flink": _flink,
    "flink-kubernetes-operator": operator(*flink.QUICK_JVM, *NO_VERIFICATION),
    "flink-rest-gateway": _sidecar,
    "stand-in": _stand_in,
}
