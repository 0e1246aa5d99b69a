"""The outside programs that benchmarks use, and where each comes from."""

import re
import shutil
import subprocess
from collections.abc import Iterable

from harness import CACHE

from rig.report import BenchError

SOURCES = {
    "etcd": "apt-get install etcd-server",
    "haproxy": "apt-get install haproxy",
    "ip": "apt-get install iproute2",
    "java": "apt-get install default-jdk-headless",
    "javac": "apt-get install default-jdk-headless",
    "nginx": "apt-get install nginx",
    "openssl": "apt-get install openssl",
    "traefik": "micromamba create -p .cache/traefik -c conda-forge traefik",
    "unshare": "apt-get install util-linux",
    "wrk": "apt-get install wrk",
}


def find(name: str) -> str:
    """The program on PATH, or else in an environment under .cache/."""
    found = shutil.which(name) or next(CACHE.glob(f"*/bin/{name}"), None)
    if found is None:
        raise BenchError(f"`{name}` is missing: {SOURCES[name]}")
    return str(found)


def require_all(names: Iterable[str]) -> None:
    """Names everything that is missing in one go."""
    missing = []
    for name in sorted(set(names)):
        try:
            find(name)
        except BenchError as error:
            missing.append(str(error))
    if missing:
        raise BenchError("\n       ".join(missing))


def version(name: str) -> str:
    flag = "version" if name == "traefik" else "-v"
    done = subprocess.run([find(name), flag], capture_output=True, text=True)
    number = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return f"{name} {number[0] if number else '(unknown version)'}"
