"""The outside programs that a benchmark uses."""

import re
import subprocess
from collections.abc import Iterable

from harness.programs import missing

from rig.report import BenchError


def require_all(names: Iterable[str]) -> None:
    """Names everything that is missing in one go."""
    if lacking := missing(names):
        raise BenchError("\n  ".join(["these programs are missing:", *lacking]))


def version(name: str) -> str:
    done = subprocess.run([name, "-v"], capture_output=True, text=True)
    number = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return f"{name} {number[0] if number else '(unknown version)'}"
