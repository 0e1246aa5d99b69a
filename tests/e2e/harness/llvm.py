"""llvm-profdata for this machine's Rust, from conda-forge like the other tools."""

import re

from . import CACHE, conda
from .processes import require, run

PREFIX = CACHE.resolve() / "llvm"


def fetch() -> None:
    (major,) = re.findall(r"LLVM version: (\d+)", run([require("rustc"), "-vV"]).stdout)
    if not (PREFIX / f"bin/llvm-profdata-{major}").exists():
        conda.install(PREFIX, f"llvm-tools={major}")
