"""Firefox's WebDriver, from conda-forge, since Debian has none."""

from pathlib import Path

from . import CACHE, conda

PREFIX = CACHE.resolve() / "geckodriver"


def program() -> Path:
    path = PREFIX / "bin/geckodriver"
    if not path.exists():
        conda.install(PREFIX, "geckodriver")
    return path
