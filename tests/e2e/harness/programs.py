"""The outside programs that the tests and benchmarks use, and where each comes from."""

import os
import shutil
from collections.abc import Iterable

ZOOKEEPER_JAR = os.environ.get("ZOOKEEPER_JAR", "/usr/share/java/zookeeper.jar")

_DEBIAN_PACKAGES = {
    "buildah": "buildah",
    "catatonit": "catatonit",
    "chromedriver": "chromium-driver",
    "chromium": "chromium",
    "containerd": "containerd",
    "curl": "curl",
    "dnsmasq": "dnsmasq-base",
    "etcd": "etcd-server",
    "firefox-esr": "firefox-esr",
    "git": "git",
    "haproxy": "haproxy",
    "ip": "iproute2",
    "jar": "default-jdk-headless",
    "java": "default-jdk-headless",
    "javac": "default-jdk-headless",
    "jcmd": "default-jdk-headless",
    "jq": "jq",
    "keytool": "default-jdk-headless",
    "mmdebstrap": "mmdebstrap",
    "mvn": "maven",
    "nginx": "nginx",
    "nsenter": "util-linux",
    "openssl": "openssl",
    "pgrep": "procps",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "runc": "runc",
    "socat": "socat",
    "sysctl": "procps",
    "unshare": "util-linux",
    "wrk": "wrk",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
}
_FETCHED = "scripts/e2e --setup kubernetes fetches it"
_SOURCES = {
    **{program: f"Debian package {package}" for program, package in _DEBIAN_PACKAGES.items()},
    ZOOKEEPER_JAR: "Debian package zookeeper, or set ZOOKEEPER_JAR",
    "cargo": "Rust, from rustup.rs",
    "rustc": "Rust, from rustup.rs",
    "micromamba": "from mamba.readthedocs.io; it fetches programs from conda-forge",
    "helm": _FETCHED,
    "kube-apiserver": _FETCHED,
    "kube-controller-manager": _FETCHED,
    "kube-scheduler": _FETCHED,
}


def describe(program: str) -> str:
    """Its name, and how to get it."""
    return f"{program} ({_SOURCES[program]})"


def missing(programs: Iterable[str]) -> list[str]:
    """Describes those that are not installed. Each is a name on PATH, or the path of a file."""

    def is_installed(program: str) -> bool:
        return os.path.exists(program) if "/" in program else shutil.which(program) is not None

    return [describe(program) for program in sorted(set(programs)) if not is_installed(program)]
