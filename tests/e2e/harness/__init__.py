"""Real programs and stand-ins, for the end-to-end tests, the demo and the benchmarks. Standard library only."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CACHE = ROOT / ".cache"
