"""Programs that Debian lacks, from conda-forge."""

from pathlib import Path

from .processes import require, run


def install(prefix: Path, *packages: str) -> None:
    print(f"Installing {' and '.join(packages)} into {prefix}", flush=True)
    create = [require("micromamba"), "create", "--quiet", "--yes", "--channel", "conda-forge"]
    run([*create, "--prefix", str(prefix.resolve()), *packages], timeout=3600)
