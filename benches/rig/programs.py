"""The outside programs that benchmarks use, and where each comes from."""

import re
import shutil
import subprocess
from collections.abc import Iterable

from rig.report import BenchError

SOURCES = {
    "chromedriver": "apt-get install chromium-driver",
    "chromium": "apt-get install chromium",
    "curl": "apt-get install curl",
    "etcd": "apt-get install etcd-server",
    "haproxy": "apt-get install haproxy",
    "helm": "scripts/e2e --setup",
    "ip": "apt-get install iproute2",
    "java": "apt-get install default-jdk-headless",
    "javac": "apt-get install default-jdk-headless",
    "jcmd": "apt-get install default-jdk-headless",
    "kube-apiserver": "scripts/e2e --setup",
    "nginx": "apt-get install nginx",
    "openssl": "apt-get install openssl",
    "traefik": "micromamba create -p .cache/traefik -c conda-forge traefik",
    "unshare": "apt-get install util-linux",
    "wrk": "apt-get install wrk",
}


def require_all(names: Iterable[str]) -> None:
    """Names everything that is missing in one go."""
    if missing := [name for name in sorted(set(names)) if not shutil.which(name)]:
        advice = "".join(f"\n  {name}: {SOURCES[name]}" for name in missing)
        raise BenchError(f"these programs are missing:{advice}")


def version(name: str) -> str:
    flag = "version" if name == "traefik" else "-v"
    done = subprocess.run([name, flag], capture_output=True, text=True)
    number = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return f"{name} {number[0] if number else '(unknown version)'}"
