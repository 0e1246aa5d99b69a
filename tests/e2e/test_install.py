"""The two ways to install from source give a working binary outside the checkout."""

import json
import os
import secrets
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import ROOT, flink
from harness.http import Client
from harness.processes import Process, free_port, require, run, wait_until

NAME = "flink-rest-gateway"
MANIFEST = ROOT / "Cargo.toml"


def cargo(*arguments: str | Path, check: bool = True) -> str:
    return run([require("cargo"), *arguments], check=check, timeout=3600).stdout


def install(folder: Path, *source: str | Path) -> Path:
    """Builds in the checkout's target folder, where the dependencies already are."""
    metadata = json.loads(
        cargo("metadata", "--format-version=1", "--no-deps", "--offline", "--manifest-path", MANIFEST)
    )
    target = Path(metadata["target_directory"])
    # The build replaces this file, which the other tests run.
    under_test = target / "debug" / NAME
    kept = under_test.with_suffix(".kept")
    if under_test.exists():
        kept.unlink(missing_ok=True)
        kept.hardlink_to(under_test)
    try:
        cargo("install", *source, "--debug", "--locked", "--offline", "--target-dir", target, "--root", folder)
    finally:
        if kept.exists():
            kept.replace(under_test)
    return folder / "bin" / NAME


@pytest.fixture
def from_crate(tmp_path: Path) -> Path:
    options = ["--locked", "--offline", "--no-verify", "--allow-dirty"]
    cargo("package", *options, "--manifest-path", MANIFEST, "--target-dir", tmp_path)
    (crate,) = (tmp_path / "package").glob("*.crate")
    with tarfile.open(crate) as archive:
        archive.extractall(tmp_path / "source")
    binary = install(tmp_path / "installed", "--path", tmp_path / "source" / crate.stem)
    shutil.rmtree(tmp_path / "source")
    return binary


@pytest.fixture
def from_git(tmp_path: Path) -> Path:
    # A new repository of the tracked files, since the checkout may be shallow or have uncommitted changes.
    repository = tmp_path / f"gateway-{secrets.token_hex(6)}"
    for name in run(["git", "-C", ROOT, "ls-files", "-z"]).stdout.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-C", str(repository), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "--quiet"], ["add", "--force", "."], ["commit", "--quiet", "--message=Snapshot"]):
        run([*git, *step])

    try:
        # Offline, cargo clones not even a local URL. Asking for a missing package clones it and stops there.
        cargo("install", "--git", repository.as_uri(), "no-such-package", "--root", tmp_path / "installed", check=False)
        return install(tmp_path / "installed", "--git", repository.as_uri(), NAME)
    finally:
        cargo_home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        for clone in cargo_home.glob(f"git/*/{repository.name}-*"):
            shutil.rmtree(clone)


@pytest.mark.parametrize("source", ["from_crate", "from_git"])
def test_an_installed_binary_proxies_flink_and_shows_its_fleet_page(
    source, request, clusters, run_job, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    binary = request.getfixturevalue(source)
    cluster = clusters["orders.shop"]
    job = run_job(cluster, f"installed-{source}")
    address = f"127.0.0.1:{free_port()}"
    flags = ["--cluster", f"orders={cluster.url}", "--listen", address, "--admin-listen", f"127.0.0.1:{free_port()}"]
    api = Client(f"http://{address}")

    with Process([binary, *flags], tmp_path / "gateway.log") as gateway:
        gateway.wait_until(lambda: api.get("/clusters").status == 200, "the installed gateway")
        assert flink.job_states(api.under("/clusters/orders"))[job] == "RUNNING"
        wait_until(lambda: f"installed-{source}" in api.get("/").text, "the fleet page to show the job")
        assert api.get("/").headers.get_content_type() == "text/html"
