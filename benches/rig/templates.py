"""Fills in the files under configs/."""

from pathlib import Path
from string import Template

CONFIGS = Path(__file__).parents[1] / "configs"


class _Template(Template):
    # nginx uses $ for its own variables.
    delimiter = "@"


def render(name: str, folder: Path, /, **values: object) -> Path:
    """Writes the file into `folder`, which it knows as @dir."""
    target = folder / name
    target.write_text(_Template((CONFIGS / name).read_text()).substitute(values, dir=folder))
    return target
