"""llvm-profdata for this machine's Rust, from conda-forge like the other tools."""

import re

from . import CACHE
from .processes import require, run

PREFIX = CACHE.resolve() / "llvm"


def fetch() -> None:
    (major,) = re.findall(r"LLVM version: (\d+)", run([require("rustc", "Rust (rustup.rs)"), "-vV"]).stdout)
    if not (PREFIX / f"bin/llvm-profdata-{major}").exists():
        print("Installing llvm-profdata into .cache/llvm", flush=True)
        create = [require("micromamba", "micromamba"), "create", "--quiet", "--yes", "--channel", "conda-forge"]
        run([*create, "--prefix", str(PREFIX), f"llvm-tools={major}"])
