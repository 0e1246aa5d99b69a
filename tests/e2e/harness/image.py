"""Builds the Dockerfile with Buildah, without pulling an image. Layers are kept in .cache/image.

Only `prepare` downloads anything. The crates must have been fetched too.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import CACHE, ROOT, llvm
from .processes import require, run

DOCKERFILE = ROOT / "Dockerfile"
STORE = CACHE.resolve() / "image"
RUST = "/usr/local/rust"
LLVM = "/usr/local/llvm"
PACKAGES = "ca-certificates,curl,gcc,libc6-dev,make,openssl,python3"


def buildah(*arguments: str | Path, check: bool = True) -> str:
    """Returns standard output."""
    return run([*_buildah(), *arguments], check=check).stdout.strip()


def _buildah() -> list[str]:
    program = require("buildah")
    return [program, f"--root={STORE}/layers", f"--runroot={STORE}/run", "--storage-driver=overlay"]


def _rustc(*arguments: str) -> str:
    return run([require("rustc"), *arguments]).stdout.strip()


def prepare() -> None:
    _make_base()
    llvm.fetch()


def _make_base() -> None:
    """Stands in for the Dockerfile's `rust:VERSION-SUITE`: that Debian release with what the build uses of it.

    `build` mounts this machine's Rust, llvm-profdata and crates into it.
    """
    name, suite = re.findall(r"^FROM (rust:\S+-(\w+))", DOCKERFILE.read_text(), re.MULTILINE)[0]
    name = f"docker.io/library/{name}"
    compiler = f"{_rustc('--version')} {PACKAGES}"
    if buildah("inspect", "--type=image", "--format={{.OCIv1.Config.Labels.rustc}}", name, check=False) == compiler:
        return
    print(f"Making a stand-in for {name} in .cache/image", flush=True)
    with tempfile.TemporaryDirectory() as scratch, _container("scratch") as container:
        mmdebstrap = require("mmdebstrap")
        run([mmdebstrap, "--variant=essential", f"--include={PACKAGES}", suite, f"{scratch}/root.tar"], timeout=1800)
        buildah("add", container, f"{scratch}/root.tar", "/")
        path = f"{RUST}/bin:/usr/sbin:/usr/bin:{LLVM}/bin"
        variables = [f"PATH={path}", "CARGO_HOME=/usr/local/cargo", "CARGO_NET_OFFLINE=true"]
        buildah("config", f"--label=rustc={compiler}", *(f"--env={variable}" for variable in variables), container)
        buildah("commit", container, name)


def build(context: Path, tag: str, *options: str) -> str:
    """Builds the repository's Dockerfile over `context`, and returns the log."""
    registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "registry")
    volumes = [f"{_rustc('--print=sysroot')}:{RUST}", f"{llvm.PREFIX}:{LLVM}"]
    volumes += [f"{registry / part}:/usr/local/cargo/registry/{part}" for part in ("index", "cache")]
    command = [*_buildah(), "build", "--layers", "--pull-never", "--isolation=chroot", f"--file={DOCKERFILE}"]
    command += [f"--volume={volume}:ro" for volume in volumes]
    # Buildah's own defaults may be more than this process is allowed to grant.
    command += ["--ulimit=nofile=4096", "--ulimit=nproc=4096"]
    result = run([*command, f"--tag={tag}", *options, context], timeout=3600)
    return result.stdout + result.stderr


def build_checkout() -> str:
    """Returns the image's name. Only the layers of the latest build are kept."""
    name = "localhost/flink-rest-gateway"
    build(ROOT, f"{name}-build", "--target=build")
    build(ROOT, name)
    buildah("rm", "--all")  # A build that failed leaves its container, which holds on to layers.
    buildah("rmi", "--prune")
    return name


def pause() -> str:
    """Stands in for the image that holds a pod's namespaces."""
    name = "localhost/pause"
    with _container("scratch") as container:
        buildah("copy", container, require("catatonit"), "/pause")
        buildah("config", '--entrypoint=["/pause", "-P"]', container)
        buildah("commit", container, name)
    return name


@contextmanager
def files(image: str) -> Iterator[Path]:
    """The image's root folder."""
    with _container(image) as container:
        yield Path(buildah("mount", container))


@contextmanager
def _container(image: str) -> Iterator[str]:
    container = buildah("from", "--pull-never", image)
    try:
        yield container
    finally:
        buildah("rm", container)
