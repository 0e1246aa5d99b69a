"""Draws memory against clients. matplotlib lives in a virtual environment under .cache/, so this
file runs itself there."""

# mypy: disable-error-code="import-not-found"

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

Curves = Mapping[str, Sequence[tuple[int, float]]]
COLOURS = ("#1f6fb2", "#c2571a")


def prepare(environment: Path) -> Path:
    """Returns a Python that has matplotlib, which is installed on first use."""
    python = environment / "bin" / "python"
    installed = environment / "installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = [str(python), "-m", "pip", "install", "--quiet", "matplotlib>=3.8,<4"]
        subprocess.run(pip, check=True, stdout=sys.stderr)
        installed.touch()
    return python


def draw(python: Path, curves: Curves, target: Path) -> None:
    """`curves` maps a title to its points: clients so far, and resident MiB."""
    subprocess.run(
        [python, "-I", __file__, target], input=json.dumps(curves), text=True, check=True
    )


def _draw_here(curves: Curves, target: str) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    # One memory scale for both; the counts of clients differ too much to share theirs.
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for panel, colour, (title, points) in zip(panels, COLOURS, curves.items(), strict=False):
        clients, mib = zip(*points, strict=True)
        panel.plot(clients, mib, color=colour, linewidth=2)
        end = {"xytext": (0, 6), "textcoords": "offset points", "ha": "right", "color": colour}
        panel.annotate(f"{mib[-1]:.1f} MiB", (clients[-1], mib[-1]), **end)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set_xlabel("Short-lived clients so far")
        panel.set_xlim(left=0)
        panel.locator_params(axis="x", nbins=5)
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("Resident memory, MiB")
    panels[0].set_ylim(0, 1.15 * max(mib for points in curves.values() for _, mib in points))
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    _draw_here(json.load(sys.stdin), sys.argv[1])
